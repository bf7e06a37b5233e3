"""Retrain the picks on seeds that played no part in choosing them.

The best of many noisy trials is lucky. Selection retrains a few finalists and chooses among them; the
final stage then trains that choice, and every point that it is compared with, on other seeds again.
"""

import statistics
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from npopt.core.seeds import derive
from npopt.settings.space import PAPER_PARAMETERS, Point, Space
from npopt.settings.study import Settings
from npopt.theory.objective import objective_at
from npopt.theory.strategy import ridge, textbook_point, theory_pick
from npopt.trials.problem import Problem
from npopt.trials.results import Candidate, Confirmation, Outcome, Trial

RIDGE_POINTS = 4
TSNR_SCAN_POINTS = 12
MORE_H1 = 0.9
PROFILE_OFFSETS_DB = (-8, -5, -3, -1.5, 1.5, 3, 5, 8)


class Train(Protocol):
    def __call__(
        self, points: Sequence[Point], seeds: Sequence[int], keep_weights: Iterable[Point] = ()
    ) -> list[tuple[Outcome, ...]]: ...


def stage_seeds(settings: Settings, stage: str, count: int) -> list[int]:
    return [derive(settings.seed, stage, index) for index in range(count)]


def planned_networks(settings: Settings, profile: bool) -> int:
    """About how many networks the confirmation trains, for the progress bar."""
    confirming, searched = settings.confirmation, settings.space.searched()
    scans = "tsnr_db" in searched and len(searched) > 1
    final = 2 + RIDGE_POINTS + len(searched) + profile * len(PROFILE_OFFSETS_DB)
    return (confirming.finalists + scans * TSNR_SCAN_POINTS) * confirming.selection_seeds + final * confirming.seeds


def confirm(problem: Problem, trials: Sequence[Trial], train: Train, profile: bool = False) -> Confirmation:
    """With `profile`, TSNRs around the measured pick are trained too, to show how sharp its optimum is."""
    settings, optimum = problem.settings, problem.optimum
    space, confirming = settings.space, settings.confirmation

    def retrain(points: Iterable[Point], seeds: list[int], keep: Iterable[Point] = ()) -> dict[Point, Candidate]:
        distinct = list(dict.fromkeys(points))
        return {
            point: Candidate(
                point=point,
                networks=networks,
                log10_sensitivity=objective_at(optimum, point),
                mismatch=optimum.mismatch(point.tsnr_db),
            )
            for point, networks in zip(distinct, train(distinct, seeds, keep), strict=True)
        }

    selection: list[tuple[Candidate, ...]] = []

    def select(points: Iterable[Point]) -> Point:
        seeds = stage_seeds(settings, "selection", confirming.selection_seeds)
        selection.append(tuple(retrain(points, seeds).values()))
        # The mean, because the median of a few seeds would overlook a point that often collapses.
        return min(selection[-1], key=lambda c: statistics.fmean(n.delta_pd.value for n in c.networks)).point

    finalists = sorted(trials, key=lambda trial: trial.delta_pd.value)[: confirming.finalists]
    measured = select(trial.point for trial in finalists)

    def like_for_like(point: Point) -> Point:
        """Theory speaks only of its four parameters, so the others are the measured pick's."""
        return measured.but(**point.model_dump(include=set(PAPER_PARAMETERS)))

    textbook = like_for_like(textbook_point(optimum, space))
    roles = {"measured": measured, "textbook": textbook}
    if theory := theory_pick(optimum, space):
        roles["theory"] = like_for_like(theory)
    roles |= {f"ridge-{at}": like_for_like(p) for at, p in enumerate(ridge(optimum, space, RIDGE_POINTS))}
    if space.searched() == ["tsnr_db"]:
        roles["best-tsnr"] = measured
    elif "tsnr_db" in space.searched():
        scan_db = np.linspace(*space.tsnr_db, TSNR_SCAN_POINTS).tolist()
        roles["best-tsnr"] = select(textbook.but(tsnr_db=tsnr_db) for tsnr_db in scan_db)
    roles |= _contrasts(space, textbook)
    if profile and "tsnr_db" in space.searched():
        for offset_db in PROFILE_OFFSETS_DB:
            tsnr_db = space.nearest("tsnr_db", measured.tsnr_db + offset_db)
            roles[f"profile{offset_db:+g}"] = measured.but(tsnr_db=tsnr_db)

    picks = [roles[role] for role in ("measured", "theory") if role in roles]
    final = retrain(roles.values(), stage_seeds(settings, "final", confirming.seeds), picks)
    return Confirmation(
        trials=len(trials),
        settings=confirming,
        measured_trial=next(trial.number for trial in finalists if trial.point == measured),
        selection=tuple(selection),
        classical_name=problem.classical_name,
        final={role: final[point] for role, point in roles.items()},
    )


def _contrasts(space: Space, textbook: Point) -> dict[str, Point]:
    """Pairs that differ from the textbook point in one thing, each testing one piece of advice."""
    roles: dict[str, Point] = {}
    (low, high), searched = space.p_h1, space.searched()
    if "p_h1" in searched:
        fewer = textbook.p_h1 if textbook.p_h1 < high else low
        more = min(high, MORE_H1) if fewer < MORE_H1 else high
        roles |= {"fewer-h1": textbook.but(p_h1=fewer), "more-h1": textbook.but(p_h1=more)}
    if "t_h0" in searched or "t_h1" in searched:
        roles["narrow-targets"] = textbook.but(t_h0=space.t_h0[1], t_h1=space.t_h1[0])
        roles["wide-targets"] = textbook.but(t_h0=space.t_h0[0], t_h1=space.t_h1[1])
    return roles
