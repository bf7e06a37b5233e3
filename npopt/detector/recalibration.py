"""`npopt calibrate`: set a detector's offset, scale and threshold from real noise, and measure its P_D there."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npopt.core.arrays import Array, chunks
from npopt.core.errors import InputError
from npopt.core.intervals import Estimate, proportion
from npopt.core.progress import Progress
from npopt.core.seeds import generator
from npopt.detector.feeding import row_reader, row_shape, scenario_of
from npopt.detector.level import Level, SetDetector
from npopt.detector.model import FORMAT, Detector, checked_model_path, warn_if_fading
from npopt.detector.offset import given_offset
from npopt.detector.outputs import Name, refuse_overwriting
from npopt.detector.power import measure_noise
from npopt.detector.reading import Reading
from npopt.detector.threshold import refuse_too_few, safe_threshold
from npopt.detector.traits import describe_noise
from npopt.recordings import ReadOptions, open_recordings
from npopt.scenarios.base import linear

# P_D below this share of what it was is worth a warning.
COLLAPSED_SHARE = 0.8
_OUTDATED = dict.fromkeys(("measured_pfa", "measured_pfa_ci", "delta_pd", "delta_pd_ci", "guard_cost", "guard_cost_ci"))


@dataclass(frozen=True)
class Calibrated(Reading):
    """The true P_FA is at most `pfa_at_most` with 95% confidence, and at least `pfa_at_least` likewise.

    `independent_rows` is what the rows are worth. `pd` is for the model's signal at `snr_db` in this noise, and None
    for a user's own scenario. `former_pd` is what the model said before.
    """

    rows: int
    independent_rows: int
    noise_power: float
    threshold: float
    pfa: float
    pfa_at_least: float
    pfa_at_most: float
    snr_db: float
    pd: Estimate | None
    former_pd: float | None
    out: Path


def calibrate(
    model: Name,
    noise: Name,
    *,
    out: Name | None = None,
    offset: complex | None = None,
    format: str | None = None,
    variable: str | None = None,
    axis: int | None = None,
    channel: int | None = None,
    progress: Progress | None = None,
) -> Calibrated:
    """Make a detector take a recording's own units, and hold its P_FA in that noise.

    Args:
        model: A detector from `export_detector`, or one calibrated before.
        noise: A noise-only recording, or "-" for standard input.
        out: The new .onnx file. By default the model is rewritten.
        offset: The DC offset to remove, in place of the noise's mean.
        format: The type of raw samples, such as "cu8" or "rf32_le".
        variable: The array to read, in a file that holds several.
        axis: The axis of an array along which time runs.
        channel: The one channel to read, from 0.
        progress: Told of progress and warnings.

    Example:
        >>> found = calibrate("detector.onnx", "quiet.sigmf-meta", out="roof.onnx")
        >>> print(found.pfa_at_most, found.pd)
    """
    detector, out, progress = Detector.load(Path(model)), checked_model_path(out or model), progress or Progress()
    facts, options = detector.facts, ReadOptions(format, variable, axis, channel)
    with open_recordings([(noise, options)], row_shape(facts), progress) as (recording,):
        refuse_overwriting({"--out": out}, recording.files)
        reader = row_reader(recording, facts, progress)
        survey, given = reader.survey(), None if offset is None else given_offset(offset, reader)
        if len(survey) > 1 and (survey == survey[0]).all():
            raise InputError(f"{recording.name} is constant: every row is the same, so it is not noise.")
        centre, power, survey, rows = measure_noise(reader, facts, survey, given)
        refuse_too_few(recording.name, rows, facts.pfa)
        level = Level(centre, power.value)
        detector = _at_level(detector, level, recording.name)
        scores = (detector.score(each.values) for each in reader.rows("Scoring the noise"))
        threshold = safe_threshold(recording.name, scores, rows, facts.pfa)
    detector = detector.updated(threshold=threshold.value, calibration_rows=rows, npopt_format=FORMAT, **_OUTDATED)
    ready = SetDetector(detector, level)
    survey = ready.in_units(ready.centred(survey))
    pd = _pd_in(survey, ready.unit, threshold.independent_rows)
    measured = {"pd": pd and pd.value, "pd_ci": pd and pd.ci, "calibrated_traits": describe_noise(ready.unit, survey)}
    detector.updated(**measured).save(out)
    if pd and facts.pd and pd.high < COLLAPSED_SHARE * facts.pd:
        progress.warn(f"P_D falls from {facts.pd:.3f} to {pd.value:.3f} in this noise. `npopt inspect` shows its kind.")
    warn_if_fading(facts, model, progress)
    return Calibrated(
        **vars(Reading.of(reader, centre)),
        rows=rows,
        independent_rows=threshold.independent_rows,
        noise_power=level.feature_power * reader.parts,
        threshold=threshold.value,
        pfa=facts.pfa,
        pfa_at_least=threshold.pfa_at_least,
        pfa_at_most=threshold.pfa_at_most,
        snr_db=facts.snr_db,
        pd=pd,
        former_pd=facts.pd,
        out=out,
    )


def _at_level(detector: Detector, level: Level, name: str) -> Detector:
    """The detector with the noise's offset and scale in its graph."""
    offset, limits = level.offset, np.finfo(np.float32)
    if not float(limits.tiny) / float(limits.eps) < math.sqrt(level.feature_power) < float(limits.max * limits.eps):
        raise InputError(f"The values of {name} are beyond float32, which a model takes; scale them nearer to 1.")
    parts = tuple(offset.parts.tolist()) if offset.parts.any() else None
    return detector.updated(calibrated_feature_power=level.feature_power, calibrated_offset=parts)


def _pd_in(noise: Array, detector: Detector, independent_rows: int) -> Estimate | None:
    """With the scenario's signal added to each row of this noise, in the scenario's units."""
    scenario, rng = scenario_of(detector.facts), generator(0, "signal in recorded noise")
    if scenario is None:
        return None
    amplitude, hits = math.sqrt(linear(detector.facts.snr_db)), 0
    for piece in chunks(*noise.shape):
        signal = amplitude * scenario.signal(piece.stop - piece.start, rng)
        hits += int(detector.decide(detector.score(noise[piece] + signal)).sum())
    worth = min(len(noise), independent_rows)
    return proportion(hits / len(noise) * worth, worth)
