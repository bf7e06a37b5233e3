"""Take one search from wherever it stopped to its confirmation."""

import math
import statistics
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version

from npopt.core.progress import Progress
from npopt.core.seeds import stage_seeds
from npopt.execution.dispatch import Dispatcher
from npopt.execution.workers import Workers
from npopt.settings.strategies import key_of
from npopt.store.cell import SearchRecord
from npopt.strategies import strategies_of
from npopt.study.confirmation import Train, confirm, planned_networks
from npopt.study.history import History, in_space, survey
from npopt.study.networks import kept_outcomes
from npopt.study.pilots import PROMOTED_SHARE, promoted
from npopt.study.search import Search
from npopt.study.suggesting import Factory
from npopt.training.network import Trained
from npopt.trials.averaging import averaged_delta_pd
from npopt.trials.curves import measure_curves
from npopt.trials.methods import method_for
from npopt.trials.problem import Problem
from npopt.trials.results import Candidate, Confirmation, Curves, Round, Trial


def networks_left(cell: SearchRecord) -> int:
    search = cell.settings.search
    searching = (search.trials - cell.trial_count()) * search.replicates
    return round(searching * (1 + PROMOTED_SHARE * bool(search.pilot))) + planned_networks(cell.settings)


def environment(workers: Workers) -> dict[str, str]:
    return workers.hardware.environment | {name: version(name) for name in ("optuna", "mlflow")}


def run_round(search: Search, done: Sequence[Trial], train: Train, most: int | None = None) -> tuple[Trial, ...]:
    """Train the trials that the search asks for next, if it has any left."""
    if not (asked := search.ask(done, most)):
        return ()
    problem = search.problem
    settings, points = problem.settings, [each.point for each in asked]
    seeds = stage_seeds(settings.seed, "search", settings.search.replicates)
    objective, *others = strategies_of(settings)
    analytic = objective.values(problem, points)
    values = {} if settings.is_one_point else {key_of(each.name): each.values(problem, points) for each in others}
    trials = [
        Trial(
            number=len(done) + at,
            **each._asdict(),
            analytic=analytic[at],
            analytic_error=objective.error(problem, each.point),
            analytic_key=settings.strategies.key,
            strategy_values={key: own[at] for key, own in values.items()},
            mismatch=problem.optimum_at(each.point).mismatch(each.point.tsnr_db),
            networks=(),
        )
        for at, each in enumerate(asked)
    ]
    if settings.search.pilot:
        pilots = train(points, seeds, pilot=True)
        trials = [trial.model_copy(update={"pilots": own}) for trial, own in zip(trials, pilots, strict=True)]
    full = promoted(settings.search, done, trials) if settings.search.pilot else trials
    networks = dict(zip((trial.number for trial in full), train([trial.point for trial in full], seeds), strict=True))
    return tuple(trial.model_copy(update={"networks": networks.get(trial.number, ())}) for trial in trials)


def _search(
    cell: SearchRecord,
    search: Search,
    owed: int,
    train: Dispatcher,
    versions: dict[str, str],
    progress: Progress,
    saved: Callable[[], None],
) -> list[Trial]:
    """Run the rounds that the record lacks, until the search is whole, out of time or out of points."""
    settings, stored, fewest = cell.settings, cell.round_starts(), max(cell.trial_count(), 1) + owed
    trials: list[Trial] = []
    best: Trial | None = None
    compared = 0
    spent_ms, allowed_ms = 0, 1000 * (settings.search.timeout_s or math.inf)
    while len(trials) < settings.search.trials:
        # A lost round leaves a gap, which is filled up to the next stored one.
        following = next(iter(stored[bisect_left(stored, len(trials)) :][:1]), settings.search.trials)
        if following == len(trials):
            finished = cell.round_at(following)
        else:
            room, started_ms = (following if spent_ms < allowed_ms else min(following, fewest)) - len(trials), _now_ms()
            doing = f"Searching, {len(trials)} of {settings.search.trials} trials"
            # Whole rounds only, so that an extended study measures as an unbroken one would.
            whole = len(trials) - len(trials) % settings.search.round_size
            earlier = [t for t in in_space(settings, trials[compared:whole]) if t.networks] + ([best] if best else [])
            best, compared = min(earlier, key=lambda trial: trial.delta_pd.value, default=None), whole
            best_pd = statistics.median(network.pd.value for network in best.networks) if best else 0.0
            doing += f"; best ΔP_D {best.delta_pd.value:.3f}, at {best.point.tsnr_db:z.0f} dB" if best else ""
            progress.stage("Training" if settings.is_one_point else doing, cell.label)
            if room <= 0 or not (made := run_round(search, trials, partial(train, best_pd=best_pd), room)):
                break
            finished = Round(
                started_ms=started_ms, finished_ms=_now_ms(), environment=versions, best_pd=best_pd, trials=made
            )
            cell.add_round(finished)
            saved()
        trials += finished.trials
        spent_ms += finished.finished_ms - finished.started_ms
    return trials


