"""Take one cell from wherever it stopped to its confirmation."""

import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from importlib.metadata import version

from npopt.core.progress import Progress
from npopt.execution.dispatch import Dispatcher
from npopt.execution.workers import Workers
from npopt.store.cell import CellRecord
from npopt.study.confirmation import Train, confirm, planned_networks, stage_seeds
from npopt.study.search import Search
from npopt.theory.objective import objective_at, objective_error_at
from npopt.training.weights import Weights
from npopt.trials.problem import Problem
from npopt.trials.results import Round, Trial


def networks_left(cell: CellRecord) -> int:
    search = cell.settings.search
    searching = (search.trials - cell.trial_count()) * search.replicates
    return searching + planned_networks(cell.settings, profile=bool(cell.swept))


def environment(workers: Workers) -> dict[str, str]:
    return workers.hardware.environment | {name: version(name) for name in ("optuna", "mlflow")}


def run_round(search: Search, done: Sequence[Trial], train: Train, most: int | None = None) -> tuple[Trial, ...]:
    settings, optimum, asked = search.settings, search.problem.optimum, search.ask(done)[:most]
    outcomes = train([point for _, point in asked], stage_seeds(settings, "search", settings.search.replicates))
    return tuple(
        Trial(
            number=len(done) + at,
            origin=origin,
            point=point,
            log10_sensitivity=objective_at(optimum, point),
            log10_sensitivity_error=objective_error_at(optimum, point),
            mismatch=optimum.mismatch(point.tsnr_db),
            networks=outcomes[at],
        )
        for at, (origin, point) in enumerate(asked)
    )


def finish_cell(
    cell: CellRecord, problem: Problem, workers: Workers, progress: Progress, saved: Callable[[], None]
) -> None:
    """`saved` is called whenever the record has grown."""
    settings = cell.settings
    train = Dispatcher(problem, workers, progress.advance)
    search, versions, stored = Search(problem), environment(workers), cell.round_starts()
    trials: list[Trial] = []
    while len(trials) < settings.search.trials:
        # A lost round leaves a gap, which is filled up to the next stored one.
        following = next(iter(stored[bisect_left(stored, len(trials)) :][:1]), settings.search.trials)
        if following == len(trials):
            trials += cell.round_at(following).trials
            continue
        progress.stage(f"Searching, {len(trials)} of {settings.search.trials} trials", cell.label)
        started_ms, finished = _now_ms(), run_round(search, trials, train, following - len(trials))
        cell.add_round(Round(started_ms=started_ms, finished_ms=_now_ms(), environment=versions, trials=finished))
        trials += finished
        saved()

    progress.stage("Confirming on fresh seeds", cell.label)
    confirmation = confirm(problem, trials, train, profile=bool(cell.swept))
    detectors: dict[str, Weights | str] = {}
    for role in ("measured", "theory"):
        ranked = confirmation.final[role].ranked() if role in confirmation.final else []
        if ranked and (median_network := ranked[len(ranked) // 2].weights):
            detectors[role] = median_network
    detectors |= {"classical": "classical", "optimal": "optimal"}
    curves = workers.map("npopt.trials.curves:measure_curves", [(problem, each) for each in detectors.values()])
    whole = {"curves": dict(zip(detectors, curves, strict=True)), "environment": versions}
    best = confirmation.final["measured"].ranked()[0]
    cell.save_confirmation(confirmation.model_copy(update=whole), best.weights)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
