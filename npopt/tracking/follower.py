"""A process that follows the record and mirrors it, so that training never waits for a database or server."""

import os
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from types import TracebackType
from typing import Self

from npopt.core.progress import Progress
from npopt.execution.processes import call, start_processes
from npopt.store.record import Record
from npopt.tracking.destination import MLFLOW_ENVIRONMENT

# A request that failed is not sent again, because it may have taken effect. The next pass looks first.
_IMPATIENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "PGCONNECT_TIMEOUT": "5",
}

_Pass = Future[tuple[list[str], list[str]]]


class Follower:
    """On leaving the block without an error, it waits for one last, complete pass."""

    def __init__(self, records: Sequence[Record], progress: Progress) -> None:
        self.records, self.progress = records, progress
        self._pass: _Pass | None = None

    def __enter__(self) -> Self:
        for record in self.records:
            record.mirror_behind.touch()
        defaults = {name: value for name, value in _IMPATIENT.items() if name not in os.environ}
        self._pool = start_processes(1, MLFLOW_ENVIRONMENT | defaults)
        return self

    def _submit(self, record: Record, running: bool) -> _Pass:
        arguments = record.root, record.name, running
        future: _Pass = self._pool.submit(call, "npopt.tracking.mirroring:sync", *arguments)
        return future

    def nudge(self) -> None:
        """Start a pass over the study being run, unless one is under way."""
        if self._pass is None or self._pass.done():
            with suppress(BrokenExecutor):
                self._pass = self._submit(self.records[0], running=True)

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        try:
            for record in self.records if kind is None else ():
                self._catch_up(record)
        finally:
            self._pool.shutdown(kill_workers=True)

    def _catch_up(self, record: Record) -> None:
        try:
            troubles, notes = self._submit(record, running=False).result()
        except BrokenExecutor:
            troubles, notes = ["MLflow is behind: its process was killed. The next command catches up."], []
        for message in (*notes, *troubles):
            self.progress.warn(message)
        if not troubles:
            record.mirror_behind.unlink(missing_ok=True)


def catch_up(records: Sequence[Record], progress: Progress, always: bool = False) -> None:
    """Mirror what an earlier command could not. A study that is being run has a follower of its own."""
    if behind := [r for r in records if (always or r.mirror_behind.exists()) and not r.is_being_run()]:
        with Follower(behind, progress):
            progress.stage("Logging to MLflow")
