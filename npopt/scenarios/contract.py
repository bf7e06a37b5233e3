"""Test-call a scenario: are its values finite, its draws repeatable, and its densities those of its draws?"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from npopt.core.arrays import Array
from npopt.core.errors import InputError
from npopt.core.seeds import generator
from npopt.scenarios.base import Scenario
from npopt.scenarios.closed_forms import ClosedForm

SNRS = (0.01, 0.1, 1.0, 10.0, 100.0)
MOST_ROWS, MOST_VALUES = 20_000, 1_000_000
REFUSED_DEVIATIONS = 5
CALLS, CALL_ROWS = 32, 32
HIGHEST_SNR = 1e6


def _mismatch(ratio_at_first: Array, ratio_at_second: Array) -> bool:
    """Whether ln(q/p), at draws from p and at draws from q, shows that p and q are not their densities.

    The mean of q/(p + q) under p and that of p/(p + q) under q are both ∫pq/(p + q). The terms are
    bounded, so the test holds however heavy the tails are.
    """
    first, second = special.expit(ratio_at_first), special.expit(-ratio_at_second)
    error = math.sqrt((first.var() + second.var() + 1 / len(first)) / len(first))
    return bool(abs(first.mean() - second.mean()) > REFUSED_DEVIATIONS * error)


def _calls_differ(samples: Array) -> bool:
    """Whether [calls, rows, features] vary more between calls than independent rows would (Kruskal-Wallis)."""
    summaries = np.stack([samples[..., 0], samples[..., -1], samples.sum(axis=2), np.abs(samples).sum(axis=2)])
    from scipy import stats

    return any(np.ptp(calls) > 0 and stats.kruskal(*calls).pvalue < 1e-9 for calls in summaries)


def check_draws(scenario: Scenario, name: str) -> None:
    rng = generator(0, "contract")
    for snr in (0.0, 1.0):
        first, again, other = (scenario.sample(8, snr, generator(seed)) for seed in (0, 0, 1))
        if not np.array_equal(first, again) or np.array_equal(first, other):
            raise InputError(f"{name}.sample does not follow its seed. Draw with the `rng` argument alone.")
    if _calls_differ(np.stack([scenario.sample(CALL_ROWS, 10.0, rng) for _ in range(CALLS)])):
        raise InputError(f"The rows of one call to {name}.sample share a draw. Draw each fade or phase once a row.")
    if not np.isfinite(scenario.sample(8, HIGHEST_SNR, rng)).all():
        raise InputError(f"{name}.sample is not finite at snr = {HIGHEST_SNR:g}. That is linear, not in dB.")


def check_densities(scenario: Scenario, name: str) -> None:
    rows, rng = min(MOST_ROWS, MOST_VALUES // scenario.features), generator(0, "densities")

    def draw(snr: float) -> Array:
        z = scenario.sample(rows, snr, rng).astype(np.float64)
        if not (np.isfinite(z).all() and np.isfinite(scenario.log_density(z, snr)).all()):
            raise InputError(f"At snr = {snr:g}, {name}.sample or log_density of its rows is not finite.")
        return z

    def log_ratio_to_scaled(z: Array, snr: float, scale: float) -> Array:
        scaled = scenario.log_density(z / scale, snr) - scenario.features * math.log(scale)
        return np.asarray(scaled - scenario.log_density(z, snr))

    noise, scale = draw(0.0), 1 + scenario.features**-0.5
    if not noise.std(axis=0).all():
        raise InputError(f"{name}.sample has a constant feature, which has no density. Leave it out.")
    for snr in (0.0, *SNRS):
        z = draw(snr)
        if _mismatch(log_ratio_to_scaled(z, snr, scale), log_ratio_to_scaled(scale * draw(snr), snr, scale)):
            raise InputError(
                f"At snr = {snr:g}, {name}.log_density is not the density of what {name}.sample draws. Check that "
                "both use the same scale (variance or deviation; linear snr, not dB) and sum over the features."
            )
        if snr and _mismatch(scenario.log_likelihood_ratio(noise, snr), scenario.log_likelihood_ratio(z, snr)):
            raise InputError(
                f"The ratio of {name}.log_density at snr = {snr:g} and at 0 does not fit what {name}.sample draws. "
                "Check that both add the same signal, and keep every normalising term that depends on snr."
            )
    if abs(scenario.log_likelihood_ratio(noise, SNRS[-1])).max() == 0:
        raise InputError(f"{name} is the same at every snr, so there is nothing to detect.")
    scenario.classical_score(noise)


def fits_closed_form(
    scenario: Scenario, form_at: Callable[[float], Any], log_density: Callable[[Array, float], Array]
) -> bool:
    """Whether the scenario has this density, and its likelihood ratio counts out the form's P_FA and P_D."""
    rows, rng, pfa = min(MOST_ROWS, MOST_VALUES // scenario.features), generator(0, "closed form"), 0.1
    if not isinstance(form := form_at(pfa), ClosedForm):
        return False
    for snr in np.array(SNRS) / scenario.features**0.5:
        for true_snr, expected in ((0.0, pfa), (snr, float(form.pd(snr)))):
            z = scenario.sample(rows, true_snr, rng).astype(np.float64)
            # Louder rows too, since a rare mode of the noise may show nowhere else.
            probes = np.concatenate([z[:8] * factor for factor in (1, 3, 30)])
            if not np.allclose(scenario.log_density(probes, true_snr), log_density(probes, true_snr), 1e-9, 1e-9):
                return False
            counted = np.mean(scenario.log_likelihood_ratio(z, snr) > form.log_threshold(snr))
            if abs(counted - expected) > REFUSED_DEVIATIONS * math.sqrt((expected * (1 - expected) + 1 / rows) / rows):
                return False
    return True
