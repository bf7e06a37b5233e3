"""A Swerling 1 target with a Doppler shift, in correlated Gaussian or K-distributed clutter plus noise.

Given the texture τ, the interference is Gaussian with covariance τ·C + σ²·I. The eigenvectors of C
diagonalise that for every τ, so all the work is done in their basis.
"""

import math

import numpy as np
from scipy import special

from npopt.core.arrays import Array, chunks
from npopt.core.seeds import normals
from npopt.scenarios.base import AdditiveScenario, linear
from npopt.scenarios.closed_forms import EnergyDetector
from npopt.scenarios.lookup import Lookup
from npopt.scenarios.statistics import Statistic, doppler_steering
from npopt.settings.scenario import ClutterSettings


def _log_sum_exp(terms: Array) -> Array:
    """Over the last axis. The floor keeps exp off its slow path for results that underflow."""
    top = terms.max(axis=-1, keepdims=True)
    return np.asarray(top[..., 0] + np.log(np.exp(np.maximum(terms - top, -60)).sum(axis=-1)))


def _texture_rule(shape: float, n: int, negligible: float) -> tuple[Array, Array]:
    """Nodes and log weights for a gamma texture of mean 1: the trapezoid rule in ln τ.

    Below `negligible` the clutter is lost in the noise, so all that probability goes to one node at 0.
    """
    step = 0.9 / math.sqrt(n + shape + 3)
    highest = float(special.gammainccinv(shape + n, 1e-18)) / shape
    lowest = max(negligible, float(special.gammaincinv(shape, 1e-18)) / shape)
    nodes = np.exp(np.arange(math.log(highest), min(math.log(lowest), -1), -step))
    log_weights = shape * np.log(shape * nodes) - shape * nodes - math.lgamma(shape) + math.log(step)
    remainder = max(1 - float(np.exp(log_weights).sum()), 1e-300)
    return np.append(nodes, 0.0), np.append(log_weights, math.log(remainder))


class Clutter(AdditiveScenario):
    is_complex = True
    classical_name = "whitened filter bank"

    def __init__(self, settings: ClutterSettings) -> None:
        n = self.n = settings.n
        self.features = self.latent_features = 2 * n
        self._noise_power = 1 / (1 + float(linear(settings.cnr_db)))
        pulses = np.arange(n)
        eigenvalues, self._basis = np.linalg.eigh(settings.correlation ** np.abs(pulses[:, None] - pulses))
        self._clutter_powers = (1 - self._noise_power) * eigenvalues

        self._steering = doppler_steering(n, settings.doppler)
        whitener = self._basis / np.sqrt(self._clutter_powers + self._noise_power) @ self._basis.T
        self.statistic = Statistic.bank(whitener.astype(complex), self._steering)
        self._rotated_steering = self._steering @ self._basis

        self._log_texture: Lookup | None = None
        textures, log_weights = np.ones(1), np.zeros(1)
        if settings.clutter == "k":
            shape = settings.shape
            self.latent_features += 1
            self._log_texture = Lookup(
                lambda u: np.log(special.gammainccinv(shape, special.ndtr(-u)) / shape + 1e-30), -7.0, 11.0
            )
            negligible = 0.003 * self._noise_power / self._clutter_powers.sum()
            textures, log_weights = _texture_rule(shape, n, negligible)
        self._precisions = 1 / (textures[:, None] * self._clutter_powers + self._noise_power)
        self._log_constants = log_weights + np.log(self._precisions / np.pi).sum(axis=1)

    def noise_from(self, latent: Array) -> Array:
        texture = np.exp(self._log_texture(latent[:, -1:])) if self._log_texture else np.ones((1, 1))
        deviations = np.sqrt((texture * self._clutter_powers + self._noise_power) / 2)
        rotated = latent[:, : self.features].reshape(-1, 2, self.n) * deviations[:, None]
        return np.asarray(rotated.reshape(-1, self.n) @ self._basis.T, dtype=np.float32).reshape(-1, self.features)

    def signal(self, rows: int, rng: np.random.Generator) -> Array:
        amplitude = normals(rng, rows, 2).view(np.complex64) * math.sqrt(0.5)
        echo = amplitude * self._steering[rng.integers(len(self._steering), size=rows)]
        return np.concatenate([echo.real, echo.imag], axis=1, dtype=np.float32)

    def _rotated(self, z: Array) -> Array:
        return np.asarray(z[:, : self.n] @ self._basis + 1j * (z[:, self.n :] @ self._basis))

    def _filter_bank(self, rotated: Array, precisions: Array) -> tuple[Array, Array]:
        """|vᴴ Σ⁻¹ z|² as [rows, textures, Dopplers], and each filter's gain vᴴ Σ⁻¹ v."""
        steering = self._rotated_steering
        if len(steering) == 1:
            outputs = ((rotated * steering.conj()) @ precisions.T)[:, :, None]
        else:
            whitened = (rotated[:, None] * precisions).reshape(-1, self.n)
            outputs = (whitened @ steering.conj().T).reshape(len(rotated), len(precisions), -1)
        return outputs.real**2 + outputs.imag**2, precisions @ (np.abs(steering) ** 2).T

    def log_density(self, z: Array, snr: float) -> Array:
        width = 2 * len(self._precisions) * (len(self._steering) if snr else 1)
        return np.concatenate([self._log_density(self._rotated(z[piece]), snr) for piece in chunks(len(z), width)])

    def _log_density(self, rotated: Array, snr: float) -> Array:
        terms = self._log_constants - (rotated.real**2 + rotated.imag**2) @ self._precisions.T
        if not snr:
            return _log_sum_exp(terms)
        outputs, gains = self._filter_bank(rotated, self._precisions)
        terms = terms[:, :, None] + outputs * (snr / (1 + snr * gains)) - np.log1p(snr * gains)
        return _log_sum_exp(terms.reshape(len(rotated), -1)) - math.log(len(self._steering))

    def closed_form(self, pfa: float) -> EnergyDetector | None:
        if self._log_texture or len(self._steering) > 1:
            return None
        return EnergyDetector(2, pfa, gain=float(self._precisions[0] @ np.abs(self._rotated_steering[0]) ** 2))

    def classical_score(self, z: Array) -> Array:
        mean_precisions = 1 / (self._clutter_powers[None] + self._noise_power)
        outputs, gains = self._filter_bank(self._rotated(z), mean_precisions)
        return np.asarray((outputs / gains).max(axis=(1, 2)))
