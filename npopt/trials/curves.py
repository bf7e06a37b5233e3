"""Measure one detector away from the operating point, for the report."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import optimize

from npopt.core.arrays import Array
from npopt.core.intervals import Estimate
from npopt.core.seeds import derive, generator
from npopt.measurement.bench import Bench, ascending_scores, h1_pieces, optimal_pd, optimal_scorer
from npopt.measurement.fading import fading_snr_db
from npopt.measurement.roc import Calibration, Scorer, calibrate
from npopt.scenarios import build_scenario
from npopt.scenarios.classical import Classical
from npopt.scenarios.unknown_power import UnknownPower
from npopt.settings.fields import SNR_RANGE_DB
from npopt.trials.detectors import Subject, scorer_of
from npopt.trials.problem import Problem
from npopt.trials.results import Curves
from npopt.trials.robustness import Curve, cfar_curves, pfa_by_noise_error, safest

H1_ROWS = 10_000
RESOLVED_PD = 10 / H1_ROWS
SNR_OFFSETS_DB = np.arange(-8.0, 8.1, 1.0)
STRONG_STEP_DB = 4
# CFAR detectors differ by tenths of a dB, so the SNR that each needs is found on this many values and this P_FA error.
CLOSE_VALUES, CLOSE_PFA_ERROR = 4_000_000, 0.02


def roc_pfas(pfa: float) -> list[float]:
    rarest = math.floor(math.log10(pfa)) - 2
    return list(np.logspace(rarest, -1, -1 - 2 * rarest).tolist())


def near_db(snr_db: float) -> list[float]:
    return list(np.unique(np.clip(snr_db + SNR_OFFSETS_DB, *SNR_RANGE_DB)).tolist())


def with_strong_signals_db(grid_db: list[float]) -> list[float]:
    """On to the highest SNR that npopt takes, since a network can miss signals far stronger than it has seen."""
    strong_db = np.arange(grid_db[-1], SNR_RANGE_DB[1] + STRONG_STEP_DB, STRONG_STEP_DB).clip(*SNR_RANGE_DB)
    return sorted({*grid_db, *strong_db.tolist()})


class _Survey:
    def __init__(self, problem: Problem) -> None:
        settings, self.problem = problem.settings, problem
        self.scenario, pfa = build_scenario(settings.scenario), settings.operating_point.pfa
        sizes = settings.measurement.samples, settings.measurement.precision
        self.bench = Bench(self.scenario, pfa, problem.snr_db, *sizes, derive(settings.seed, "curves"))
        self.grid_db = near_db(problem.snr_db)
        # The rows cannot tell a P_D nearer than this from 1, or from chance.
        least = max(pfa + 10 * math.sqrt(pfa / H1_ROWS), RESOLVED_PD)
        self.goal = min(max(settings.operating_point.pd or problem.optimum.pd(problem.snr_db).value, least), 1 - RESOLVED_PD)

    def _h1(self, score: Scorer, at_db: float, rows: int = H1_ROWS) -> Array:
        return ascending_scores(score, h1_pieces(self.scenario, at_db, rows, generator(self.bench.seed, "h1")))

    def _roc(self, score: Scorer) -> Curve:
        pfas = roc_pfas(self.bench.pfa)
        null, h1 = self.bench.explore(score, pfas[0], runs=2), self._h1(score, self.problem.snr_db)
        return tuple((at, calibrate(null, at).pd(h1)) for at in pfas)

    def _by_snr(self, pd_at: Callable[[float], Estimate]) -> dict[str, Any]:
        return {"pd_by_snr_db": tuple((at_db, pd_at(at_db)) for at_db in self.grid_db), "required_for_pd": self.goal}

    def optimal(self) -> Curves:
        bench, pd_at = self.bench, self.problem.optimum.pd
        if self.scenario.closed_form(bench.pfa):
            roc = tuple((at, optimal_pd(bench.at(pfa=at))) for at in roc_pfas(bench.pfa))
        else:
            roc = self._roc(optimal_scorer(self.scenario, bench.snr_db))
        return Curves(roc=roc, required_snr_db=required_snr_db(pd_at, self.goal, self.grid_db), **self._by_snr(pd_at))

    def known_power(self) -> Curves:
        """What the CFAR loss is taken against."""
        pd_at = cache(lambda at_db: optimal_pd(self.bench.on(self.scenario.cell).at(snr_db=at_db)))
        return Curves(roc=(), required_snr_db=required_snr_db(pd_at, self.goal, self.grid_db), **self._by_snr(pd_at))

    def fixed_threshold(self) -> Curves:
        """The classical detector that takes the power as known, to show what a wrong one does."""
        cell = self.scenario.cell
        threshold = self.bench.on(cell).measure(cell.classical_score, may_jump=True).calibration.threshold
        fields = cfar_curves(self.bench, lambda z: cell.classical_score(z[:, : cell.features]), threshold)
        return Curves(roc=(), name=f"{cell.classical_name}, at a fixed threshold", **fields)

    def _required(self, score: Scorer, calibration: Calibration, rows: int) -> Estimate | None:
        return required_snr_db(
            cache(lambda at_db: calibration.pd(self._h1(score, at_db))),
            self.goal,
            self.grid_db,
            (None if rows <= H1_ROWS else cache(lambda at_db: calibration.pd(self._h1(score, at_db, rows)))),
        )

    def detector(self, score: Scorer, may_jump: bool) -> Curves:
        bench, fields = self.bench, dict[str, Any]()
        if isinstance(self.scenario, UnknownPower):
            calibration, rows = (
                bench.measure(score, CLOSE_PFA_ERROR, may_jump).calibration,
                CLOSE_VALUES // self.scenario.features,
            )
            fields = cfar_curves(bench, score, calibration.threshold)
            if self.scenario.interferers.probability:
                fields["safe_required_snr_db"] = self._required(
                    score, safest(bench, score, calibration, CLOSE_PFA_ERROR), rows
                )
        else:
            calibration, rows = bench.measure(score, may_jump=may_jump).calibration, H1_ROWS
            fields["pfa_by_noise_error_db"] = pfa_by_noise_error(bench, score, calibration.threshold)
        if isinstance(score, Classical):
            fields |= {"name": score.name, "kind": score.kind}
        return Curves(
            roc=self._roc(score),
            pd_by_snr_db=tuple(
                (db, calibration.pd(self._h1(score, db))) for db in with_strong_signals_db(self.grid_db)
            ),
            fading_snr_db=fading_snr_db(score, calibration.threshold, self.scenario, bench.snr_db, bench.seed),
            required_snr_db=self._required(score, calibration, rows),
            required_for_pd=self.goal,
            **fields,
        )


def measure_curves(job: tuple[Problem, Subject], device: str) -> Curves:
    problem, subject = job
    survey = _Survey(problem)
    special = {"optimal": survey.optimal, "known-power": survey.known_power, "fixed-threshold": survey.fixed_threshold}
    if isinstance(subject, str) and subject in special:
        return special[subject]()
    return survey.detector(scorer_of(problem, subject, device), may_jump=subject == "classical")


def required_snr_db(
    pd_at: Callable[[float], Estimate],
    pd: float,
    grid_db: list[float],
    finely: Callable[[float], Estimate] | None = None,
) -> Estimate | None:
    """The lowest SNR at which the detector reaches `pd`, if it ever does. `finely` is a dearer `pd_at`."""
    ladder_db = with_strong_signals_db(grid_db)
    # The test SNR may be far above what is needed. The range's own end is no limit to sampling.
    while pd_at(ladder_db[0]).high > pd and ladder_db[0] > SNR_RANGE_DB[0] - 20:
        ladder_db.insert(0, ladder_db[0] - STRONG_STEP_DB)

    def crossing(measure: Callable[[float], Estimate], rungs_db: list[float], end: int) -> float | None:
        rung = next((rung for rung, at_db in enumerate(rungs_db) if measure(at_db)[end] > pd), 0)
        if rung == 0:
            return None
        return float(optimize.brentq(lambda at_db: measure(at_db)[end] - pd, *rungs_db[rung - 1 : rung + 1], xtol=0.01))

    value, high, low = map(partial(crossing, pd_at, ladder_db), range(3))
    if value is None or low is None or high is None:
        return None
    if finely:
        ends = list(map(partial(crossing, finely, [low - 0.5, value, high + 0.5]), range(3)))
        value, high, low = (
            rough if fine is None else fine for rough, fine in zip((value, high, low), ends, strict=True)
        )
    return Estimate(value, low, high)
