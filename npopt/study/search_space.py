"""The space as Optuna sees it: searched parameters only, with P(H1) on the logit scale."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from scipy import special

from npopt.settings.space import Point, Space

_Scale = tuple[Callable[[float], float], Callable[[float], float]]
_SCALES: dict[str, _Scale] = {"p_h1": (special.logit, special.expit), "learning_rate": (math.log, math.exp)}
_LINEAR: _Scale = (float, float)


def to_unit(space: Space, point: Point) -> dict[str, float]:
    """Where each searched parameter lies in its range, from 0 to 1 on the scale that it is searched on."""
    ranges, choices, unit = space.ranges(), space.choices(), {}
    for name in space.searched():
        value = getattr(point, name)
        if name in choices:
            unit[name] = (choices[name].index(value) + 0.5) / len(choices[name])
        else:
            low, here, high = map(_SCALES.get(name, _LINEAR)[0], (ranges[name][0], value, ranges[name][1]))
            unit[name] = min(max(float((here - low) / (high - low)), 0.0), 1.0)
    return unit


def from_unit(space: Space, unit: Mapping[str, float]) -> Point:
    values: dict[str, Any] = {}
    for name, bounds in space.ranges().items():
        forward, back = _SCALES.get(name, _LINEAR)
        low, high = map(forward, bounds)
        values[name] = space.nearest(name, float(back(low + unit.get(name, 0.0) * (high - low))))
    for name, choices in space.choices().items():
        values[name] = choices[min(int(unit.get(name, 0.0) * len(choices)), len(choices) - 1)]
    return Point(**values)