def finish_cell(
    cell: SearchRecord,
    problem: Problem,
    workers: Workers,
    progress: Progress,
    saved: Callable[[], None],
    sampler: Factory | None,
) -> None:
    """Finish the search, then confirm it. `saved` is called whenever the record grows."""
    settings, history = cell.settings, History(cell)
    train, versions = Dispatcher(problem, workers, progress.advance), environment(workers)
    trials = _search(cell, Search(problem, sampler, history.earlier), history.owed(), train, versions, progress, saved)
    progress.stage(f"{'Training' if settings.is_one_point else 'Confirming'} on fresh seeds", cell.label)
    confirmation = _with_averages(confirm(problem, trials, train), problem, workers)
    networks = {name: outcome.network for name, (_, outcome) in kept_outcomes(confirmation).items() if outcome.network}
    detectors: dict[str, Trained | str] = {role: network for role, network in networks.items() if role != "pick"}
    detectors |= {name: name for name in method_for(problem).rivals}
    progress.stage("Measuring the picks beside the classical detectors", cell.label)
    measured = workers.map(measure_curves, [(problem, each) for each in detectors.values()])
    curves = _with_best_classical(dict(zip(detectors, measured, strict=True)), problem)
    surveyed = tuple(t.number for t in survey(settings, history.earlier, trials).trials) if history.earlier else None
    whole = {
        "curves": curves,
        "planned_trials": settings.search.trials if len(trials) < settings.search.trials else None,
        "timeout_s": settings.search.timeout_s,
        "surveyed": surveyed,
        "environment": versions,
        "classical_name": curves["classical"].name or problem.classical_name,
    }
    cell.save_confirmation(confirmation.model_copy(update=whole))
    for name, network in networks.items():
        cell.save_network(name, network.state)
    cell.save_ensemble([network.state for network in _networks(confirmation.final["measured"])])


def _networks(candidate: Candidate) -> list[Trained]:
    return [outcome.network for outcome in candidate.working() if outcome.network]


def _with_averages(confirmation: Confirmation, problem: Problem, workers: Workers) -> Confirmation:
    """The confirmation with the ΔP_D of the mean of each pick's networks, which shows what their seeds share."""
    picks = {each.point: networks for each in confirmation.final.values() if len(networks := _networks(each)) > 1}
    losses = dict(zip(picks, workers.map(averaged_delta_pd, [(problem, each) for each in picks.values()]), strict=True))
    final = {
        role: each.model_copy(update={"averaged_delta_pd": losses.get(each.point)})
        for role, each in confirmation.final.items()
    }
    return confirmation.model_copy(update={"final": final})


def _with_best_classical(curves: dict[str, Curves], problem: Problem) -> dict[str, Curves]:
    """The curves, with the best of several classical detectors in the role "classical"."""
    if "classical" in curves:
        return curves
    best = method_for(problem).best_classical(curves)
    return {"classical" if role == best else role: each for role, each in curves.items()}


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
