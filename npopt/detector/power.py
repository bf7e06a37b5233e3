"""The mean power of a recording, with an interval."""

import math

import numpy as np

from npopt.arrays import Array
from npopt.detector.recording import Recording
from npopt.errors import InputError
from npopt.intervals import Z95, Estimate


class PowerMeter:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.rows = recording, 0
        self._sum = self._sum_of_squares = self.peak = 0.0

    def add(self, block: Array) -> None:
        powers = np.einsum("ij,ij->i", block, block, dtype=np.float64) / block.shape[1]
        self.rows += len(block)
        self.peak = max(self.peak, float(powers.max()))
        self._sum += float(powers.sum())
        self._sum_of_squares += float(powers @ powers)

    def feature_power(self, deviations: float = Z95) -> Estimate:
        """A few rows can understate their own spread, so the scenario's is the least that is assumed."""
        if self._sum == 0:
            raise InputError(f"{self.recording.path} holds nothing but zeros.")
        mean = self._sum / self.rows
        spread = math.sqrt(max(self._sum_of_squares / self.rows / mean**2 - 1, self.recording.facts.power_deviation**2))
        factor = math.exp(min(deviations * spread / math.sqrt(self.rows), 100))
        return Estimate(mean, mean / factor, mean * factor)


def measure_noise(recording: Recording) -> PowerMeter:
    meter = PowerMeter(recording)
    for block in recording.blocks("Measuring the noise"):
        meter.add(block)
    return meter
