"""A white Gaussian signal in white Gaussian noise: section 5 of the paper."""

import math

import numpy as np
from scipy import special

from npopt.arrays import Array
from npopt.scenarios.base import AdditiveScenario, energy


def log_normal_density(z: Array, variance: float) -> Array:
    return -0.5 * (energy(z) / variance + z.shape[1] * math.log(2 * math.pi * variance))


class EnergyDetector:
    """Equations 23 to 26, for `dof` real samples."""

    def __init__(self, dof: int, pfa: float) -> None:
        self.dof = dof
        self.eta_s = float(special.chdtri(dof, pfa))

    def log_threshold(self, snr: Array) -> Array:
        return np.asarray(self.eta_s * snr / (2 * (1 + snr)) - self.dof / 2 * np.log1p(snr))

    def log_density_at_threshold(self, snr: Array) -> Array:
        half_dof, half_eta = self.dof / 2, self.eta_s / 2
        log_gamma_density = (half_dof - 1) * math.log(half_eta) - half_eta - math.lgamma(half_dof)
        return np.asarray(log_gamma_density + np.log1p(1 / snr))

    def pd(self, snr: Array) -> Array:
        return np.asarray(special.chdtrc(self.dof, self.eta_s / (1 + snr)))


class Gaussian(AdditiveScenario):
    def __init__(self, n: int, complex: bool = False) -> None:
        self.features = self.latent_features = 2 * n if complex else n
        self.variance = 0.5 if complex else 1.0

    def noise_from(self, normals: Array) -> Array:
        return normals if self.variance == 1 else normals * math.sqrt(self.variance)

    def signal(self, rows: int, rng: np.random.Generator) -> Array:
        return self.sample(rows, 0.0, rng)

    def sample(self, rows: int, snr: float, rng: np.random.Generator) -> Array:
        # Signal plus noise is one Gaussian, so one draw does for both.
        return super().sample(rows, 0.0, rng) * math.sqrt(1 + snr)

    def log_density(self, z: Array, snr: float) -> Array:
        return log_normal_density(z, self.variance * (1 + snr))

    def closed_form(self, pfa: float) -> EnergyDetector:
        return EnergyDetector(self.features, pfa)
