"""The two optimal detectors whose thresholds and P_D are known exactly.

Each is the Neyman-Pearson detector at one P_FA, as functions of the linear SNR that it is built for: the threshold
ln η_cv on the log likelihood ratio, the log of that ratio's density there under H0, and P_D.
`gain` turns the scenario's SNR into the one that the detector's statistic sees.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from npopt.core.arrays import Array


@dataclass(frozen=True)
class EnergyDetector:
    """Equations 23 to 26: a Gaussian signal in `dof` real dimensions."""

    dof: int
    pfa: float
    gain: float = 1.0

    @cached_property
    def eta_s(self) -> float:
        return float(special.chdtri(self.dof, self.pfa))

    def log_threshold(self, snr: Array) -> Array:
        snr = snr * self.gain
        return np.asarray(self.eta_s * snr / (2 * (1 + snr)) - self.dof / 2 * np.log1p(snr))

    def log_density_at_threshold(self, snr: Array) -> Array:
        half_dof, half_eta = self.dof / 2, self.eta_s / 2
        log_gamma_density = (half_dof - 1) * math.log(half_eta) - half_eta - math.lgamma(half_dof)
        return np.asarray(log_gamma_density + np.log1p(1 / (snr * self.gain)))

    def pd(self, snr: Array) -> Array:
        return np.asarray(special.chdtrc(self.dof, self.eta_s / (1 + snr * self.gain)))


@dataclass(frozen=True)
class CoherentDetector:
    """A known signal in Gaussian noise: ln Λ = d·x − d²/2, where x is standard normal and d² = gain × snr."""

    pfa: float
    gain: float

    @cached_property
    def deviate(self) -> float:
        return -float(special.ndtri(self.pfa))

    def log_threshold(self, snr: Array) -> Array:
        return np.asarray(np.sqrt(self.gain * snr) * self.deviate - self.gain * snr / 2)

    def log_density_at_threshold(self, snr: Array) -> Array:
        return np.asarray(-(self.deviate**2 + np.log(2 * np.pi * self.gain * snr)) / 2)

    def pd(self, snr: Array) -> Array:
        return np.asarray(special.ndtr(np.sqrt(self.gain * snr) - self.deviate))


ClosedForm = EnergyDetector | CoherentDetector
