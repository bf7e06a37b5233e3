"""The mean power of a recording's rows, with an interval that allows for their dependence."""

import math

import numpy as np

from npopt.core.arrays import Array
from npopt.core.errors import InputError
from npopt.core.intervals import Z95, Estimate
from npopt.detector.model import Facts
from npopt.detector.timeline import Timeline, jackknife_error
from npopt.recordings import RowReader


def row_powers(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows, dtype=np.float64) / rows.shape[1])


class PowerMeter:
    """It takes rows whose offset is removed."""

    def __init__(self, name: str, facts: Facts) -> None:
        self._name, self._least_spread = name, facts.power_deviation
        self._timeline = Timeline(2)
        self.rows = 0

    def add(self, numbers: Array, rows: Array) -> None:
        powers = row_powers(rows)
        self.rows += len(rows)
        self._timeline.add(numbers, np.ones(len(rows)), powers)

    def feature_power(self, deviations: float = Z95) -> Estimate:
        """A few parts can understate their own spread, so that of the scenario's rows is the least that is assumed."""
        counts, sums = self._timeline.parts()
        mean = float(sums.sum() / self.rows)
        if not math.isfinite(mean):
            raise InputError(f"The power of {self._name} overflows. Check the type of its samples.")
        if mean == 0:
            raise InputError(f"{self._name} is constant: it holds nothing but zeros about its offset.")
        error = self._least_spread / math.sqrt(self.rows)
        if len(counts) > 1:
            error = max(error, jackknife_error((sums.sum() - sums) / (self.rows - counts) / mean))
        factor = math.exp(min(deviations * error, 100))
        return Estimate(mean, mean / factor, mean * factor)


def measure_noise(reader: RowReader, facts: Facts, offset: Array) -> PowerMeter:
    meter = PowerMeter(reader.recording.name, facts)
    for rows in reader.rows("Measuring the noise"):
        meter.add(rows.numbers, rows.values - offset.astype(rows.values.dtype))
    return meter
