"""`npopt calibrate`: reset a threshold from real noise, assuming only that its rows are independent."""

import bisect
import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import special

from npopt.detector.model import Detector, checked_model_path
from npopt.detector.power import measure_noise
from npopt.detector.recording import Recording
from npopt.errors import InputError
from npopt.progress import Progress

RISK = 0.05


@dataclass(frozen=True)
class Calibrated:
    """The true P_FA is at most `pfa_at_most` with 95% confidence, and at least `pfa_at_least` likewise."""

    rows: int
    noise_power: float
    threshold: float
    pfa: float
    pfa_at_least: float
    pfa_at_most: float
    out: Path


def rows_needed(pfa: float) -> int:
    return math.ceil(math.log(RISK) / math.log1p(-pfa))


def safe_rank(rows: int, pfa: float) -> int:
    """The greatest k for which the k-th highest noise score has a P_FA of `pfa` or less, but for the risk.

    It fails when fewer than k of the scores lie above the true quantile, and that count is binomial.
    """
    return bisect.bisect_right(range(rows), RISK, key=lambda count: special.betaincc(count + 1, rows - count, pfa))


def calibrate(
    model: str | os.PathLike[str],
    noise: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Calibrated:
    """Fit the model's input scale and threshold to a noise-only recording. By default it is rewritten."""
    detector, out = Detector.load(Path(model)), checked_model_path(out or model)
    pfa, recording = detector.facts.pfa, Recording(Path(noise), detector.facts, progress or Progress())
    meter = measure_noise(recording)
    rank = safe_rank(meter.rows, pfa)
    if rank == 0:
        raise InputError(
            f"{noise} has {meter.rows:_} rows, and a P_FA of {pfa:g} needs at least {rows_needed(pfa):_}. "
            "Record more, or pass this file to `npopt detect --noise`, which uses only its power."
        )
    feature_power = meter.feature_power().value
    detector = detector.updated(calibrated_feature_power=feature_power)
    highest = []
    for block in recording.blocks("Scoring the noise"):
        highest.append(detector.score(block))
        # Trimmed only when it has doubled, so the time stays linear however large the rank.
        if sum(map(len, highest)) > 2 * rank:
            highest = [np.partition(np.concatenate(highest), -rank)[-rank:]]
    threshold = float(np.partition(np.concatenate(highest), -rank)[-rank])
    if not math.isfinite(threshold):
        raise InputError(f"The values of {noise} overflow float32; scale the recording nearer to 1.")
    outdated = dict.fromkeys(("measured_pfa", "measured_pfa_ci", "pd", "pd_ci", "delta_pd", "delta_pd_ci"))
    detector.updated(threshold=threshold, calibration_rows=meter.rows, **outdated).save(out)
    at_least, at_most = special.betaincinv(rank, meter.rows - rank + 1, [RISK, 1 - RISK]).tolist()
    return Calibrated(meter.rows, feature_power * recording.features_per_sample, threshold, pfa, at_least, at_most, out)
