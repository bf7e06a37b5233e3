"""What the follower's process runs."""

import gc
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from npopt.redaction import redacted
from npopt.store.record import Record
from npopt.tracking.database import ensure_default_database
from npopt.tracking.destination import chosen_uri, optuna_url
from npopt.tracking.mlflow_mirror import MlflowMirror
from npopt.tracking.optuna_mirror import OptunaMirror

# MLflow's imports make a great many lasting objects, which the collector need never look at.
gc.freeze()

# Kept between calls, since opening a mirror replays its whole journal or checks its whole schema.
_open: dict[tuple[str, str], MlflowMirror | OptunaMirror] = {}
_settled: dict[tuple[str, str], int] = {}


def sync(root: Path, name: str, running: bool) -> list[str]:
    """Update each mirror that can be reached, and say what kept the others behind."""
    record, storage, troubles = Record(root, name), optuna_url(), []
    openers: dict[str, Callable[[], MlflowMirror | OptunaMirror]] = {
        "Optuna's storage": lambda: OptunaMirror(record, storage),
        "MLflow": lambda: MlflowMirror(record, chosen_uri() or ensure_default_database(root)),
    }
    with FileLock(record.folder / ".mirror.lock"):
        for title, opener in openers.items():
            key = record.id, title
            try:
                mirror = _open[key] = _open.get(key) or opener()
                for cell in record.cells[_settled.get(key, 0) if running else 0 :]:
                    if running and cell.index and not cell.trial_count():
                        break
                    mirror.sync(cell, running)
                    _settled[key] = cell.index
                mirror.sync_sweep()
            except Exception as trouble:  # whatever a server or driver raises, the study goes on
                _open.pop(key, None)
                cause = redacted(" ".join(str(trouble).split()), chosen_uri(), storage)
                troubles.append(f"{title} is behind: {cause[:300] or type(trouble).__name__}")
    return troubles
