"""Retrain a stored study from its record alone, and compare the numbers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from npopt.core.intervals import Estimate, median_of
from npopt.core.progress import Progress
from npopt.execution.dispatch import Dispatcher
from npopt.execution.workers import Workers
from npopt.settings.space import Space
from npopt.settings.stored import Part
from npopt.settings.strategies import shown_name
from npopt.store.cell import SearchRecord
from npopt.strategies import objective_of
from npopt.study.driver import environment
from npopt.study.preparation import working_problem
from npopt.training.hooks import Hooks
from npopt.trials.results import Candidate, Outcome, Round, Trial

EXACT_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Comparison:
    """One subject, retrained. `difference` is the largest in any number that must match exactly, or else in ΔP_D."""

    subject: str
    stored: Estimate
    new: Estimate
    difference: float
    tolerance: float
    changed: dict[str, tuple[str, str]]

    @property
    def agrees(self) -> bool:
        return self.difference <= self.tolerance


class Group(NamedTuple):
    """Named points that were trained together in this `environment`, under the space of this `part` of the record."""

    part: Part
    environment: dict[str, str]
    members: list[tuple[str, Trial | Candidate]]
    has_values: bool = True


def reproduce(
    cells: Sequence[SearchRecord], number: int | None, workers: Workers, progress: Progress, hooks: Hooks
) -> Iterator[Comparison]:
    """Retrain every trial and confirmation stage, or the trial of this number alone."""
    plans = [(cell, list(_groups(cell)) if number is None else [_round_group(cell.round_of(number))]) for cell in cells]
    items = [item for _, groups in plans for group in groups for _, item in group.members]
    progress.plan(sum(len(item.networks) + len(_stored(item, pilot=True)) for item in items))
    for cell, groups in plans:
        progress.stage("Retraining", cell.label)
        trainers: dict[Space, Dispatcher] = {}
        for part, then, group, has_values in groups:
            if (settings := cell.settings_of(part)).space not in trainers:
                problem = replace(working_problem(cell, workers, settings), hooks=hooks)
                trainers[settings.space] = Dispatcher(problem, workers, progress.advance)
            train, best_pd = trainers[settings.space], part.best_pd if isinstance(part, Round) else 0.0
            workers.follow(then)
            now = environment(workers)
            changed = {k: (then[k], now[k]) for k in now if k in then and then[k] != now[k]}
            if not settings.network.class_path:
                changed.pop("compiler", None)
            if (names := cell.settings.training.callbacks) and not hooks.callbacks:
                changed["callbacks"] = ", ".join(names), "none (give them to npopt.reproduce_study)"
            for pilot in (True, False):
                members = [(subject, item) for subject, item in group if _stored(item, pilot)]
                points = [item.point for _, item in members]
                seeds = [network.seed for _, item in members[:1] for network in _stored(item, pilot)]
                if number is None:
                    retrained = dict(enumerate(train(points, seeds, pilot=pilot, best_pd=best_pd)))
                else:
                    own = (at for at, (subject, _) in enumerate(members) if subject == f"trial {number}")
                    retrained = {at: train.one_of(points, at, seeds, pilot=pilot, best_pd=best_pd) for at in own}
                for at, networks in retrained.items():
                    subject, item = members[at]
                    value = objective_of(settings).values(train.problem, [item.point])[0] if has_values else None
                    gap = abs((item.analytic or 0) - (value or 0))
                    name = f"{cell.label} {subject}{', pilot' * pilot}".strip()
                    yield _compare(name, _stored(item, pilot), networks, gap, changed)


def _stored(item: Trial | Candidate, pilot: bool) -> tuple[Outcome, ...]:
    return getattr(item, "pilots", ()) if pilot else item.networks


def _round_group(stored: Round) -> Group:
    return Group(stored, stored.environment, [(f"trial {trial.number}", trial) for trial in stored.trials])


def _groups(cell: SearchRecord) -> Iterator[Group]:
    """What was trained together, in its original order."""
    cell.trials()  # refuses a study that has lost a round
    yield from map(_round_group, cell.rounds())
    if confirmation := cell.confirmation():
        for stage, candidates in zip(("finalist", "TSNR scan"), confirmation.selection, strict=False):
            yield Group(
                confirmation, confirmation.environment, [(f"{stage} {at}", c) for at, c in enumerate(candidates)]
            )
        # Roles that share a point shared its networks, unless the record was altered.
        final: list[tuple[str, Trial | Candidate]] = []
        for role, candidate in confirmation.final.items():
            if all(candidate != other for _, other in final):
                final.append((role, candidate))
        yield Group(confirmation, confirmation.environment, final)
        for each in cell.judged():
            if each.pick and each.pick not in confirmation.final.values():
                yield Group(confirmation, each.environment, [(shown_name(each.strategy), each.pick)], has_values=False)


def _numbers(networks: Sequence[Outcome]) -> list[float]:
    estimates = (e for n in networks for e in (n.pd, n.delta_pd, n.loss_db, n.pfa_at_eta_net))
    return [end for estimate in estimates for end in estimate or (0.0,) * 3]


def _compare(
    subject: str,
    before: Sequence[Outcome],
    networks: Sequence[Outcome],
    analytic_gap: float,
    changed: dict[str, tuple[str, str]],
) -> Comparison:
    stored, new = (median_of(n.delta_pd for n in group) for group in (before, networks))
    if changed.keys() - {"optuna", "mlflow"}:
        # Other kernels round differently, and training carries that forward, at times to a different network.
        # So the median is allowed both measurements' intervals, or the range of its own seeds if that is wider.
        values = [network.delta_pd.value for network in networks]
        tolerance = max(math.hypot(stored.half_width, new.half_width), max(values) - min(values))
        difference = abs(stored.value - new.value)
    else:
        tolerance = EXACT_TOLERANCE
        difference = max(abs(a - b) for a, b in zip(_numbers(before), _numbers(networks), strict=True))
    if analytic_gap > EXACT_TOLERANCE:
        difference, tolerance = analytic_gap, EXACT_TOLERANCE
    return Comparison(subject, stored, new, difference, tolerance, changed)
