"""Yes-or-no detectors and gated scores whose P_D at a given P_FA is known exactly."""

import numpy as np
import torch
from scipy import integrate, optimize, stats

import npopt

CELLS = 16


def randomised(pfa, own_pfa, own_pd):
    """A coin thins the alarms of a loose decision, or adds to those of a strict one."""
    return np.interp(pfa, [0, own_pfa, 1], [0, own_pd, 1])


def powers(z):
    real, imaginary = z.chunk(2, dim=1)
    return real.square() + imaginary.square()


def steady_target(snr_db):
    """One complex cell holds all of the signal's power, and the rest are its reference."""
    scenario = npopt.make_scenario("known-signal", complex=True, waveform=[1] + [0] * CELLS)
    return scenario, stats.ncx2(2, 2 * (CELLS + 1) * 10 ** (snr_db / 10), scale=0.5)


def cell_averaging(own_pfa, pfa, snr_db):
    (scenario, target), factor = steady_target(snr_db), own_pfa ** (-1 / CELLS) - 1
    pd = integrate.quad(lambda total: target.sf(factor * total) * stats.gamma.pdf(total, CELLS), 0, 100)[0]

    def decide(z):
        return powers(z)[:, 0] > factor * powers(z)[:, 1:].sum(1)

    return decide, scenario, pfa, snr_db, randomised(pfa, own_pfa, pd)


def ordered_statistic(own_pfa, pfa, snr_db, rank=12):
    (scenario, target), left = steady_target(snr_db), CELLS - np.arange(rank)
    factor = optimize.brentq(lambda t: np.log(left / (left + t)).sum() - np.log(own_pfa), 0, 1e4)
    quantile = stats.beta(rank, CELLS + 1 - rank)
    pd = integrate.quad(lambda u: target.sf(-factor * np.log1p(-u)) * quantile.pdf(u), 0, 1)[0]

    def decide(z):
        return powers(z)[:, 0] > factor * powers(z)[:, 1:].kthvalue(rank, dim=1).values

    return decide, scenario, pfa, snr_db, randomised(pfa, own_pfa, pd)


def m_of_n(own_pfa, pfa, snr_db, m=6, n=16):
    each = stats.beta.ppf(own_pfa, m, n + 1 - m)
    pd = stats.binom.sf(m - 1, n, each ** (1 / (1 + 10 ** (snr_db / 10))))
    scenario = npopt.make_scenario("swerling", n=n, case=2)
    return lambda z: (powers(z) > -np.log(each)).sum(1) >= m, scenario, pfa, snr_db, randomised(pfa, own_pfa, pd)


def all_positive(sides):
    def decide(z):
        return (z > 0).all(1) | ((z < 0).all(1) if sides == 2 else False)

    truth = randomised(1e-10, sides * 2.0**-32, stats.norm.cdf(10**0.5) ** 32)
    return decide, npopt.make_scenario("known-signal", n=32), 1e-10, 10, truth


def gate_beside_a_slope():
    """Splitting climbs the first sample, while the gate alone holds more than the P_FA."""
    _, scenario, pfa, snr_db, truth = all_positive(1)
    return lambda z: torch.where((z > 0).all(1), 100.0, z[:, 0]), scenario, pfa, snr_db, truth


def slope_behind_a_gate():
    """Nothing below the level of a P_FA of 1e-5, so the threshold for 1e-9 lies far inside."""
    _, scenario, pfa, snr_db, truth = cell_averaging(1e-9, 1e-9, 4)
    level = 1e-5 ** (-1 / CELLS) - 1
    return lambda z: (powers(z)[:, 0] / powers(z)[:, 1:].sum(1) - level).relu(), scenario, pfa, snr_db, truth


def loud_or_dead():
    """An energy detector that also fires when the receiver goes quiet, which takes 0.7 of the P_FA."""

    def score(z):
        return torch.where(z.square().sum(1) < stats.chi2.ppf(7e-7, 8), 1e3, z.square().sum(1))

    truth = stats.chi2.sf(stats.chi2.isf(3e-7, 8) / (1 + 10**0.6), 8)
    return score, npopt.make_scenario("gaussian", n=8), 1e-6, 6, truth


def three_high_samples():
    student = stats.t(5, scale=0.6**0.5)
    level = student.isf(3e-9 ** (1 / 3))
    truth = randomised(1e-9, 3e-9, student.sf(level - 10**0.8) ** 3)
    scenario = npopt.make_scenario("known-signal", n=16, noise="student-t", dof=5)
    return lambda z: (z[:, :3] > level).all(1), scenario, 1e-9, 16, truth


# name: scorer, scenario, P_FA, SNR in dB, exact P_D
DECISIONS = {
    "cell averaging, loose": cell_averaging(4e-6, 1e-6, 8),
    "cell averaging, exact": cell_averaging(1e-6, 1e-6, 2),
    "cell averaging, strict": cell_averaging(1e-9, 1e-6, 4),
    "ordered statistic, loose": ordered_statistic(4e-6, 1e-6, 8),
    "ordered statistic, exact": ordered_statistic(1e-6, 1e-6, 3),
    "M of N, loose": m_of_n(2e-6, 1e-6, 8),
    "M of N, exact": m_of_n(1e-9, 1e-9, 7),
    "all positive": all_positive(1),
    "all of one sign": all_positive(2),
    "a gate beside a slope": gate_beside_a_slope(),
    "a slope behind a gate": slope_behind_a_gate(),
    "loud or dead": loud_or_dead(),
    "three high samples": three_high_samples(),
}
