"""The errors that npopt raises on purpose. Their messages are written for the user."""

from pathlib import Path


class NpoptError(Exception):
    """The work could not be done, though the request was sound."""


class InputError(NpoptError, ValueError):
    """A study file, option, scorer or data file is at fault. The command line exits 2."""


class DamagedError(NpoptError):
    """A file of a study's record is missing or unreadable. `npopt run` makes it again."""

    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(path, fault)
        self.path, self.fault = path, fault

    def __str__(self) -> str:
        return (
            f"{self.path} {self.fault}. Restore it from a copy, or repeat the `npopt run` command that started "
            "the study, which makes it again."
        )
