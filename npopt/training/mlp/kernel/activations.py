"""Each activation with its slope, to about float32's rounding. A NaN stays one, so that divergence shows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from npopt.core.arrays import Array
from npopt.training.mlp.kernel.compiling import compiled, inlined
from npopt.training.mlp.kernel.processor import LANES
from npopt.training.mlp.kernel.vectors import (
    Pointer,
    Vector,
    if_below,
    load,
    low_bits_as_exponent,
    magnitude,
    polynomial,
    store,
)

CODES = {name: code for code, name in enumerate(("sigmoid", "tanh", "relu", "softplus", "gelu", "square"))}
_SIGMOID, _TANH, _RELU, _SOFTPLUS, _GELU, _SQUARE = CODES.values()

_LOG2_E, _PEAK_DENSITY = math.log2(math.e), (2 * math.pi) ** -0.5
# 2^-60 is nothing beside Adam's epsilon, and its square is still no denormal, which would be slow.
_LARGEST_POWER = 60.0
# Adding 1.5 × 2^23 rounds a float32 to a whole number, left in its low bits. 127 is the bias of its exponent.
_ROUNDER = 1.5 * 2**23 + 127
# Where the normal density has fallen by the largest power.
_FARTHEST_DEVIATIONS = math.sqrt(2 * _LARGEST_POWER / _LOG2_E)
# The normal tail over the density is nearly a line in 1 / (1 + this × z).
_TAIL_BEND = 0.3


def _fitted(function: Callable[[Array], Array], low: float, high: float, degree: int) -> Callable[..., Any]:
    """Each degree below is the least that is within about 2e-7."""
    series = Chebyshev.interpolate(function, degree, (low, high)).convert(kind=Polynomial)
    return polynomial(series.coef.astype(float).tolist())


_exp2_near_zero = _fitted(np.exp2, -0.5, 0.5, 5)
_log1p_over_x = _fitted(lambda x: np.log1p(x) / x, 0, 1, 7)
_tail_over_bell = _fitted(
    lambda t: special.erfcx((1 / t - 1) / _TAIL_BEND / math.sqrt(2)) / 2,
    1 / (1 + _TAIL_BEND * _FARTHEST_DEVIATIONS),
    1,
    6,
)


@inlined
def _exp2(power: Vector) -> Vector:
    power = if_below(power, -_LARGEST_POWER, -_LARGEST_POWER, power)
    power = if_below(_LARGEST_POWER, power, _LARGEST_POWER, power)
    rounded = power + _ROUNDER
    return _exp2_near_zero(power - (rounded - _ROUNDER)) * low_bits_as_exponent(rounded)


@inlined
def sigmoid(z: Vector) -> tuple[Vector, Vector]:
    value = 1.0 / (1.0 + _exp2(z * -_LOG2_E))
    return value, value - value * value


@inlined
def _tanh(z: Vector) -> tuple[Vector, Vector]:
    value = 2.0 / (1.0 + _exp2(z * (-2 * _LOG2_E))) - 1.0
    return value, 1.0 - value * value


@inlined
def softplus(z: Vector) -> tuple[Vector, Vector]:
    small = _exp2(magnitude(z) * -_LOG2_E)
    return if_below(z, 0.0, 0.0, z) + small * _log1p_over_x(small), if_below(z, 0.0, small, 1.0) / (1.0 + small)


@inlined
def _gelu(z: Vector) -> tuple[Vector, Vector]:
    distance = if_below(_FARTHEST_DEVIATIONS, magnitude(z), _FARTHEST_DEVIATIONS, magnitude(z))
    bell = _exp2(distance * distance * (-_LOG2_E / 2))
    tail = bell * _tail_over_bell(1.0 / (1.0 + _TAIL_BEND * distance))
    left_slope = tail - distance * bell * _PEAK_DENSITY
    return if_below(z, 0.0, 0.0, z) - distance * tail, if_below(z, 0.0, left_slope, 1.0 - left_slope)


@compiled
def activate(code: int, values: Pointer, slopes: Pointer, count: int) -> None:
    """Replace each value by its activation, and note the slope there."""
    for vector in range(count // LANES):
        z = load(values, vector * LANES)
        if code == _SIGMOID:
            value, slope = sigmoid(z)
        elif code == _TANH:
            value, slope = _tanh(z)
        elif code == _RELU:
            value, slope = if_below(z, 0.0, 0.0, z), if_below(0.0, z, 1.0, 0.0)
        elif code == _SOFTPLUS:
            value, slope = softplus(z)
        elif code == _GELU:
            value, slope = _gelu(z)
        else:
            value, slope = z * z, z + z
        store(slopes, vector * LANES, slope)
        store(values, vector * LANES, value)
