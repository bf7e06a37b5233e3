"""Swerling targets 0, 1, 3 and 4: n complex pulses whose phases are independent, in Gaussian noise.

Case 2 is a complex Gaussian signal, which `Gaussian` covers.
"""

import math

import numpy as np
from scipy import special

from npopt.core.arrays import Array, chunks
from npopt.scenarios.base import AdditiveScenario
from npopt.scenarios.gaussian import log_normal_density
from npopt.scenarios.lookup import Lookup


def _bessel_ratio(share: Array) -> Array:
    x = 4 * share[1:-1] / (1 - share[1:-1])
    return np.concatenate([[1.0], (np.log(special.i0e(x)) + x) / (x * share[1:-1]), [1.0]])


_BESSEL_RATIO = Lookup(_bessel_ratio, 0.0, 1.0)


def log_bessel(x: Array) -> Array:
    """ln I0(x). The table holds its ratio to x²/(x + 4), which is 1 at both ends, so errors are relative."""
    share = x / (x + 4)
    return np.asarray(x * share * _BESSEL_RATIO(share))


class Swerling(AdditiveScenario):
    is_complex = True
    classical_name = "square-law detector"

    def __init__(self, n: int, case: int) -> None:
        self.n, self.case = n, case
        self.features = self.latent_features = 2 * n
        # The target's power is gamma-distributed with this shape.
        self._shape = 1 if case == 1 else 2
        self._nodes, self._weights = special.roots_sh_legendre(14 + round(3 * math.sqrt(n)))

    def noise_from(self, latent: Array) -> Array:
        return latent * math.sqrt(0.5)

    def signal(self, rows: int, rng: np.random.Generator) -> Array:
        phase = 2 * np.pi * rng.random((rows, 1, self.n), dtype=np.float32)
        pulses = np.concatenate([np.cos(phase), np.sin(phase)], axis=1)
        if self.case:
            size = (rows, 1, self.n if self.case == 4 else 1)
            pulses *= np.sqrt(rng.standard_gamma(self._shape, size, dtype=np.float32) / self._shape)
        return pulses.reshape(rows, self.features)

    def log_density(self, z: Array, snr: float) -> Array:
        return log_normal_density(z, 0.5) + (self.log_likelihood_ratio(z, snr) if snr else 0.0)

    def log_likelihood_ratio(self, z: Array, snr: float) -> Array:
        power = z[:, : self.n] ** 2 + z[:, self.n :] ** 2
        if self.case == 0:
            return np.asarray(log_bessel(2 * np.sqrt(snr * power)).sum(axis=1) - self.n * snr)
        if self.case == 4:
            weighted = power * (snr / (2 + snr))
            return np.asarray((weighted + np.log1p(weighted)).sum(axis=1) - 2 * self.n * math.log1p(snr / 2))
        pieces = chunks(len(z), 8 * self.n * len(self._nodes))
        return np.concatenate([self._over_amplitude(np.sqrt(power[piece]), snr) for piece in pieces])

    def _over_amplitude(self, envelope: Array, snr: float) -> Array:
        """Case 0's ratio, integrated over the one amplitude A that all the pulses share.

        The integrand is A^(2·shape − 1) exp(−c A² + Σ ln I0(2 A r)). Since the slope of ln I0(x) lies
        between 1 − 1/x and 1, its peak lies a little below Σr / c, and its width is about 1/√c.
        """
        shape = self._shape
        curvature = self.n + shape / snr
        peak, width = envelope.sum(axis=1, keepdims=True) / curvature, 4.5 / math.sqrt(curvature)
        low = np.maximum(peak - self.n / (curvature * np.maximum(peak, 1e-300)) - width, 0)
        length = peak + width - low
        amplitude = low + length * self._nodes
        terms = log_bessel(2 * amplitude[:, :, None] * envelope[:, None, :]).sum(axis=2)
        terms += (2 * shape - 1) * np.log(amplitude) - curvature * amplitude**2
        top = terms.max(axis=1, keepdims=True)
        integral = (length * np.exp(terms - top)) @ self._weights
        return np.asarray(top[:, 0] + np.log(2 * integral) + shape * math.log(shape / snr))
