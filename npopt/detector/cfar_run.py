"""One pass of a scale-invariant detector over a recording. It needs the offset, but no noise power."""

import math
from collections.abc import Iterator

import numpy as np

from npopt.core.arrays import Array
from npopt.core.errors import InputError
from npopt.core.progress import Progress
from npopt.detector import traits
from npopt.detector.feeding import row_reader
from npopt.detector.model import Detector, NoiseTraits
from npopt.detector.noise_check import NoiseCheck
from npopt.detector.offset import Offset, given_offset, nominal_offset, offset_in_data, stored_offset
from npopt.detector.power import row_powers
from npopt.detector.staged import StagedScorer
from npopt.detector.windows import Side, Slider, Window, quiet_cells
from npopt.recordings import Recording, RowReader, Rows
from npopt.scenarios.front_end import USUAL_GUARD_CELLS

USUAL_HOLD_CELLS, MOST_GUARD_CELLS = 100_000, 10_000
MOVED_DEVIATIONS = 0.5
# Undetected cells are kept, so many from each block, to tell whether the noise is of the model's kind.
QUIET_CELLS_PER_BLOCK, MOST_QUIET_VALUES = 8192, 1 << 20


def refuse_window_options(why: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"--{given[0]} is for choosing reference cells, but {why}. Leave it out.")


