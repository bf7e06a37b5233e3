"""What a format's reader is asked for, and the few services that all of them need."""

import errno
import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from npopt.core.errors import InputError, NpoptError
from npopt.core.progress import Progress


@dataclass(frozen=True)
class ReadOptions:
    """The user's choices. `variable_flag` is the option that messages name for choosing the variable."""

    format: str | None = None
    variable: str | None = None
    axis: int | None = None
    channel: int | None = None
    rate_hz: float | None = None
    variable_flag: str = "--variable"

    def __post_init__(self) -> None:
        if self.rate_hz is not None and not 0 < self.rate_hz < math.inf:
            raise InputError(f"--rate {self.rate_hz:g}: give the samples in a second, as a positive number.")


class RowShape(NamedTuple):
    """The rows that the samples are meant for, which settles how a table of just that width is read.

    A table may also have `cells` of them side by side in each line.
    """

    features: int
    is_complex: bool
    cells: int = 1

    def samples(self, is_complex: bool) -> int:
        return self.features // 2 if is_complex else self.features


@dataclass(frozen=True)
class Request:
    """`name` is what the user calls the file at `path`. `used` gathers the options that meant something for it."""

    name: str
    path: Path
    options: ReadOptions
    row: RowShape | None
    progress: Progress
    cleanup: ExitStack
    used: set[str] = field(default_factory=set)

    def scratch(self) -> Path:
        """A name for a file that is deleted when the recording is closed."""
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="npopt-"))) / "samples"

    def copied(self, source: IO[bytes], size_bytes: int = 0) -> Path:
        """Put a pipe or a packed file on disk, where any part can be read in bounded memory."""
        path = self.scratch()
        if size_bytes > shutil.disk_usage(path.parent).free:
            raise InputError(
                f"{self.name} unpacks to {size_bytes / 1e9:.3g} GB, more than is free in {tempfile.gettempdir()}. "
                "Set TMPDIR to a larger disk."
            )
        with path.open("wb") as file:
            shutil.copyfileobj(source, file)
        return path

    def channel(self, channels: int) -> int | None:
        """The chosen one. A lone channel ignores a choice that may be meant for another file."""
        chosen = self.options.channel
        if chosen is None or (channels == 1 and chosen != 0):
            return None
        if not 0 <= chosen < channels:
            raise InputError(f"--channel {chosen}: {self.name} has channels 0 to {channels - 1}.")
        self.used.add("channel")
        return chosen

    def one_channel(self, channels: int) -> int:
        chosen = self.channel(channels)
        if chosen is None and channels > 1:
            raise InputError(f"{self.name} has {channels} channels. Choose one with --channel, 0 to {channels - 1}.")
        return chosen or 0

    def cut_short(self, promised: str, present: str) -> InputError:
        return InputError(f"{self.name} is cut short: it should hold {promised}, but has {present}. Copy it again.")

    @contextmanager
    def parsing(self, kind: str) -> Iterator[None]:
        """Each library fails on a damaged file in many ways of its own, and they all mean the same."""
        try:
            yield
        except NpoptError:
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            reason = str(error).partition("\n")[0].rstrip(".")[:200] or type(error).__name__
            raise InputError(f"{self.name} is not a whole {kind} file: {reason}.") from None
