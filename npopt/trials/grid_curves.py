"""ROC and P_D against SNR for one detector, on the user's grid."""

from functools import partial
from typing import Annotated, NamedTuple

from pydantic import Field

from npopt.core.intervals import Estimate
from npopt.core.seeds import derive
from npopt.measurement.bench import Bench, optimal_scorer
from npopt.measurement.grids import over_snrs
from npopt.scenarios import build_scenario
from npopt.scenarios.base import linear
from npopt.settings.fields import Decibels, Pfa, Table
from npopt.training.learner import learner_for
from npopt.training.network import Trained
from npopt.trials.problem import Problem

MOST_POINTS = 500


class Grid(Table):
    pfa: Annotated[tuple[Pfa, ...], Field(max_length=MOST_POINTS)]
    snr_db: Annotated[tuple[Decibels, ...], Field(max_length=MOST_POINTS)]


class CurvePoint(NamedTuple):
    curve: str
    pfa: float
    snr_db: float
    pd: Estimate


def measure_grid(job: tuple[Problem, Trained | str, Grid], device: str) -> list[CurvePoint]:
    """The detector is a network, "classical" or "optimal". The ROC is at the test SNR, and the rest at its P_FA."""
    problem, detector, grid = job
    settings, scenario = problem.settings, build_scenario(problem.settings.scenario)
    own_pfa, measuring = settings.operating_point.pfa, settings.measurement

    def bench(pfa: float, snr_db: float) -> Bench:
        return Bench(scenario, pfa, snr_db, measuring.samples, measuring.precision, derive(settings.seed, "curves"))

    def optimal(pfa: float, snr_db: float) -> Estimate:
        if form := scenario.closed_form(pfa):
            return Estimate.exact(float(form.pd(linear(snr_db))))
        return bench(pfa, snr_db).measure(optimal_scorer(scenario, snr_db)).pd

    if detector == "optimal":
        roc = [optimal(pfa, problem.snr_db) for pfa in grid.pfa]
        by_snr = [optimal(own_pfa, snr_db) for snr_db in grid.snr_db]
    else:
        may_jump = isinstance(detector, str)
        score = (
            scenario.classical_score if isinstance(detector, str) else learner_for(settings).scorer(detector, device)
        )
        roc = [bench(pfa, problem.snr_db).measure(score, may_jump=may_jump).pd for pfa in grid.pfa]
        by_snr = [reading.pd for reading in over_snrs(partial(bench, own_pfa), score, grid.snr_db, may_jump)]
    return [
        *(CurvePoint("roc", pfa, problem.snr_db, pd) for pfa, pd in zip(grid.pfa, roc, strict=True)),
        *(CurvePoint("pd_by_snr", own_pfa, at_db, pd) for at_db, pd in zip(grid.snr_db, by_snr, strict=True)),
    ]
