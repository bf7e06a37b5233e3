"""`npopt.evaluate`: a user's scorer against the Neyman-Pearson detector."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, overload

import numpy as np
import torch
from pydantic import BeforeValidator, Field

from npopt.core.arrays import Array
from npopt.core.errors import InputError
from npopt.core.intervals import Estimate
from npopt.core.progress import Progress
from npopt.core.progress_bar import Bar
from npopt.core.seeds import derive
from npopt.core.shares import heard_by, nth_part, report
from npopt.measurement.bench import Bench, Reading, optimal_pd
from npopt.measurement.counting import Count, CountingBench, fitted_classical, lowest_pfa
from npopt.measurement.grids import over_snrs
from npopt.measurement.roc import Scorer
from npopt.measurement.user_scorer import user_scorer
from npopt.scenarios.base import Scenario, linear
from npopt.scenarios.custom import as_scenario
from npopt.scenarios.empirical import Empirical
from npopt.scenarios.recorded import Recorded
from npopt.settings.fields import Decibels, Pfa, Precision, SampleCount, Seed, Table
from npopt.settings.messages import validated
from npopt.theory.noise_survey import USUAL_PD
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


def _as_list(given: object) -> object:
    return given if isinstance(given, list) else [given]


class _Request(Table):
    pfa: Pfa
    snr_db: Annotated[tuple[Decibels, ...], BeforeValidator(_as_list), Field(min_length=1, max_length=MOST_POINTS)]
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
    progress: Progress | bool | None = None,
) -> Measurement | list[Measurement]:
    """P_D of `score` at a true false-alarm probability `pfa`, and its loss against the optimal detector.

    Args:
        score: Maps a float32 tensor [rows, features] to one number a row, higher meaning H1. A module runs in eval
            mode, in its own dtype and on its own device, and is left as it was. Or the path of an ONNX model.
        scenario: From `make_scenario`, or an object with `features`, `sample` and perhaps `log_density`. Without a
            density, P_FA is counted, and the loss is against the best classical detector.
        pfa: The false-alarm probability, from 1e-12 to 0.1.
        snr_db: The SNR of one sample, from -40 to 60 dB. A list of them gives a list of measurements.
        seed: Fixes every random draw.
        samples: The rows that are drawn first.
        precision: More are drawn until the half-width of the intervals is this or less.
        progress: True shows progress and the time left on standard error, and False does not. By default they are
            shown if that is a terminal. Or a `Progress`, which is told of each stage and the share of it done.

    Example:
        >>> evaluate(lambda z: z.abs().sum(1), make_scenario("gaussian", n=16), pfa=1e-6, snr_db=6).pd_ci
    """
    given = np.asarray(snr_db, dtype=object)
    table = {"pfa": pfa, "snr_db": given.tolist(), "seed": seed, "samples": samples, "precision": precision}
    asked, scenario = validated(_Request, table), as_scenario(scenario)
    form = scenario.closed_form(asked.pfa)

    def bench(share: float, label: str, at_db: float) -> Bench:
        return Bench(scenario, asked.pfa, at_db, asked.samples, share * asked.precision, derive(asked.seed, label))

    def simulated(scorer: Scorer, told: Progress) -> Iterator[tuple[Reading, Estimate]]:
        readings = over_snrs(partial(bench, 1.0 if form else SCORER_SHARE, "scorer"), scorer, asked.snr_db, True)
        told.stage("Measuring the optimal detector")
        for at, (at_db, reading) in enumerate(zip(asked.snr_db, readings, strict=True)):
            with nth_part(at, len(readings)):
                optimal = optimal_pd(bench(OPTIMUM_SHARE, "optimal", at_db))
            yield reading, optimal.minus(reading.pd)

    function = _from_file(score, scenario) if isinstance(score, str | os.PathLike) else score
    with _shown(progress) as told, heard_by(told.reach):
        told.stage("Measuring the scorer")
        with user_scorer(function, scenario, float(linear(max(asked.snr_db)))) as scorer:
            is_counted = isinstance(scenario, Empirical)
            measured = list(_counted(scorer, scenario, asked, told) if is_counted else simulated(scorer, told))
    found = [_measurement(at_db, *each) for at_db, each in zip(asked.snr_db, measured, strict=True)]
    return found if given.ndim else found[0]


def _shown(progress: object) -> AbstractContextManager[Progress]:
    if isinstance(progress, Progress):
        return nullcontext(progress)
    if progress is None:
        progress = sys.stderr is not None and sys.stderr.isatty()
    if not isinstance(progress, bool):
        raise InputError(f"progress must be True, False or a Progress, not {type(progress).__name__}.")
    return Bar() if progress else nullcontext(Progress())


def _measurement(snr_db: float, reading: Reading, loss: Estimate) -> Measurement:
    pd, threshold = reading.pd, reading.calibration.threshold
    numbers = pd.value, pd.ci, loss.value, loss.ci, float(threshold.value), threshold.tie_share
    return Measurement(*numbers, snr_db, dict(reading.rows))


def _counted(
    scorer: Scorer, scenario: Empirical, asked: _Request, progress: Progress
) -> Iterator[tuple[Reading, Estimate]]:
    """On the final part, against the classical detector that is best on the search part."""
    progress.stage("Fitting the classical detectors")
    rivals = []
    for at, kind in enumerate(scenario.classical_detectors):
        with nth_part(at, len(scenario.classical_detectors)):
            rivals.append(fitted_classical(scenario, kind, asked.pfa, USUAL_PD))
    classical = min(rivals, key=lambda rival: rival[0])[1]
    progress.stage("Measuring the scorer")
    scored_rows = 0

    def reporting(z: Array) -> Array:
        nonlocal scored_rows
        scored_rows += len(z)
        # Each SNR takes every row under H0, and a share of them under H1.
        report(min(scored_rows / (len(asked.snr_db) * len(bench.blocks) * (1 + 1 / bench.every)), 1.0))
        return scorer(z)

    for snr_db in asked.snr_db:
        bench = CountingBench(scenario, "final", asked.pfa, snr_db, asked.seed)
        lowest_pfa(count := Count(bench, reporting))
        yield count.reading(), Count(bench, classical).pd().minus(count.pd()).estimate


def _from_file(path: str | os.PathLike[str], scenario: Scenario) -> Callable[[torch.Tensor], torch.Tensor]:
    from npopt.detector.scoring import file_scorer

    score = file_scorer(path, scenario.features, isinstance(scenario, Recorded))
    return lambda rows: torch.from_numpy(score(rows.numpy()))
