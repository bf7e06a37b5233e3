"""The density of a row's direction, which is all that a scale-invariant test can see.

For d features it is ∫p(cz) c^(d−1) dc. The ratio of two of them is the best scale-invariant test.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from npopt.core.arrays import Array
from npopt.core.seeds import generator
from npopt.front_ends import total
from npopt.scenarios.base import Scenario

Ray = Callable[[Array, Array], Array]
"""Takes row numbers and a factor for each. Returns the log density of each range cell so scaled: [rows, cells]."""

# In deviations of the peak. The trapezoid rule then errs by exp(−2π² / STEP²) = 1e-5, as do the terms left out.
STEP, NEGLIGIBLE = 1.3, 11.5
MOST_NEWTON_STEPS, MOST_NODES = 12, 60


@lru_cache(maxsize=256)
def is_gaussian(cell: Scenario, snr: float) -> bool:
    """Whether the log density is quadratic along every ray, in which case three values of it give all the others."""
    z = np.concatenate([cell.sample(8, each, generator(0, "rays")) for each in (0.0, 10.0)]).astype(float)
    with np.errstate(all="ignore"):
        at = [cell.log_density(z * factor, snr) for factor in (0.0, 1.0, 2.0, 7.0)]
        return bool(np.isfinite(at).all() and np.allclose(at[3], 15 * at[0] - 35 * at[1] + 21 * at[2], 1e-7, 1e-7))


def _densities(cell: Scenario, cells: Array, snr: float) -> Array:
    return cell.log_density(cells.reshape(-1, cell.features), snr).reshape(cells.shape[:2])


def _coefficients(cell: Scenario, cells: Array, snr: float) -> tuple[float, Array, Array]:
    """The log density of each Gaussian cell, as a polynomial in the factor that scales it."""
    at_zero = float(_densities(cell, 0 * cells[:1, :1], snr)[0, 0])
    at_one, at_two = _densities(cell, cells, snr), _densities(cell, 2 * cells, snr)
    squared = (at_two + at_zero) / 2 - at_one
    return at_zero, at_one - at_zero - squared, squared


def _polynomial(constant: float, linear: Array, squared: Array) -> Ray:
    def ray(rows: Array, factors: Array) -> Array:
        own = factors[:, None].astype(linear.dtype, copy=False)
        return np.asarray(constant + own * (linear.take(rows, axis=0) + own * squared.take(rows, axis=0)))

    return ray


def ray_of(cell: Scenario, cells: Array, snr: float, summed: bool = False) -> Ray:
    """The ray of `cells`, [rows, range cells, features]. With `summed`, it may give each row's total in one column."""
    if not is_gaussian(cell, snr):
        return lambda rows, factors: _densities(cell, cells[rows] * factors[:, None, None], snr)
    constant, *terms = _coefficients(cell, cells, snr)
    if summed:
        constant, terms = constant * cells.shape[1], [each.sum(axis=1, keepdims=True) for each in terms]
    return _polynomial(constant, *terms)


def mixed(quiet: Array, crowded: Array, probability: float) -> Array:
    """The log density of a cell that holds an interferer with this probability, from those without one and with one."""
    first, second = quiet + math.log1p(-probability), crowded + math.log(probability)
    # Several times faster than logaddexp. The floor keeps exp off its slow path, and takes in -inf less -inf.
    with np.errstate(invalid="ignore"):
        return np.asarray(np.maximum(first, second) + np.log1p(np.exp(np.fmax(-np.abs(first - second), -60))))


def crowded_ray(cell: Scenario, cells: Array, probability: float, snr: float) -> Ray:
    """The ray of cells that each hold an interferer of this SNR with this probability. It may give totals alone."""
    if not (is_gaussian(cell, 0.0) and is_gaussian(cell, snr)):
        without, within = ray_of(cell, cells, 0.0), ray_of(cell, cells, snr)
        return lambda rows, factors: mixed(without(rows, factors), within(rows, factors), probability)
    # A cell's density is that with an interferer, times 1 + the odds against one. Only those odds are needed for each
    # cell, and as they matter only when their log is small, float32 serves, which is several times faster.
    (quiet, *quiet_terms), (loud, *loud_terms) = (_coefficients(cell, cells, each) for each in (0.0, snr))
    loud += math.log(probability)
    gaps = (
        (first - second).clip(-1e30, 1e30).astype(np.float32)
        for first, second in zip(quiet_terms, loud_terms, strict=True)
    )
    log_odds = _polynomial(quiet + math.log1p(-probability) - loud, *gaps)
    all_loud = _polynomial(loud * cells.shape[1], *(each.sum(axis=1, keepdims=True) for each in loud_terms))

    def ray(rows: Array, factors: Array) -> Array:
        odds = log_odds(rows, factors)
        gains = np.maximum(odds, 0) + np.log(1 + np.exp(np.maximum(-np.abs(odds), -30)))
        return np.asarray(all_loud(rows, factors) + total(gains))

    return ray


def log_direction_density(log_density: Callable[[Array, Array], Array], rows: int, features: int) -> Array:
    """The log density of each row's direction, by an integral over t = ln c.

    `log_density` is like a ray, but gives one total a row. The rows' scale must be about right.
    Newton's method finds each row's peak, and the trapezoid rule goes out from there until its terms are negligible.
    """

    def term(some: Array, t: Array) -> Array:
        return np.asarray(np.maximum(log_density(some, np.exp(t)), -1e300) + features * t)

    # In Gaussian noise the peak has this curvature.
    usual, everyone = 2.0 * features, np.arange(rows)
    centres, curvatures, active = np.zeros(rows), np.full(rows, usual), everyone
    for _ in range(MOST_NEWTON_STEPS):
        gap = curvatures[active] ** -0.5
        left, middle, right = (term(active, centres[active] + side * gap) for side in (-1, 0, 1))
        curvature = np.clip((2 * middle - left - right) / gap**2, usual / 4, 1e12)
        # Outside the noise's support there is no slope, and smaller is the way in.
        step = np.where(middle > -1e299, np.clip((right - left) / (2 * gap * curvature), -1, 1), -1.0)
        centres[active], curvatures[active] = centres[active] + step, np.maximum(curvature, usual)
        if not len(active := active[step**2 * curvature > 1]):
            break
    steps, top = STEP * curvatures**-0.5, term(everyone, centres)
    sums = np.ones(rows)
    for side in (-1, 1):
        active = everyone
        for node in range(1, MOST_NODES):
            terms = term(active, centres[active] + side * node * steps[active])
            higher = np.maximum(terms, top[active])
            sums[active] = sums[active] * np.exp(top[active] - higher) + np.exp(terms - higher)
            top[active] = higher
            if not len(active := active[terms > higher - NEGLIGIBLE]):
                break
    return np.asarray(top + np.log(sums * steps))


def log_density_over_two_peaks(
    log_density: Callable[[Array, Array], Array], rows: int, features: int, gap: float
) -> Array:
    """`log_direction_density` where a second peak may lie at t = `gap`. A sigmoid one step wide divides the line."""

    def side(start: float, sign: int) -> Array:
        def own(some: Array, factors: Array) -> Array:
            past_middle = (np.log(factors) + start - gap / 2) * (2 * features) ** 0.5 / STEP
            return np.asarray(log_density(some, factors * np.exp(start)) - np.logaddexp(0, sign * past_middle))

        return log_direction_density(own, rows, features) + features * start

    return np.asarray(np.logaddexp(side(0.0, 1), side(gap, -1)))
