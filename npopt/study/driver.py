"""Take one cell from wherever it stopped to its confirmation."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from importlib.metadata import version

from npopt.core.progress import Progress
from npopt.core.seeds import stage_seeds
from npopt.execution.dispatch import Dispatcher
from npopt.execution.workers import Workers
from npopt.store.cell import CellRecord
from npopt.study.confirmation import Train, confirm, planned_networks
from npopt.study.networks import kept_outcomes
from npopt.study.pilots import PROMOTED_SHARE, promoted
from npopt.study.search import Search
from npopt.study.suggesting import Factory
from npopt.theory.objective import objective_at, objective_error_at
from npopt.training.network import Trained
from npopt.trials.problem import Problem
from npopt.trials.results import Curves, Round, Trial


def networks_left(cell: CellRecord) -> int:
    search = cell.settings.search
    searching = (search.trials - cell.trial_count()) * search.replicates
    return round(searching * (1 + PROMOTED_SHARE * bool(search.pilot))) + planned_networks(cell.settings)


def environment(workers: Workers) -> dict[str, str]:
    return workers.hardware.environment | {name: version(name) for name in ("optuna", "mlflow")}


def run_round(search: Search, done: Sequence[Trial], train: Train, most: int | None = None) -> tuple[Trial, ...]:
    settings, asked = search.settings, search.ask(done)[:most]
    seeds = stage_seeds(settings.seed, "search", settings.search.replicates)
    trials = [
        Trial(
            number=number,
            origin=origin,
            point=point,
            log10_sensitivity=objective_at(optimum := search.problem.optimum_at(point), point),
            log10_sensitivity_error=objective_error_at(optimum, point),
            mismatch=optimum.mismatch(point.tsnr_db),
            networks=(),
        )
        for number, (origin, point) in enumerate(asked, start=len(done))
    ]
    if settings.search.pilot:
        pilots = train([trial.point for trial in trials], seeds, pilot=True)
        trials = [trial.model_copy(update={"pilots": own}) for trial, own in zip(trials, pilots, strict=True)]
    full = promoted(settings.search, done, trials) if settings.search.pilot else trials
    networks = dict(zip((trial.number for trial in full), train([trial.point for trial in full], seeds), strict=True))
    return tuple(trial.model_copy(update={"networks": networks.get(trial.number, ())}) for trial in trials)


def finish_cell(
    cell: CellRecord,
    problem: Problem,
    workers: Workers,
    progress: Progress,
    saved: Callable[[], None],
    sampler: Factory | None,
) -> None:
    """`saved` is called whenever the record has grown."""
    settings = cell.settings
    train = Dispatcher(problem, workers, progress.advance)
    search, versions, stored = Search(problem, sampler), environment(workers), cell.round_starts()
    trials: list[Trial] = []
    while len(trials) < settings.search.trials:
        # A lost round leaves a gap, which is filled up to the next stored one.
        following = next(iter(stored[bisect_left(stored, len(trials)) :][:1]), settings.search.trials)
        if following == len(trials):
            trials += cell.round_at(following).trials
            continue
        doing = "Training" if settings.is_one_point else f"Searching, {len(trials)} of {settings.search.trials} trials"
        progress.stage(doing, cell.label)
        started_ms, finished = _now_ms(), run_round(search, trials, train, following - len(trials))
        cell.add_round(Round(started_ms=started_ms, finished_ms=_now_ms(), environment=versions, trials=finished))
        trials += finished
        saved()

    progress.stage(f"{'Training' if settings.is_one_point else 'Confirming'} on fresh seeds", cell.label)
    confirmation = confirm(problem, trials, train)
    networks = {name: outcome.network for name, (_, outcome) in kept_outcomes(confirmation).items() if outcome.network}
    detectors: dict[str, Trained | str] = {role: network for role, network in networks.items() if role != "pick"}
    detectors |= {name: name for name in _beside_networks(problem)}
    progress.stage("Measuring the picks beside the classical detectors", cell.label)
    measured = workers.map("npopt.trials.curves:measure_curves", [(problem, each) for each in detectors.values()])
    curves = _with_best_classical(dict(zip(detectors, measured, strict=True)), problem)
    whole = {
        "curves": curves,
        "environment": versions,
        "classical_name": curves["classical"].name or problem.classical_name,
    }
    cell.save_confirmation(confirmation.model_copy(update=whole))
    for name, network in networks.items():
        cell.save_network(name, network.state)


def _beside_networks(problem: Problem) -> list[str]:
    if problem.noise:
        return list(problem.classical_kinds)
    if problem.settings.scenario.noise_power == "known":
        return ["classical", "optimal"]
    return [*(problem.classical_kinds or ["classical"]), "fixed-threshold", "optimal", "known-power"]


def _with_best_classical(curves: dict[str, Curves], problem: Problem) -> dict[str, Curves]:
    """Of several, the one that needs the least SNR takes the role "classical"."""
    if "classical" in curves:
        return curves
    needs_db = {role: (each.required_snr_db or [math.inf])[0] for role, each in curves.items() if each.kind}
    # On counted noise it was chosen before, since the final part must decide nothing.
    best = problem.noise.classical if problem.noise else min(needs_db, key=needs_db.__getitem__)
    return {"classical" if role == best else role: each for role, each in curves.items()}


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
