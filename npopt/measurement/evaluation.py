"""`npopt.evaluate`: a user's torch scorer against the Neyman-Pearson detector."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from npopt.core.intervals import Estimate
from npopt.core.seeds import derive
from npopt.measurement.bench import Bench, optimal_scorer
from npopt.measurement.user_scorer import user_scorer
from npopt.scenarios.base import linear
from npopt.scenarios.custom import as_scenario
from npopt.settings.fields import Decibels, Pfa, Precision, SampleCount, Seed, Table
from npopt.settings.messages import validated


@dataclass(frozen=True)
class Measurement:
    """The intervals are 95% ones, and include the uncertainty of the threshold.

    The detector declares H1 above `threshold`, and with probability `tie_share` on a score equal to it.
    """

    pd: float
    pd_ci: tuple[float, float]
    delta_pd: float
    delta_pd_ci: tuple[float, float]
    threshold: float
    tie_share: float


class _Request(Table):
    pfa: Pfa
    snr_db: Decibels
    seed: Seed
    samples: SampleCount
    precision: Precision


def evaluate(
    score: Callable[[torch.Tensor], torch.Tensor],
    scenario: Any,
    *,
    pfa: float,
    snr_db: float,
    seed: int = 0,
    samples: int = 300_000,
    precision: float = 0.01,
) -> Measurement:
    """P_D of `score` at a true false-alarm probability `pfa`, and its loss against the optimal detector.

    Args:
        score: Maps a float32 tensor [rows, features] to one number a row, higher meaning H1. A module runs in eval
            mode, in its own dtype and on its own device, and is left as it was.
        scenario: From `make_scenario`, or an object with `features`, `sample` and `log_density`.
        pfa: The false-alarm probability, from 1e-12 to 0.1.
        snr_db: The SNR of one sample, from -40 to 60 dB.
        seed: Fixes every random draw.
        samples: The rows that are drawn first.
        precision: More are drawn until the half-width of the intervals is this or less.

    Example:
        >>> evaluate(lambda z: z.abs().sum(1), make_scenario("gaussian", n=16), pfa=1e-6, snr_db=6).pd_ci
    """
    asked = validated(
        _Request, {"pfa": pfa, "snr_db": snr_db, "seed": seed, "samples": samples, "precision": precision}
    )
    scenario = as_scenario(scenario)
    snr, form = float(linear(asked.snr_db)), scenario.closed_form(asked.pfa)

    def bench(share: float, label: str) -> Bench:
        sizes = asked.samples, share * asked.precision
        return Bench(scenario, asked.pfa, asked.snr_db, *sizes, derive(asked.seed, label))

    # Without a closed form there are two independent errors, whose shares of the precision add up in quadrature.
    with user_scorer(score, scenario, snr) as scorer:
        reading = bench(1.0 if form else 0.9, "scorer").measure(scorer, may_jump=True)
    if form:
        optimal = Estimate.exact(float(form.pd(np.asarray(snr))))
    else:
        optimal = bench(0.4, "optimal").measure(optimal_scorer(scenario, asked.snr_db)).pd
    delta_pd = optimal.minus(reading.pd)
    threshold = reading.calibration.threshold
    return Measurement(
        reading.pd.value,
        reading.pd.ci,
        delta_pd.value,
        delta_pd.ci,
        float(threshold.value),
        threshold.tie_share,
    )
