"""`npopt.evaluate`: a user's scorer against the Neyman-Pearson detector."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, overload

import numpy as np
import torch
from pydantic import Field

from npopt.core.seeds import derive
from npopt.measurement.bench import Bench, Reading, optimal_pd
from npopt.measurement.grids import over_snrs
from npopt.measurement.user_scorer import user_scorer
from npopt.scenarios.base import linear
from npopt.scenarios.custom import as_scenario
from npopt.settings.fields import Decibels, Pfa, Precision, SampleCount, Seed, Table
from npopt.settings.messages import validated
from npopt.trials.grid_curves import MOST_POINTS

Score = Callable[[torch.Tensor], torch.Tensor] | str | os.PathLike[str]
# Of the precision. Without a closed form there are two independent errors, which add in quadrature.
SCORER_SHARE, OPTIMUM_SHARE = 0.9, 0.4


@dataclass(frozen=True)
class Measurement:
    """The intervals are 95% ones, and include the uncertainty of the threshold.

    The detector declares H1 above `threshold`, and with probability `tie_share` on a score equal to it.
    `samplers` holds the rows that each method scored under H0 to find the threshold, in the order that they began.
    """

    pd: float
    pd_ci: tuple[float, float]
    delta_pd: float
    delta_pd_ci: tuple[float, float]
    threshold: float
    tie_share: float
    snr_db: float
    samplers: dict[str, int] = field(hash=False)


class _Request(Table):
    pfa: Pfa
    snr_db: Annotated[tuple[Decibels, ...], Field(min_length=1, max_length=MOST_POINTS)]
    seed: Seed
    samples: SampleCount
    precision: Precision


@overload
def evaluate(score: Score, scenario: Any, *, pfa: float, snr_db: float, **options: Any) -> Measurement: ...


@overload
def evaluate(
    score: Score, scenario: Any, *, pfa: float, snr_db: Sequence[float], **options: Any
) -> list[Measurement]: ...


def evaluate(  # type: ignore[misc]
    score: Score,
    scenario: Any,
    *,
    pfa: float,
    snr_db: float | Sequence[float],
    seed: int = 0,
    samples: int = 300_000,
    precision: float = 0.01,
) -> Measurement | list[Measurement]:
    """P_D of `score` at a true false-alarm probability `pfa`, and its loss against the optimal detector.

    Args:
        score: Maps a float32 tensor [rows, features] to one number a row, higher meaning H1. A module runs in eval
            mode, in its own dtype and on its own device, and is left as it was. Or the path of an ONNX model.
        scenario: From `make_scenario`, or an object with `features`, `sample` and `log_density`.
        pfa: The false-alarm probability, from 1e-12 to 0.1.
        snr_db: The SNR of one sample, from -40 to 60 dB. A list of them gives a list of measurements.
        seed: Fixes every random draw.
        samples: The rows that are drawn first.
        precision: More are drawn until the half-width of the intervals is this or less.

    Example:
        >>> evaluate(lambda z: z.abs().sum(1), make_scenario("gaussian", n=16), pfa=1e-6, snr_db=6).pd_ci
    """
    given = np.asarray(snr_db, dtype=object)
    table = {"pfa": pfa, "snr_db": given.ravel().tolist(), "seed": seed, "samples": samples, "precision": precision}
    asked, scenario = validated(_Request, table), as_scenario(scenario)
    form = scenario.closed_form(asked.pfa)

    def bench(share: float, label: str, at_db: float) -> Bench:
        return Bench(scenario, asked.pfa, at_db, asked.samples, share * asked.precision, derive(asked.seed, label))

    def measurement(at_db: float, reading: Reading) -> Measurement:
        optimal = optimal_pd(bench(OPTIMUM_SHARE, "optimal", at_db))
        pd, loss, threshold = reading.pd, optimal.minus(reading.pd), reading.calibration.threshold
        numbers = pd.value, pd.ci, loss.value, loss.ci, float(threshold.value), threshold.tie_share
        return Measurement(*numbers, at_db, dict(reading.rows))

    function = _from_file(score, scenario.features) if isinstance(score, str | os.PathLike) else score
    with user_scorer(function, scenario, float(linear(max(asked.snr_db)))) as scorer:
        readings = over_snrs(partial(bench, 1.0 if form else SCORER_SHARE, "scorer"), scorer, asked.snr_db, True)
    found = list(map(measurement, asked.snr_db, readings))
    return found if given.ndim else found[0]


def _from_file(path: str | os.PathLike[str], features: int) -> Callable[[torch.Tensor], torch.Tensor]:
    from npopt.detector.scoring import file_scorer

    score = file_scorer(path, features)
    return lambda rows: torch.from_numpy(score(rows.numpy()))
