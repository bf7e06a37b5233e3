"""Swerling targets 0, 1, 3 and 4: n complex pulses whose phases are independent, in Gaussian noise.

Case 2 is a complex Gaussian signal, which `Gaussian` covers.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev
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


# Σ ln I0(2 A r) is smooth in the amplitude A and in each envelope r, so with many pulses it is interpolated in both,
# from this many points each. That is within about 1e-4 while a row's envelopes span no more than 8.5 deviations of
# the noise, as all but one row in thousands do. The rest are summed in full, as are few pulses.
_POINTS, _WIDEST_SPAN, _FEW_PULSES = 16, 6.0, 24
_GRID = chebyshev.chebpts1(_POINTS)
_POWERS_TO_WEIGHTS = np.linalg.inv(np.vander(_GRID, increasing=True))


def _bessel_sums(amplitudes: Array, envelopes: Array, weights: Array | None = None) -> Array:
    """Σ ln I0(2 A r) for each of a row's amplitudes."""
    sums = np.empty_like(amplitudes)
    for piece in chunks(len(sums), 8 * amplitudes.shape[1] * envelopes.shape[1]):
        terms = log_bessel(2 * amplitudes[piece, :, None] * envelopes[piece, None, :])
        sums[piece] = terms.sum(axis=2) if weights is None else (terms @ weights[piece, :, None])[..., 0]
    return sums


def _condensed(envelopes: Array, least: Array, span: Array) -> tuple[Array, Array]:
    """A few envelopes for each row, and weights with which they give its own sum of any polynomial of lower degree."""
    centred = (envelopes - least) * (2 / np.maximum(span, 1e-300)) - 1
    sums, power, spare = np.empty((len(envelopes), _POINTS)), np.ones_like(centred), np.empty_like(centred)
    for degree in range(0, _POINTS, 2):
        sums[:, degree] = np.vecdot(power, power)
        power, spare = np.multiply(power, centred, out=spare), power
        sums[:, degree + 1] = np.vecdot(spare, power)
    return least + span * (_GRID + 1) / 2, sums @ _POWERS_TO_WEIGHTS


class Swerling(AdditiveScenario):
    is_complex = True
    classical_name = "square-law detector"

    def __init__(self, n: int, case: int) -> None:
        self.n, self.case = n, case
        self.features = self.latent_features = 2 * n
        # The target's power is gamma-distributed with this shape.
        self._shape = 1 if case == 1 else 2
        self._nodes, self._weights = special.roots_sh_legendre(14 + round(3 * math.sqrt(n)))
        self._grid_to_nodes = (np.vander(2 * self._nodes - 1, _POINTS, increasing=True) @ _POWERS_TO_WEIGHTS).T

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
        pieces = chunks(len(z), 8 * (self.n + len(self._nodes)))
        return np.concatenate([self._over_amplitude(np.sqrt(power[piece], dtype=float), snr) for piece in pieces])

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
        if self.n <= _FEW_PULSES:
            terms = _bessel_sums(amplitude, envelope)
        else:
            least = envelope.min(axis=1, keepdims=True)
            span = envelope.max(axis=1, keepdims=True) - least
            terms = (
                _bessel_sums(low + length * (_GRID + 1) / 2, *_condensed(envelope, least, span)) @ self._grid_to_nodes
            )
            wide = span[:, 0] > _WIDEST_SPAN
            terms[wide] = _bessel_sums(amplitude[wide], envelope[wide])
        terms += (2 * shape - 1) * np.log(amplitude) - curvature * amplitude**2
        top = terms.max(axis=1, keepdims=True)
        integral = (length * np.exp(terms - top)) @ self._weights
        return np.asarray(top[:, 0] + np.log(2 * integral) + shape * math.log(shape / snr))