class CfarRun:
    def __init__(
        self,
        detector: Detector,
        recording: Recording,
        progress: Progress,
        offset: complex | None,
        side: str | None = None,
        guard: int | None = None,
        hold: int | None = None,
    ) -> None:
        facts, count = detector.facts, detector.facts.reference_cells
        self.facts, self.unit = facts, detector.updated(calibrated_offset=None, calibrated_feature_power=None)
        self.reader = cells = row_reader(recording, facts.of_one_cell(), progress)
        self.survey = cells.survey()
        self.offset = self._offset() if offset is None else given_offset(offset, cells)
        self.slider: Slider | None = None
        self._quiet: list[Array] = []
        if count and {length for _, length in recording.captures or ()} == {cells.width * (1 + count)}:
            refuse_window_options("each line of the recording is a whole row", window=side, guard=guard, hold=hold)
            self.reader = RowReader(recording, cells.width * (1 + count), progress)
        elif count:
            window = _window(recording, side, guard, hold, facts.pfa)
            self.slider = Slider(StagedScorer(self.unit), window, facts.threshold, cells.is_table)
        else:
            refuse_window_options("this model has none", window=side, guard=guard, hold=hold)

    def _offset(self) -> Offset:
        cell, reader = self.facts.of_one_cell(), self.reader
        nominal = stored_offset(cell, reader) if cell.calibrated_offset else nominal_offset(cell, reader)
        if self.facts.reference_cells and cell.scenario["kind"] != "custom":
            # Most cells must be free of signal, or there would be no reference. So their mean is the offset.
            cell = cell.model_copy(update={"scenario": {"kind": "gaussian"}})
        parts = self.survey.reshape(len(self.survey), reader.parts, -1)
        centre = np.median(parts[:: math.ceil(parts.size / MOST_QUIET_VALUES)], axis=(0, 2))
        power = float(np.median(row_powers((parts - centre[:, None]).reshape(len(parts), -1))))
        found = offset_in_data(self.survey, cell, nominal, power) if power else nominal
        # Clutter can hold a mean for long stretches, so an offset that was measured on noise alone is kept unless
        # the rows are far from it, as after a change of gain.
        is_near = np.linalg.norm(found.parts - nominal.parts) < MOVED_DEVIATIONS * power**0.5
        return nominal if cell.calibration_rows and is_near else found

    def centred(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(values - self.offset.over(values.shape[1]).astype(values.dtype), np.float32)

    def _by_cell(self, values: Array) -> Array:
        """The reader gives a line's real parts and then its imaginary parts, and a row has them cell by cell."""
        by_part = values.reshape(len(values), self.reader.parts, 1 + self.facts.reference_cells, -1)
        return by_part.swapaxes(1, 2).reshape(values.shape)

    def scored(self, doing: str) -> Iterator[tuple[Rows, Array]]:
        blocks, scored = ((rows, self.centred(rows.values)) for rows in self.reader.rows(doing)), 0
        passes = (
            self.slider.scores(blocks) if self.slider else ((r, self.unit.score(self._by_cell(z))) for r, z in blocks)
        )
        for rows, scores in passes:
            scored += len(scores)
            if sum(each.size for each in self._quiet) < MOST_QUIET_VALUES:
                self._keep_quiet(rows, ~self.unit.decide(scores))
            yield rows, scores
        if not scored:
            assert self.slider
            needed = self.slider.scorer.count + 2 * self.slider.window.guard + 1
            raise InputError(
                f"{self.reader.recording.name} has no capture of {needed} cells: one under test, its guard cells and "
                "its reference. Check --axis, or lower --guard."
            )

    def _keep_quiet(self, rows: Rows, undetected: Array) -> None:
        lag = self.slider.window.guard + 1 + self.slider.scorer.count // 2 if self.slider else 0
        both = np.flatnonzero(undetected[lag:] & undetected[: max(len(undetected) - lag, 0)])
        if len(chosen := both[:: len(both) // QUIET_CELLS_PER_BLOCK + 1]):
            pairs = [self.centred(rows.values[each]) for each in (chosen, chosen + lag)]
            self._quiet.append(
                np.array(pairs if self.slider else [self._by_cell(pairs[0])[:, : self.facts.cell_features]])
            )

    def traits(self) -> NoiseTraits | None:
        """Of the cells that the last pass left undetected."""
        # Interferers that go undetected would scatter the power too.
        kept = slice(1 if self.facts.scenario.get("interferer_probability") else None)
        return traits.shapes_alone(*np.concatenate(self._quiet, axis=1)[kept]) if self._quiet else None

    def check(self) -> NoiseCheck:
        expected = traits.expected_shapes(self.facts.of_one_cell())
        if not (expected and (found := self.traits())):
            return NoiseCheck(None)
        if fault := traits.shape_fault_between(found, expected):
            return NoiseCheck(False, f"{self.reader.recording.name} is not the noise of this model: {fault}")
        return NoiseCheck(None if self.offset.doubt else True)

    def described(self) -> str | None:
        """Where the reference cells came from, and what was done at the ends."""
        count = self.facts.reference_cells
        if not self.slider:
            return f"the {count} cells that follow the first in each line" if count else None
        side, guard, hold, _ = self.slider.window
        if side == "both":
            return (
                f"{count} cells, half on each side, beyond {guard} guard cells; near an end, more from the other side"
            )
        held = f", held through alarms of up to {hold:_} cells" * bool(hold)
        start = f"the first {count + guard} of a capture also look ahead"
        return f"{count} past cells, beyond {guard} guard cells{held}; {start}"


def _window(recording: Recording, side: str | None, guard: int | None, hold: int | None, pfa: float) -> Window:
    """A stream in time looks back, so that a long burst is not its own reference. An array may be a range profile."""
    if side not in (None, "both", "past"):
        raise InputError(f"--window {side}: use both or past.")
    is_stream = recording.rate_hz or recording.format not in ("npy", "npz", "mat", "hdf5", "csv")
    chosen: Side = "past" if side == "past" or (is_stream and not side) else "both"
    if guard is not None and not 0 <= guard <= MOST_GUARD_CELLS:
        raise InputError(f"--guard {guard}: give 0 to {MOST_GUARD_CELLS:_} cells.")
    if hold is not None and (hold < 0 or chosen == "both"):
        raise InputError(f"--hold {hold}: give a number of cells, 0 or more, together with --window past.")
    guard, hold = USUAL_GUARD_CELLS if guard is None else guard, USUAL_HOLD_CELLS if hold is None else hold
    return Window(chosen, guard, hold, quiet_cells(pfa))
