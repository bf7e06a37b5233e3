"""`npopt detect`: run a detector over a recording whose noise power is known, never assumed."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npopt.arrays import Array
from npopt.detector.decisions import decisions_file
from npopt.detector.model import Detector
from npopt.detector.power import PowerMeter, measure_noise
from npopt.detector.recording import Recording
from npopt.errors import InputError
from npopt.intervals import Estimate, proportion
from npopt.progress import Progress

# Data are refused when they are below this share of the stated noise by this many standard errors.
WEAK_SHARE, WEAK_DEVIATIONS = 0.9, 4
MOST_NOISE_ERROR_DB = 0.25
ALARMING_EXCESS = 2


@dataclass(frozen=True)
class Detections:
    """Powers are for one sample, real or complex, in the recording's own units."""

    rows: int
    detections: int
    detection_rate: Estimate
    pfa: float
    data_power: Estimate
    noise_power: float
    out: Path


def detect(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    noise_power: float | None = None,
    noise: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Detections:
    """Write a score and a decision for each row of `data`.

    Give the noise's mean power in one sample, or a noise-only recording, or use a calibrated model.
    """
    detector, progress = Detector.load(Path(model)), progress or Progress()
    facts, recording = detector.facts, Recording(Path(data), detector.facts, progress)
    out = Path(out) if out else Path(f"{data}.detections.csv")
    if out.resolve() in [Path(source).resolve() for source in (model, data, noise) if source]:
        raise InputError(f"--out {out} is one of the inputs; choose another name.")
    if noise_power is not None and noise is not None:
        raise InputError("Give --noise-power or --noise, not both.")
    if noise_power is not None and not 0 < noise_power < math.inf:
        raise InputError(f"--noise-power {noise_power:g}: give a positive power, in linear units and not in dB.")
    known = (
        _upper_noise_power(detector, Recording(Path(noise), facts, progress))
        if noise
        else facts.calibrated_feature_power
    )
    if noise_power is None and known is None:
        raise InputError(
            "The threshold depends on the noise power, which npopt never assumes. Give --noise-power P (the mean "
            "of |sample|² in noise alone) or --noise FILE (a noise-only recording), or run `npopt calibrate` first."
        )

    def feature_power() -> float:
        return noise_power / recording.features_per_sample if noise_power else known or math.nan

    meter, detections = PowerMeter(recording), 0
    with decisions_file(out) as write:
        for block in recording.blocks("Detecting"):
            meter.add(block)
            scores = _scores(detector, block, feature_power())
            if not np.isfinite(scores).all():
                row = meter.rows - len(block) + int(np.argmin(np.isfinite(scores)))
                raise InputError(f"{data}, row {row} (counting from 0): the values overflow. Check the noise power.")
            detected = detector.decide(scores)
            detections += int(detected.sum())
            write(scores, detected)
        per_sample = recording.features_per_sample
        power = Estimate(*(end * per_sample for end in meter.feature_power()))
        stated = feature_power() * per_sample
        if meter.feature_power(WEAK_DEVIATIONS).high < WEAK_SHARE * feature_power():
            raise InputError(
                f"{data} has a power of {power:.4g}, which is {10 * math.log10(stated / power.value):.1f} dB below "
                f"the stated noise power of {stated:.4g}. Signal only adds power, so check the units and the gain."
            )
    if facts.fading_snr_db is not None:
        progress.warn(
            f"{model} misses signals from about {facts.fading_snr_db:.0f} dB above the noise. "
            "Export it again with `npopt export`, which now guards against that."
        )
    return Detections(meter.rows, detections, proportion(detections, meter.rows), facts.pfa, power, stated, out)


def _upper_noise_power(detector: Detector, recording: Recording) -> float:
    """The top of the interval, since too low a noise power raises P_FA and too high a one only lowers it."""
    meter = measure_noise(recording)
    power = meter.feature_power()
    error_db = 10 * math.log10(power.high / power.value)
    if error_db > MOST_NOISE_ERROR_DB:
        needed = math.ceil(1.1 * meter.rows * (error_db / MOST_NOISE_ERROR_DB) ** 2)
        raise InputError(
            f"The {meter.rows:_} rows of {recording.path} fix the noise power only to {error_db:.2f} dB. "
            f"Record about {needed:_} rows, to reach {MOST_NOISE_ERROR_DB} dB."
        )
    false_alarms = sum(
        int(detector.decide(_scores(detector, block, power.high)).sum()) for block in recording.blocks("Checking it")
    )
    if (rate := proportion(false_alarms, meter.rows)).low > ALARMING_EXCESS * detector.facts.pfa:
        raise InputError(
            f"{recording.path} sets off the detector at a rate of {rate:.2g}, against a P_FA of "
            f"{detector.facts.pfa:g}. It holds signals, or noise of another kind: see `npopt calibrate`."
        )
    return power.high


def _scores(detector: Detector, block: Array, feature_power: float) -> Array:
    """This rescales the block in place, to the noise power that the model takes."""
    with np.errstate(over="ignore"):
        block *= math.sqrt(detector.facts.feature_power / feature_power) / detector.input_scale
        return detector.score(block)
