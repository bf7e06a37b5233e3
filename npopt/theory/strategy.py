"""The paper's strategy: the training parameters that minimise the analytic objective."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from npopt.core.arrays import Array
from npopt.settings.fields import SNR_RANGE_DB
from npopt.settings.space import Point, Space
from npopt.theory.objective import log10_sensitivity
from npopt.theory.optimum import Optimum

GRID_POINTS = 5001
RIDGE_RATIO = 1.1

Pair = tuple[float, float]


def best_p_h1(optimum: Optimum, tsnr_db: ArrayLike, bounds: Pair = (0.0, 1.0)) -> Array:
    """1 / (1 + η_cv), or the nearest prior within the bounds."""
    return np.asarray(np.clip(special.expit(-optimum.log_eta_cv(tsnr_db)), *bounds))


def _profile(optimum: Optimum, tsnr_db: ArrayLike, p_h1: Pair) -> Array:
    """The objective at each TSNR's best prior and a span of 1; infinite where undefined."""
    values = log10_sensitivity(optimum, tsnr_db, best_p_h1(optimum, tsnr_db, p_h1), 1.0)
    return np.where(np.isnan(values), np.inf, values)


def tsnr_minima_db(optimum: Optimum, p_h1: Pair, tsnr_db: Pair = SNR_RANGE_DB) -> list[float]:
    """Every local minimum over TSNR, the global one first. A bound counts only when it is the global one."""
    grid = np.unique(np.linspace(*tsnr_db, GRID_POINTS))
    values = np.pad(_profile(optimum, grid, p_h1), 1, constant_values=np.inf)
    minima = []
    for index in np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:])):
        # Beside a bound or an undefined stretch, the bracket ends at the grid point itself.
        low, high = index - np.isfinite(values[index]), index + np.isfinite(values[index + 2])
        refined = optimize.minimize_scalar(
            lambda x: float(_profile(optimum, x, p_h1)),
            bounds=(grid[low], grid[high]),
            method="bounded",
            options={"xatol": 1e-9},
        )
        minima.append(min((values[index + 1], float(grid[index])), (refined.fun, float(refined.x))))
    ranked = [location for _, location in sorted(minima)]
    return ranked[:1] + [location for location in ranked[1:] if location not in tsnr_db]


def theory_pick(optimum: Optimum, space: Space) -> Point | None:
    """The joint minimum inside the space, unless the objective is undefined all over it."""
    minima = tsnr_minima_db(optimum, space.p_h1, space.tsnr_db)
    return _best_at(optimum, space, minima[0]) if minima else None


def textbook_point(optimum: Optimum, space: Space) -> Point:
    """The best TSNR at P(H1) = 0.5 and targets (0, 1), each moved into the space if it lies outside."""
    p_h1 = space.nearest("p_h1", 0.5)
    minima = tsnr_minima_db(optimum, (p_h1, p_h1), space.tsnr_db)
    return Point(
        tsnr_db=minima[0] if minima else space.tsnr_db[1],
        p_h1=p_h1,
        t_h0=space.nearest("t_h0", 0.0),
        t_h1=space.nearest("t_h1", 1.0),
    )


def ridge(optimum: Optimum, space: Space, count: int) -> list[Point]:
    """Points spread over the TSNRs whose best prior brings the objective within 10% of its minimum."""
    pick = theory_pick(optimum, space)
    if pick is None:
        return []
    grid = np.union1d(np.linspace(*space.tsnr_db, GRID_POINTS), [pick.tsnr_db])
    values = _profile(optimum, grid, space.p_h1)
    flat = grid[values <= values.min() + math.log10(RIDGE_RATIO)]
    spread = np.unique(np.quantile(flat, np.linspace(0, 1, count), method="nearest"))
    return [_best_at(optimum, space, float(tsnr_db)) for tsnr_db in spread]


def _best_at(optimum: Optimum, space: Space, tsnr_db: float) -> Point:
    p_h1 = float(best_p_h1(optimum, tsnr_db, space.p_h1))
    return Point(tsnr_db=tsnr_db, p_h1=p_h1, t_h0=space.t_h0[0], t_h1=space.t_h1[1])
