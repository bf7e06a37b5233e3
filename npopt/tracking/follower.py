"""A process that follows the record and mirrors it, so that training never waits for a database or server."""

import os
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from npopt.core.paths import exists
from npopt.core.progress import Progress
from npopt.execution.processes import lasting_objects, start_processes
from npopt.store.record import Record
from npopt.tracking.destination import MLFLOW_ENVIRONMENT

# A request that failed is not sent again, because it may have taken effect. The next pass looks first.
_IMPATIENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "PGCONNECT_TIMEOUT": "5",
}


def _import_mirroring() -> None:
    with lasting_objects():
        import npopt.tracking.mirroring  # noqa: F401


def _sync(root: Path, name: str, running: bool, watched: bool = False) -> tuple[list[str], list[str]]:
    """Mirror a study once. This runs in the follower's process, so that the driver never imports MLflow."""
    _import_mirroring()
    from npopt.tracking.mirroring import sync

    return sync(root, name, running, watched)


def _discard(root: Path, study_id: str) -> list[str]:
    _import_mirroring()
    from npopt.tracking.mirroring import discard

    return discard(root, study_id)


def _start() -> Any:
    defaults = {name: value for name, value in _IMPATIENT.items() if name not in os.environ}
    return start_processes(1, MLFLOW_ENVIRONMENT | defaults)


def forget(root: Path, study_id: str, progress: Progress) -> None:
    """Remove a deleted study from its mirrors."""
    pool = _start()
    try:
        for trouble in pool.submit(_discard, root, study_id).result():
            progress.warn(trouble)
    finally:
        pool.shutdown(kill_workers=True)


class Follower:
    """Keeps the mirrors of `records` up to date. Leaving the block without an error waits for a last, complete pass.

    `watched` are studies that another process is running. They get a pass too, and are left marked as behind.
    """

    def __init__(self, records: Sequence[Record], progress: Progress, watched: Sequence[Record] = ()) -> None:
        self.records, self.progress, self.watched = records, progress, watched
        self._pass: Future[object] | None = None

    def __enter__(self) -> Self:
        for record in self.records:
            record.mirror_behind.touch()
        self._pool = _start()
        return self

    def warm_up(self) -> None:
        """Have MLflow imported now, so that the last pass does not wait for that."""
        self._pool.submit(_import_mirroring)

    def nudge(self) -> None:
        """Start a pass over the study being run, unless one is under way."""
        if self._pass is None or self._pass.done():
            with suppress(BrokenExecutor):
                self._pass = self._pool.submit(_sync, self.records[0].root, self.records[0].name, running=True)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            for record in (*self.records, *self.watched) if kind is None else ():
                self._catch_up(record)
        finally:
            self._pool.shutdown(kill_workers=True)

    def _catch_up(self, record: Record) -> None:
        watched = record in self.watched
        try:
            troubles, notes = self._pool.submit(_sync, record.root, record.name, watched, watched).result()
        except BrokenExecutor:
            troubles, notes = ["MLflow is behind: its process was killed. The next command catches up."], []
        for message in (*notes, *troubles):
            self.progress.warn(message)
        if not troubles and not watched:
            record.mirror_behind.unlink(missing_ok=True)


def catch_up(records: Sequence[Record], progress: Progress, always: bool = False, shown: Record | None = None) -> None:
    """Mirror what an earlier command could not.

    A study that is being run has a follower of its own, but one that is about to be `shown` cannot wait for that.
    """
    behind = [r for r in records if (always or exists(r.mirror_behind)) and not r.is_being_run()]
    watched = [shown] if shown and shown.is_being_run() else []
    if behind or watched:
        with Follower(behind, progress, watched):
            progress.stage("Logging to MLflow")
