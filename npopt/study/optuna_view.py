"""A cell's trials as an Optuna study, in the parameters' own units."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState

from npopt.store.cell import CellRecord


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def optuna_study(cell: CellRecord, name: str, storage: optuna.storages.BaseStorage | None = None) -> optuna.Study:
    """It is in memory by default. A study of this name in the storage gets the trials that it lacks."""
    with quiet_optuna():
        study = optuna.create_study(storage=storage, study_name=name, directions=["minimize"] * 2, load_if_exists=True)
        if not study.metric_names:
            study.set_metric_names(["log10_sensitivity", "delta_pd"])
    space = cell.settings.space
    distributions: dict[str, BaseDistribution] = {
        key: FloatDistribution(*bounds, log=key in ("p_h1", "learning_rate")) for key, bounds in space.ranges().items()
    }
    distributions |= {key: CategoricalDistribution(values) for key, values in space.choices().items()}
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
    return study
