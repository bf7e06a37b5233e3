"""The optimal detectors whose thresholds and P_D are known exactly.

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


@dataclass(frozen=True)
class RatioDetector:
    """The F test: a Gaussian signal in `tested` real dimensions, with `others` that show the unknown noise power.

    This is cell averaging, and also the normalised matched filter for a fluctuating target. With B the tested share of
    the energy, which is beta under H0, ln Λ = −(tested/2) ln(1 + s) − (all/2) ln(1 − B·s/(1 + s)).
    """

    tested: int
    others: int
    pfa: float
    gain: float = 1.0

    @cached_property
    def _rest(self) -> float:
        """1 − B at the threshold."""
        return float(special.betaincinv(self.others / 2, self.tested / 2, self.pfa))

    def log_threshold(self, snr: Array) -> Array:
        snr = snr * self.gain
        return np.asarray(
            self.others / 2 * np.log1p(snr) - (self.tested + self.others) / 2 * np.log1p(snr * self._rest)
        )

    def log_density_at_threshold(self, snr: Array) -> Array:
        a, b, snr = self.tested / 2, self.others / 2, snr * self.gain
        log_beta_density = (a - 1) * math.log1p(-self._rest) + (b - 1) * math.log(self._rest) - special.betaln(a, b)
        return np.asarray(log_beta_density - np.log((a + b) * snr / (1 + snr * self._rest)))

    def pd(self, snr: Array) -> Array:
        gain = 1 + snr * self.gain
        rest = gain * self._rest / (1 + (gain - 1) * self._rest)
        return np.asarray(special.betainc(self.others / 2, self.tested / 2, rest))


@dataclass(frozen=True)
class StudentDetector:
    """The t test: a known signal in Gaussian noise of unknown power, in this many real `dimensions`.

    With r the cosine between row and signal, d² = gain × snr and x a chi variable, Λ = exp(−d²/2) E[exp(d·r·x)].
    """

    dimensions: int
    pfa: float
    gain: float

    @cached_property
    def _t(self) -> float:
        return -float(special.stdtrit(self.dimensions - 1, self.pfa))

    @cached_property
    def _sine(self) -> float:
        return math.sqrt((self.dimensions - 1) / (self.dimensions - 1 + self._t**2))

    def _tilted_chi(self, snr: Array) -> tuple[Array, Array]:
        """ln Λ at the threshold and its slope in r, by the trapezoid rule in ln x around the peak."""
        count, d = self.dimensions, np.sqrt(self.gain * np.asarray(snr))[..., None]
        pull = d * self._t * self._sine / math.sqrt(count - 1)
        peak = (pull + np.sqrt(pull**2 + 4 * count)) / 2
        # A third of a deviation. The left tail is the longer, and at two dimensions it needs 30 of them.
        step = (peak**2 + count) ** -0.5 / 3
        x = peak * np.exp(step * np.arange(-90, 28))
        terms = count * np.log(x) - x**2 / 2 + pull * x + np.log(step)
        normaliser = (count / 2 - 1) * math.log(2) + math.lgamma(count / 2)
        log_ratio = special.logsumexp(terms, axis=-1) - normaliser - d[..., 0] ** 2 / 2
        return log_ratio, d[..., 0] * np.sum(special.softmax(terms, axis=-1) * x, axis=-1)

    def log_threshold(self, snr: Array) -> Array:
        return np.asarray(self._tilted_chi(snr)[0])

    def log_density_at_threshold(self, snr: Array) -> Array:
        log_density = (self.dimensions - 3) * math.log(self._sine) - special.betaln(0.5, (self.dimensions - 1) / 2)
        return np.asarray(log_density - np.log(self._tilted_chi(snr)[1]))

    def pd(self, snr: Array) -> Array:
        d, freedom = np.sqrt(self.gain * snr), self.dimensions - 1
        # SciPy gives NaN far out in the tails, where the numerator's own noise no longer matters.
        limit = special.chdtr(freedom, freedom * (d / self._t) ** 2)
        exact = special.nctdtr(freedom, -d, -self._t)
        return np.asarray(np.where(np.isnan(exact), limit, exact))


ClosedForm = EnergyDetector | CoherentDetector | RatioDetector | StudentDetector
