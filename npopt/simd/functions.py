"""Functions of a vector, to about float32's rounding. A NaN stays one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from npopt.core.arrays import Array
from npopt.simd.compiling import inlined
from npopt.simd.vectors import Vector, if_below, low_bits_as_exponent, polynomial

LOG2_E = math.log2(math.e)
# 2^-60 is nothing beside Adam's epsilon, and its square is still no denormal, which would be slow.
LARGEST_POWER = 60.0
# Adding 1.5 × 2^23 rounds a float32 to a whole number, left in its low bits. 127 is the bias of its exponent.
_ROUNDER = 1.5 * 2**23 + 127


def fitted(function: Callable[[Array], Array], low: float, high: float, degree: int) -> Callable[..., Any]:
    """A polynomial in its place. Each degree in use is the least that is within about 2e-7."""
    series = Chebyshev.interpolate(function, degree, (low, high)).convert(kind=Polynomial)
    return polynomial(series.coef.astype(float).tolist())


_exp2_near_zero = fitted(np.exp2, -0.5, 0.5, 5)


@inlined
def exp2(power: Vector) -> Vector:
    power = if_below(power, -LARGEST_POWER, -LARGEST_POWER, power)
    power = if_below(LARGEST_POWER, power, LARGEST_POWER, power)
    rounded = power + _ROUNDER
    return _exp2_near_zero(power - (rounded - _ROUNDER)) * low_bits_as_exponent(rounded)
