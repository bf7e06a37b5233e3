"""The interface that local and Ray workers share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from npopt.core.errors import InputError
from npopt.execution.gpus import Ask
from npopt.execution.news import News

PRELOAD = "npopt.execution.in_worker:preload"
RUN = "npopt.execution.in_worker:run"
DESCRIBE = "npopt.execution.in_worker:describe"
COUNT_GPUS = "npopt.execution.in_worker:count_gpus"

Gains = Callable[[int, Ask], bool]
"""Whether the work is done sooner with a GPU than by this many cores."""


class Hardware(NamedTuple):
    device: str
    memory_bytes: int
    environment: dict[str, str]
    lanes: int = 1
    """The stacks that the GPUs and their cores can run at once, whatever `--workers` says."""


class Workers(ABC):
    """Nothing starts until the first use, so a finished study pays nothing for them."""

    sees_files = False
    """Whether a worker can open what the driver can."""

    def __init__(self, device: str, gains: Gains | None) -> None:
        self._device, self._gains = device, gains
        self._followed: str | None = None

    @property
    @abstractmethod
    def count(self) -> int: ...

    @property
    @abstractmethod
    def _cores(self) -> int: ...

    @property
    @abstractmethod
    def _gpu_count(self) -> int: ...

    @property
    @abstractmethod
    def _cpu(self) -> Hardware: ...

    @property
    @abstractmethod
    def _gpu(self) -> Hardware | str:
        """Or why none can be used."""

    @abstractmethod
    def _each(
        self, function: str, jobs: Sequence[Any], device: str, news: News | None = None
    ) -> Iterator[tuple[int, Any]]: ...

    def _ask(self, function: str, job: Any) -> Any:
        return dict(self._each(function, [job], "cpu"))[0]

    @cached_property
    def _gains_from_gpu(self) -> bool:
        return bool(self._gains and self._gains(self._cores, self._ask))

    def follow(self, environment: Mapping[str, str]) -> None:
        """From now on, "auto" means the kind of device on which something was trained before, if there is one."""
        self._followed = environment.get("device")

    @property
    def hardware(self) -> Hardware:
        """One worker's device, and its share of that device's memory."""
        if self._device.startswith("cuda"):
            if isinstance(gpu := self._gpu, str):
                raise InputError(f"--device {self._device}: {gpu}; use --device cpu.")
            return gpu
        is_free = self._device == "auto" and self._followed != "cpu"
        if is_free and self._gpu_count and (self._followed or self._gains_from_gpu):
            return self._cpu if isinstance(gpu := self._gpu, str) else gpu
        return self._cpu

    def each(self, function: str, jobs: Sequence[Any], news: News | None = None) -> Iterator[tuple[int, Any]]:
        """Call "module:name"(job, device) for every job. Yield (position, result) as each one ends.

        `news` hears, in the caller's thread, what the jobs report through `core.shares`, and of their ends.
        """
        return self._each(function, jobs, self.hardware.device, news)

    @abstractmethod
    def close(self) -> None:
        """Stop at once, whatever is running."""

    def start(self) -> None:  # noqa: B027
        """A hint that work is coming, so that the workers can get ready beside the driver. It does not wait."""

    def map(self, function: str, jobs: Sequence[Any], news: News | None = None) -> list[Any]:
        results = dict(self.each(function, jobs, news))
        return [results[position] for position in range(len(jobs))]
