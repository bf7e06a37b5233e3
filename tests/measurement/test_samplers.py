"""The contract that every sampler keeps: where it says that it applies, its error covers the exact P_FA."""

import math

import numpy as np
import pytest
from scipy import stats

import npopt
from npopt.measurement.bench import Bench
from npopt.measurement.samplers.base import Inquiry
from npopt.measurement.samplers.escalation import SAMPLERS

PFA = 1e-6
GAUSSIAN, STUDENT = npopt.make_scenario(n=16), npopt.make_scenario("known-signal", n=4, noise="student-t", dof=5)


def energy(z):
    return np.square(z).sum(axis=1)


def tail_of(probability):
    return lambda threshold: probability(float(threshold.value))


# For each sampler, a case that reaches it: a scenario, a score, an SNR, and the exact P_FA of a threshold.
CASES = {
    "ImportanceSampler": (GAUSSIAN, energy, 6, tail_of(stats.chi2(16).sf)),
    "SubsetSampler": (npopt.make_scenario(n=64), lambda z: z[:, 0], 0, tail_of(stats.norm.sf)),
    "WhiteNoiseSampler": (
        STUDENT,
        lambda z: z.max(axis=1),
        27,
        tail_of(lambda x: -math.expm1(4 * stats.t.logcdf(x / math.sqrt(0.6), 5))),
    ),
    "GateSampler": (
        GAUSSIAN,
        lambda z: (z[:, :3].min(axis=1) > 2).astype(float),
        6,
        lambda threshold: threshold.tie_share * stats.norm.sf(2) ** 3,
    ),
    # Subset simulation cannot leave its plateau.
    "PlateauSampler": (
        GAUSSIAN,
        lambda z: np.where(energy(z) > 56, energy(z), 0),
        6,
        tail_of(stats.chi2(16).sf),
    ),
}


@pytest.mark.parametrize("kind", SAMPLERS, ids=lambda kind: kind.__name__)
def test_a_sampler_that_applies_gives_an_honest_threshold_and_then_stops_applying(kind):
    scenario, score, snr_db, exact_pfa = CASES[kind.__name__]
    precision = 0.003 if kind.__name__ == "PlateauSampler" else 0.02
    inquiry = Inquiry(Bench(scenario, PFA, snr_db, 2000, precision, 0), score, may_jump=kind.__name__ == "GateSampler")
    samplers, answers = [each(inquiry) for each in SAMPLERS], []
    for _ in range(20):
        if not (sampler := next((each for each in samplers if each.applies()), None)):
            break
        found = sampler.estimate()
        inquiry.calibration = found or inquiry.calibration
        answers += [found] * (found is not None and isinstance(sampler, kind))
        if found and sampler.is_final:
            break
    else:
        pytest.fail("the samplers never stop")
    assert answers
    for found in answers:
        assert abs(math.log(exact_pfa(found.threshold) / PFA)) < 4 * found.relative_error


def test_a_measurement_says_which_samplers_ran_on_how_many_rows():
    scored = []

    def largest(z):
        scored.append(len(z))
        return z.amax(dim=1)

    plain = npopt.evaluate(lambda z: z.square().sum(1), GAUSSIAN, pfa=PFA, snr_db=6, samples=100_000)
    assert plain.samplers["importance sampling"] == 50_000 and "stratified sampling" not in plain.samplers
    heavy = npopt.evaluate(largest, STUDENT, pfa=PFA, snr_db=27, samples=100_000)
    # The rest are the rows under H1, and a few thousand to check the scorer.
    assert heavy.samplers["stratified sampling"] > 0 and 50_000 < sum(scored) - sum(heavy.samplers.values()) < 55_000
