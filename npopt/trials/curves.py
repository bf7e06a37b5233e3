"""Measure one detector away from the operating point, for the report."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy import optimize

from npopt.core.arrays import Array
from npopt.core.intervals import Estimate
from npopt.core.seeds import derive, generator
from npopt.measurement.bench import Bench, ascending_scores, h1_pieces, optimal_scorer
from npopt.measurement.fading import fading_snr_db
from npopt.measurement.roc import Scorer, Threshold, calibrate
from npopt.scenarios import build_scenario
from npopt.scenarios.base import linear
from npopt.settings.fields import SNR_RANGE_DB
from npopt.training.learner import learner_for
from npopt.training.network import Trained
from npopt.trials.problem import Problem
from npopt.trials.results import Curves

H1_ROWS = 10_000
RESOLVED_PD = 10 / H1_ROWS
SNR_OFFSETS_DB = np.arange(-8.0, 8.1, 1.0)
STRONG_STEP_DB = 4
NOISE_ERRORS_DB = (-1.0, 0.0, 1.0, 2.0, 3.0)


def measure_curves(job: tuple[Problem, Trained | str], device: str) -> Curves:
    """The detector is a network, "classical" or "optimal"."""
    problem, detector = job
    settings, snr_db = problem.settings, problem.snr_db
    scenario, pfa = build_scenario(settings.scenario), settings.operating_point.pfa
    seed, measuring = derive(settings.seed, "curves"), settings.measurement
    pfas = np.logspace(math.floor(math.log10(pfa)) - 2, -1, 1 - 2 * (math.floor(math.log10(pfa)) - 1))
    grid_db = np.unique(np.clip(snr_db + SNR_OFFSETS_DB, *SNR_RANGE_DB)).tolist()
    bench = Bench(scenario, pfa, snr_db, measuring.samples, measuring.precision, seed)

    def h1_scores(score: Scorer, at_db: float) -> Array:
        return ascending_scores(score, h1_pieces(scenario, at_db, H1_ROWS, generator(seed, "h1")))

    def roc(score: Scorer) -> tuple[tuple[float, Estimate], ...]:
        null, h1 = bench.explore(score, pfas[0], runs=2), h1_scores(score, snr_db)
        return tuple((at, calibrate(null, at).pd(h1)) for at in pfas.tolist())

    if detector == "optimal":
        snr = linear(snr_db)
        forms = [(at, form) for at in pfas.tolist() if (form := scenario.closed_form(at))]
        exact = tuple((at, Estimate.exact(float(form.pd(snr)))) for at, form in forms)
        return Curves(
            roc=exact or roc(optimal_scorer(scenario, snr_db)),
            pd_by_snr_db=tuple((at_db, problem.optimum.pd(at_db)) for at_db in grid_db),
        )

    score = (
        learner_for(settings).scorer(detector, device) if isinstance(detector, Trained) else scenario.classical_score
    )
    calibration = bench.measure(score, may_jump=not isinstance(detector, Trained)).calibration

    @cache
    def pd_at(at_db: float) -> Estimate:
        return calibration.pd(h1_scores(score, at_db))

    # The rows cannot tell a P_D nearer than this from 1, or from chance.
    goal = min(max(problem.optimum.pd(snr_db).value, pfa + 10 * math.sqrt(pfa / H1_ROWS), RESOLVED_PD), 1 - RESOLVED_PD)
    false_alarms = partial(_pfa_in_other_noise, bench, score, calibration.threshold)
    return Curves(
        roc=roc(score),
        pd_by_snr_db=tuple((at_db, pd_at(at_db)) for at_db in _with_strong_signals_db(grid_db)),
        pfa_by_noise_error_db=tuple((error_db, false_alarms(error_db)) for error_db in NOISE_ERRORS_DB),
        fading_snr_db=fading_snr_db(score, calibration.threshold, scenario, snr_db, seed),
        required_snr_db=_required_snr_db(pd_at, goal, grid_db),
        required_for_pd=goal,
    )


def _with_strong_signals_db(grid_db: list[float]) -> list[float]:
    """On to the highest SNR that npopt takes, since a network can miss signals far stronger than it has seen."""
    strong_db = np.arange(grid_db[-1], SNR_RANGE_DB[1] + STRONG_STEP_DB, STRONG_STEP_DB).clip(*SNR_RANGE_DB)
    return sorted({*grid_db, *strong_db.tolist()})


def _pfa_in_other_noise(bench: Bench, score: Scorer, threshold: Threshold, error_db: float) -> Estimate:
    gain = 10 ** (error_db / 20)
    depth = bench.pfa / 1000 if error_db < 0 else bench.pfa
    return bench.explore(lambda z: score(z * gain), depth, runs=1).pfa(threshold)


def _required_snr_db(pd_at: Callable[[float], Estimate], pd: float, grid_db: list[float]) -> Estimate | None:
    """The lowest SNR at which the detector reaches `pd`, if it ever does."""
    ladder_db = _with_strong_signals_db(grid_db)
    # The test SNR may be far above what is needed. The range's own end is no limit to sampling.
    while pd_at(ladder_db[0]).high > pd and ladder_db[0] > SNR_RANGE_DB[0] - 20:
        ladder_db.insert(0, ladder_db[0] - 4)

    def crossing(end: int) -> float | None:
        rung = next((rung for rung, at_db in enumerate(ladder_db) if pd_at(at_db)[end] > pd), 0)
        if rung == 0:
            return None
        bracket = ladder_db[rung - 1 : rung + 1]
        return float(optimize.brentq(lambda at_db: pd_at(at_db)[end] - pd, *bracket, xtol=0.02))

    value, high, low = map(crossing, range(3))
    return None if value is None or low is None or high is None else Estimate(value, low, high)
