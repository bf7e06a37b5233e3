"""Detectors in heavy-tailed noise whose P_D is known exactly, each at an SNR where P_D is steepest in the threshold.

Every case returns a scenario, a scorer, an SNR in dB and the true P_D.
"""

import mpmath
import numpy as np
import torch
from scipy import integrate, linalg, optimize, stats

import npopt


def solve(tail, pfa):
    return np.exp(optimize.brentq(lambda x: np.log(max(tail(np.exp(x)), 1e-300) / pfa), -3, 20, xtol=1e-12))


def student_sum_tail(n, dof):
    """For odd dof the characteristic function is a polynomial times an exponential, which inverts term by term."""
    half = dof // 2
    with mpmath.workdps(60):
        f = mpmath.factorial
        single = [f(2 * half - k) * f(half) * 2**k / (f(2 * half) * f(k) * f(half - k)) for k in range(half + 1)]
        terms = np.polynomial.polynomial.polypow(np.array(single), n)

    @mpmath.workdps(60)
    def tail(x):
        pole = mpmath.mpc(n, -x / mpmath.sqrt(dof - 2))
        rest = sum(c * mpmath.gamma(k) * (pole**-k).imag for k, c in enumerate(terms) if k)
        return float(0.5 - (rest - mpmath.arg(pole)) / mpmath.pi)

    return tail


def impulsive_sum_tail(n, probability, ratio_db):
    ratio, impulses = 10 ** (ratio_db / 10), np.arange(n + 1)
    deviations = np.sqrt((n + impulses * (ratio - 1)) / (1 + probability * (ratio - 1)))
    return lambda x: stats.binom.pmf(impulses, n, probability) @ stats.norm.sf(x / deviations)


def matched_filter(pfa, n, complex=False, coded=False, **noise):
    """A coded waveform has random signs or phases. Each part of a complex sample is real noise of half the power."""
    if noise["noise"] == "student-t":
        tail = student_sum_tail(n, noise["dof"])
    else:
        tail = impulsive_sum_tail(n, noise["impulse_probability"], noise["impulse_ratio_db"])
    rng = np.random.default_rng(0)
    phases = coded * (rng.uniform(0, 2 * np.pi, n) if complex else np.pi * rng.integers(2, size=n))
    parts = np.array([np.cos(phases), np.sin(phases)])[: 1 + complex]
    waveform = parts.T.tolist() if complex else parts[0].tolist()
    scenario = npopt.make_scenario("known-signal", waveform=waveform, complex=complex, **noise)
    weights = torch.tensor(parts.ravel(), dtype=torch.float32)
    amplitude = (solve(tail, pfa) + 0.1) / n / (1 + complex) ** 0.5
    return scenario, lambda z: z @ weights, 20 * np.log10(amplitude), tail(-0.1)


def m_of_n(pfa, m, n, dof):
    """Binary integration: an alarm needs m of the n samples above the threshold."""
    noise = stats.t(dof, scale=(1 - 2 / dof) ** 0.5)

    def tail(x):
        return stats.binom.sf(m - 1, n, noise.sf(x))

    margin = noise.isf((m - 0.3) / (n + 0.4))
    scenario = npopt.make_scenario("known-signal", n=n, noise="student-t", dof=dof)
    return scenario, lambda z: z.topk(m).values[:, -1], 20 * np.log10(solve(tail, pfa) - margin), tail(margin)


class Shifted:
    """A user's scenario: independent samples of a SciPy distribution, which a target shifts."""

    def __init__(self, noise, n):
        self.noise, self.features = noise, n

    def sample(self, rows, snr, rng):
        return self.noise.rvs((rows, self.features), random_state=rng) + snr**0.5

    def log_density(self, z, snr):
        return self.noise.logpdf(z - snr**0.5).sum(axis=1)


def largest_of_users(pfa, n, noise):
    level = noise.isf(-np.expm1(np.log1p(-pfa) / n))
    return Shifted(noise, n), lambda z: z.amax(1), 20 * np.log10(level - noise.ppf(0.5 ** (1 / n))), 0.5


