"""`npopt.evaluate`: a user's torch scorer against the Neyman-Pearson detector."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from npopt.arrays import Array
from npopt.errors import InputError
from npopt.intervals import Estimate
from npopt.measurement.bench import Bench, Reading, optimal_scorer
from npopt.measurement.roc import Scorer
from npopt.scenarios.base import linear
from npopt.scenarios.custom import as_scenario
from npopt.seeds import derive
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

    `score` maps a float32 tensor [rows, features] to one number a row, higher meaning H1. `scenario` comes
    from `make_scenario`, or is an object with `features`, `sample` and `log_density`. `samples` rows
    are drawn first, and more until the half-width of the intervals is `precision` or less.
    """
    asked = validated(
        _Request, {"pfa": pfa, "snr_db": snr_db, "seed": seed, "samples": samples, "precision": precision}
    )
    scenario = as_scenario(scenario)

    def measure(scorer: Scorer, share: float, label: str) -> Reading:
        sizes = asked.samples, share * asked.precision
        return Bench(scenario, asked.pfa, asked.snr_db, *sizes, derive(asked.seed, label)).measure(scorer)

    if form := scenario.closed_form(asked.pfa):
        reading = measure(_checked(score), 1.0, "scorer")
        optimal = Estimate.exact(float(form.pd(linear(asked.snr_db))))
    else:
        # Two independent errors, whose shares of the precision add up to it in quadrature.
        reading = measure(_checked(score), 0.9, "scorer")
        optimal = measure(optimal_scorer(scenario, asked.snr_db), 0.4, "optimal").pd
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


def _checked(score: Callable[[torch.Tensor], torch.Tensor]) -> Scorer:
    if not callable(score):
        raise InputError(f"The scorer must be a function or a module, not {type(score).__name__}.")

    def scorer(z: Array) -> Array:
        with torch.no_grad():
            # The scorer gets a copy, which it is free to change.
            returned = score(torch.from_numpy(z.astype(np.float32)))
        if not isinstance(returned, torch.Tensor | np.ndarray):
            raise InputError(f"The scorer must return a tensor, not {type(returned).__name__}.")
        scores = torch.as_tensor(returned)
        if scores.shape not in ((len(z),), (len(z), 1)) or scores.is_complex():
            raise InputError(
                f"The scorer must return one real number a row: for an input of shape {list(z.shape)} it "
                f"returned {scores.dtype} of shape {list(scores.shape)}."
            )
        values = scores.detach().reshape(-1).to("cpu", torch.float64).numpy()
        if np.isnan(values).any():
            raise InputError(
                f"The scorer returned NaN for {np.isnan(values).sum()} of {len(z)} rows. It must rank every "
                "input, including noise much stronger than usual."
            )
        return values

    return scorer
