"""ROC and P_D against SNR for one detector, on the user's grid."""

from functools import partial
from typing import Annotated, NamedTuple

from pydantic import Field

from npopt.core.intervals import Estimate
from npopt.core.seeds import derive
from npopt.measurement.bench import Bench, optimal_pd
from npopt.measurement.grids import over_snrs
from npopt.scenarios import build_scenario
from npopt.settings.fields import Decibels, Pfa, Table
from npopt.trials.detectors import Subject, scorer_of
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


def measure_grid(job: tuple[Problem, Subject, Grid], device: str) -> list[CurvePoint]:
    """The subject may also be "optimal" or "known-power". The ROC is at the test SNR, and the rest at its P_FA."""
    problem, subject, grid = job
    settings, scenario = problem.settings, build_scenario(problem.settings.scenario)
    own_pfa, sizes = settings.operating_point.pfa, (settings.measurement.samples, settings.measurement.precision)
    bench = Bench(scenario, own_pfa, problem.snr_db, *sizes, derive(settings.seed, "curves"))
    if subject in ("optimal", "known-power"):
        bench = bench if subject == "optimal" else bench.on(scenario.cell)
        roc = [optimal_pd(bench.at(pfa)) for pfa in grid.pfa]
        by_snr = [optimal_pd(bench.at(None, snr_db)) for snr_db in grid.snr_db]
    else:
        score, may_jump = scorer_of(problem, subject, device), subject == "classical"
        roc = [bench.at(pfa).measure(score, may_jump=may_jump).pd for pfa in grid.pfa]
        by_snr = [reading.pd for reading in over_snrs(partial(bench.at, None), score, grid.snr_db, may_jump)]
    return [
        *(CurvePoint("roc", pfa, problem.snr_db, pd) for pfa, pd in zip(grid.pfa, roc, strict=True)),
        *(CurvePoint("pd_by_snr", own_pfa, at_db, pd) for at_db, pd in zip(grid.snr_db, by_snr, strict=True)),
    ]
