"""Bring an Optuna storage up to date with the record, for optuna-dashboard and Optuna's own tools."""

import os
from datetime import datetime
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.storages.journal import JournalFileBackend
from optuna.storages.journal._file import BaseJournalFileLock
from optuna.trial import TrialState

from npopt.store.cell import CellRecord
from npopt.store.files import set_aside
from npopt.store.record import Record


class _NoLock(BaseJournalFileLock):
    """The mirror's own lock already admits one writer, and unlike Optuna's it cannot go stale."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _replayed(path: Path) -> optuna.storages.BaseStorage:
    return optuna.storages.JournalStorage(JournalFileBackend(str(path), _NoLock()))


class OptunaMirror:
    def __init__(self, record: Record, url: str | None) -> None:
        self.record = record
        # A database is shared, so the study's name there must be its own.
        self._suffix = f"({record.id[:8]})" if url else ""
        self.storage = optuna.storages.RDBStorage(url) if url else self._journal()

    def _journal(self) -> optuna.storages.BaseStorage:
        path = self.record.folder / "optuna.journal"
        path.touch()
        # A kill can tear the last line, which would break every later read.
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
        try:
            return _replayed(path)
        except (ValueError, KeyError, TypeError):
            set_aside(path)
            return _replayed(path)

    def sync(self, cell: CellRecord, running: bool) -> None:
        name = " ".join(filter(None, (self.record.name, cell.label, self._suffix)))
        study = optuna.create_study(
            storage=self.storage, study_name=name, directions=["minimize", "minimize"], load_if_exists=True
        )
        if not study.metric_names:
            study.set_metric_names(["log10_sensitivity", "delta_pd"])
        space = cell.settings.space
        distributions: dict[str, BaseDistribution] = {
            name: FloatDistribution(*bounds, log=name in ("p_h1", "learning_rate"))
            for name, bounds in space.ranges().items()
        }
        distributions |= {name: CategoricalDistribution(values) for name, values in space.choices().items()}
        start = len(study.get_trials(deepcopy=False))
        for stored in cell.rounds(start):
            for trial in stored.trials:
                if trial.number < start:
                    continue
                # Optuna has no undefined objective, and an infinite one could still be on its front.
                told = not trial.failed and trial.log10_sensitivity is not None
                frozen = optuna.trial.create_trial(
                    state=TrialState.COMPLETE if told else TrialState.FAIL,
                    values=[trial.log10_sensitivity or 0.0, trial.delta_pd.value] if told else None,
                    params=trial.point.parameters(),
                    distributions=distributions,
                    user_attrs={"origin": trial.origin, "delta_pd_ci": trial.delta_pd.ci},
                )
                frozen.datetime_start = datetime.fromtimestamp(stored.started_ms / 1000)
                frozen.datetime_complete = datetime.fromtimestamp(stored.finished_ms / 1000)
                study.add_trial(frozen)

    def sync_sweep(self) -> None:
        """Optuna has nothing that spans studies."""
