"""Find a receiver's DC offset, without taking a signal for it.

An offset has one part, or two for I and Q. An estimate is used only where it plainly differs from the nominal
offset, since otherwise it would add nothing but its own error.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from npopt.arrays import Array
from npopt.detector.feeding import scenario_of
from npopt.detector.model import Facts
from npopt.errors import InputError
from npopt.recordings import RowReader
from npopt.scenarios.base import linear
from npopt.scenarios.known_signal import KnownSignal

# The chance of finding an offset where there is none, and the deviations at which a normal mean reaches it.
FALSE_FIND, FIND_DEVIATIONS = 1e-4, 3.9
# A row whose mean is this many deviations from most others' holds a signal. Trimming there costs 3% in precision.
TRIM_DEVIATIONS, TRIM_ROUNDS = 3, 5
DEVIATIONS_PER_MAD = 1.4826
# With less of its energy than this varying, a waveform tells the offset with over 20 times the variance of a mean.
LEAST_VARYING_SHARE = 0.05
# The search for the quietest rows: where it starts, its kernel in deviations, and its steps, each 1/(1 + 0.7²) of
# the last. Signal 3 deviations above them, in half the rows, pulls the result up by about FLOOR_BIAS deviations.
FLOOR_QUANTILE, FLOOR_KERNEL, FLOOR_STEPS, FLOOR_BIAS = 0.05, 0.7, 30, 0.1
MOST_ROWS = 1 << 16


class Offset(NamedTuple):
    """`source` says in words where it came from. `doubt` is a warning, if an offset may remain."""

    parts: Array
    source: str
    doubt: str | None = None

    def over(self, features: int) -> Array:
        return np.repeat(self.parts, features // len(self.parts))


def offset_text(parts: Array | tuple[float, ...]) -> str:
    return f"{parts[0]:.5g}" if len(parts) == 1 else f"{complex(*parts):.5g}"


def given_offset(value: complex, reader: RowReader) -> Offset:
    parts = np.array([complex(value).real, complex(value).imag])
    if not np.isfinite(parts).all() or (reader.parts == 1 and parts[1]):
        raise InputError(f"--offset {value:g}: give a finite number, which is real for real samples.")
    return Offset(parts[: reader.parts], "as given")


def stored_offset(facts: Facts, reader: RowReader) -> Offset:
    parts = np.array(facts.calibrated_offset or [0.0] * reader.parts)
    return Offset(parts, "from the model's calibration")


def _has_zero_mean(facts: Facts) -> bool:
    return facts.scenario["kind"] != "custom" or bool(facts.zero_mean_noise)


def nominal_offset(facts: Facts, reader: RowReader) -> Offset:
    """What is assumed until the samples show otherwise. Unsigned real values may be envelopes, which start at zero."""
    midscale = reader.recording.midscale if _has_zero_mean(facts) or reader.parts == 2 else 0.0
    return Offset(np.full(reader.parts, float(midscale)), "the converter's mid-scale" if midscale else "none was found")


def _unmeasured(nominal: Offset, reason: str) -> Offset:
    return Offset(nominal.parts, f"not estimated, since {reason} in your own scenario may have a mean; see --offset")


def _part_means(rows: Array, parts: int) -> Array:
    return np.asarray(rows.reshape(len(rows), parts, -1).mean(axis=2, dtype=float))


def _if_plain(means: Array, nominal: Offset, least_deviation: float, source: str) -> Offset:
    """The average of these rows' means, if Student's test tells it from the nominal offset."""
    centre = means[0] + (means - means[0]).mean(axis=0)
    if len(means) > 1:
        error = np.maximum(means.std(axis=0, ddof=1), least_deviation) / math.sqrt(len(means))
        if (np.abs(centre - nominal.parts) > error * special.stdtrit(len(means) - 1, 1 - FALSE_FIND / 2)).any():
            return Offset(centre, source)
    return nominal


def offset_of_noise(rows: Array, facts: Facts, reader: RowReader) -> Offset:
    nominal = nominal_offset(facts, reader)
    if not _has_zero_mean(facts):
        return _unmeasured(nominal, "the noise")
    return _if_plain(_part_means(rows, reader.parts), nominal, 0.0, "the mean of the noise")


def _majority(means: Array) -> Array:
    """The rows whose means agree with most others, which leaves out bursts of a carrier at zero frequency."""
    kept = means
    for _ in range(TRIM_ROUNDS):
        centre = np.median(kept, axis=0)
        # Means of a few counts tie, so that over half can equal their median.
        spread = DEVIATIONS_PER_MAD * np.median(np.abs(kept - centre), axis=0)
        spread = np.where(spread > 0, spread, kept.std(axis=0))
        kept = means[(np.abs(means - centre) <= TRIM_DEVIATIONS * spread).all(axis=1)]
    return kept


def _floor(levels: Array) -> tuple[float, float]:
    """The lowest mode of values whose noise has unit deviation, by mean shift, and its standard error."""
    floor = float(np.quantile(levels, FLOOR_QUANTILE, method="nearest"))
    for _ in range(FLOOR_STEPS):
        weights = np.exp(-0.5 * ((levels - floor) / FLOOR_KERNEL) ** 2)
        floor = float(weights @ levels / weights.sum())
    # With this kernel, the mode of normal values has 1.3 times the error of a mean of Σ weights of them.
    return floor, 1.3 / math.sqrt(weights.sum())


def _beside_constant_signal(means: Array, nominal: Offset, signal: Array, deviation: float) -> Offset:
    """A signal only raises a row's mean, in one direction. So the quietest rows show the offset, if any are quiet."""
    direction = signal / np.linalg.norm(signal)
    levels = (means - nominal.parts) @ direction / deviation
    across = _if_plain(means - np.outer(levels * deviation, direction), nominal, deviation, "estimated from the data")
    floor, error = _floor(levels)
    if abs(floor) < FLOOR_BIAS + FIND_DEVIATIONS * error:
        return across
    # Noise reaches as far below its level as above, and a signal does not.
    reach = np.linalg.norm(signal) / deviation
    above, below = int(np.sum(levels > floor + reach)), int(np.sum(levels < floor - reach))
    if floor < 0 or (above and special.bdtr(below, above + below, 0.5) < FALSE_FIND):
        return Offset(across.parts + floor * deviation * direction, "estimated from the data's quietest rows")
    return across._replace(
        source="none could be told from the signal",
        doubt=f"every row is raised by about {offset_text(floor * deviation * direction)}, which is either this "
        "detector's constant signal or a DC offset. It was taken for signal; --noise or --offset would settle it",
    )


def offset_in_data(rows: Array, facts: Facts, nominal: Offset, feature_power: float) -> Offset:
    """From rows that may hold signals, in noise of this power."""
    if facts.scenario["kind"] == "custom":
        return _unmeasured(nominal, "the noise or the signal")
    rows, parts = rows[:: math.ceil(len(rows) / MOST_ROWS)], len(nominal.parts)
    means, deviation = _part_means(rows, parts), math.sqrt(feature_power * parts / facts.features)
    if isinstance(scenario := scenario_of(facts), KnownSignal):
        waveform = scenario.waveform.astype(float)
        constant = _part_means(waveform[None], parts)[0]
        varying = waveform - np.repeat(constant, facts.features // parts)
        if varying @ varying < LEAST_VARYING_SHARE * (waveform @ waveform):
            amplitude = math.sqrt(linear(facts.snr_db) * feature_power / facts.feature_power)
            return _beside_constant_signal(means, nominal, amplitude * constant, deviation)
        # The part of the waveform that varies tells each row's amplitude, and so its share of the mean.
        means -= np.outer(rows @ varying / (varying @ varying), constant)
    return _if_plain(_majority(means), nominal, deviation, "estimated from the data")