def k_clutter(pfa, n, shape):
    """Given the texture, the power out of any linear filter is exponential. Clutter is not white."""
    scenario = npopt.make_scenario("clutter", n=n, clutter="k", shape=shape, correlation=0.5, doppler=0, cnr_db=20)
    pulses = np.arange(n)
    clutter, noise = 100 / 101 * np.sum(0.5 ** np.abs(pulses[:, None] - pulses)), n / 101
    textures = stats.gamma(shape, scale=1 / shape)

    def tail(x, signal=0.0):
        def given(depth):
            return np.exp(-depth - x / (textures.isf(np.exp(-depth)) * clutter + noise + signal))

        return integrate.quad(given, 0, 60, epsabs=0, points=[1, 5, 10, 20])[0]

    threshold = solve(tail, pfa)
    snr_db = 10 * np.log10(threshold / n**2)
    return scenario, lambda z: z.view(-1, 2, n).sum(2).square().sum(1), snr_db, tail(threshold, threshold)


class Compound:
    """A user's scenario: correlated noise, with a Student texture for each row. A target multiplies its power."""

    def __init__(self, n, dof):
        self.features, self.dof = n, dof
        self.shape = linalg.toeplitz(0.9 ** np.arange(n))

    def sample(self, rows, snr, rng):
        power = (1 + snr) * self.dof / rng.chisquare(self.dof, (rows, 1))
        return rng.standard_normal((rows, self.features)) @ linalg.cholesky(self.shape) * power**0.5

    def log_density(self, z, snr):
        return np.reshape(stats.multivariate_t.logpdf(z, shape=self.shape * (1 + snr), df=self.dof), -1)


def whitened_energy(pfa, n, dof):
    scenario, ratio = Compound(n, dof), stats.f(n, dof)
    whitening = torch.tensor(linalg.inv(linalg.cholesky(scenario.shape)), dtype=torch.float32)
    snr = solve(ratio.sf, pfa) / ratio.median() - 1
    return scenario, lambda z: (z @ whitening).square().sum(1), 10 * np.log10(snr), 0.5


class Jammed:
    """A user's scenario: Gaussian noise in which, with some probability, a whole row is three times as strong."""

    def __init__(self, n, probability):
        self.features, self.probability = n, probability

    def sample(self, rows, snr, rng):
        scales = np.where(rng.random((rows, 1)) < self.probability, 3, 1)
        return rng.standard_normal((rows, self.features)) * scales + snr**0.5

    def log_density(self, z, snr):
        n, energy = self.features, np.square(z - snr**0.5).sum(axis=1)
        quiet, loud = np.log1p(-self.probability) - energy / 2, np.log(self.probability / 3.0**n) - energy / 18
        return np.logaddexp(quiet, loud) - n / 2 * np.log(2 * np.pi)

    def sum_tail(self, x):
        """Of the sum over the square root of n."""
        return (1 - self.probability) * stats.norm.sf(x) + self.probability * stats.norm.sf(x / 3)


def count_above(pfa, n, level):
    """A score with few values, so that the P_FA is met by randomising a tie."""
    noise, counts = stats.t(3, scale=3**-0.5), np.arange(n, -2, -1)
    h0, h1 = (stats.binom.sf(counts, n, noise.sf(level - amplitude)) for amplitude in (0, level - 0.25))
    scenario = npopt.make_scenario("known-signal", n=n, noise="student-t")
    return scenario, lambda z: (z > level).sum(1), 20 * np.log10(level - 0.25), np.interp(pfa, h0, h1)


def one_sample(pfa, n):
    scenario = npopt.make_scenario("known-signal", n=n, noise="student-t")
    return scenario, lambda z: z[:, n // 2], 20 * np.log10(stats.t.isf(pfa, 3, scale=3**-0.5)), 0.5
