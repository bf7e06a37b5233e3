"""What `npopt theory` says about the paper's Gaussian case."""

from collections.abc import Mapping
from typing import Annotated, Any

from npopt.scenarios.closed_forms import EnergyDetector
from npopt.settings.fields import SNR_RANGE_DB, Decibels, Prior, Real, Table, Target, between
from npopt.settings.messages import validated
from npopt.settings.scenario import Samples
from npopt.settings.space import Point, Space
from npopt.theory.objective import ideal_output, objective_at
from npopt.theory.optimum import ExactOptimum
from npopt.theory.strategy import best_p_h1, ridge, theory_pick, tsnr_minima_db


class _Question(Table):
    n: Samples
    pfa: Annotated[Real, between(1e-15, 0.1)]
    tsnr_db: Decibels | None
    p_h1: Prior
    t_h0: Target
    t_h1: Target


def summarise(options: Mapping[str, Any], space: Space) -> dict[str, Any]:
    """The objective at one point, whose TSNR is the best one unless given, and the minima around it."""
    asked = validated(_Question, options, options=True)
    detector = EnergyDetector(asked.n, asked.pfa)
    optimum = ExactOptimum(detector)
    minima_db = tsnr_minima_db(optimum, (asked.p_h1, asked.p_h1))
    tsnr_db = minima_db[0] if asked.tsnr_db is None else asked.tsnr_db
    point = validated(Point, asked.model_dump(exclude={"n", "pfa"}) | {"tsnr_db": tsnr_db})
    log_eta_cv = float(optimum.log_eta_cv(tsnr_db))
    joint = theory_pick(optimum, space)
    assert joint is not None  # the chi-square density is defined everywhere

    def described(at: Point) -> dict[str, Any]:
        return at.parameters() | {"log10_sensitivity": objective_at(optimum, at)}

    return {
        "n": asked.n,
        "pfa": asked.pfa,
        **described(point),
        "eta_s": detector.eta_s,
        "log_eta_cv": log_eta_cv,
        "eta_net": float(ideal_output(log_eta_cv, point.p_h1, point.t_h0, point.t_h1)),
        "best_p_h1": float(best_p_h1(optimum, tsnr_db)),
        "best_tsnr_db": minima_db[0],
        "best_tsnr_on_bound": minima_db[0] in SNR_RANGE_DB,
        "other_minima": [described(point.but(tsnr_db=other_db)) for other_db in minima_db[1:]],
        "joint_minimum": described(joint),
        "ridge_ends": [described(end) for end in ridge(optimum, space, 2)],
    }
