"""The files of one search: its rounds of trials, its confirmation and its pick's weights."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from npopt.errors import InputError, NpoptError
from npopt.results import Confirmation, Round, Trial
from npopt.settings.study import Cell
from npopt.store.files import read_model, write_model, write_whole
from npopt.weights import Weights

REPORT_PAGE = Path("report", "report.html")


class CellRecord:
    def __init__(self, folder: Path, index: int, cell: Cell) -> None:
        self.folder, self.index = folder, index
        self.settings, self.swept, self.label = cell.settings, cell.swept, cell.label
        self.report_page = folder / REPORT_PAGE
        self.theory_table, self.detector = folder / "theory.json", folder / "detector.onnx"
        self._confirmation, self._weights = folder / "confirmation.json", folder / "pick.npz"

    def _round_path(self, first_trial: int) -> Path:
        return self.folder / "rounds" / f"{first_trial:06d}.json"

    def rounds(self, start: int = 0) -> Iterator[Round]:
        """The rounds that hold trial `start` and all later ones."""
        firsts = sorted(int(path.stem) for path in (self.folder / "rounds").glob("[0-9]*.json"))
        expected = max((first for first in firsts if first <= start), default=0)
        for first in firsts[firsts.index(expected) if expected else 0 :]:
            if first != expected:
                raise NpoptError(f"{self._round_path(expected)} is missing. Restore it from a copy.")
            stored = read_model(self._round_path(first), Round)
            expected += len(stored.trials)
            yield stored

    def round_of(self, number: int) -> Round:
        if not 0 <= number < self.trial_count():
            raise InputError(f"--trial {number}: the study has {self.trial_count()} trials, numbered from 0.")
        return next(self.rounds(number))

    def trials(self) -> list[Trial]:
        return [trial for stored in self.rounds() for trial in stored.trials]

    def trial_count(self) -> int:
        return sum(last.trials[-1].number + 1 for last in self.rounds(start=2**63))

    def add_round(self, finished: Round) -> None:
        write_model(self._round_path(finished.trials[0].number), finished)

    def confirmation(self) -> Confirmation | None:
        """The confirmation, unless it is missing or the study has since been extended."""
        if not self._confirmation.exists():
            return None
        stored = read_model(self._confirmation, Confirmation)
        current = (self.settings.search.trials, self.settings.confirmation)
        return stored if (stored.trials, stored.settings) == current else None

    def save_confirmation(self, confirmation: Confirmation, weights: Weights | None) -> None:
        """What was made from the old confirmation goes first, so the two are never seen together."""
        for stale in (
            self._confirmation,
            self._weights,
            self.detector,
            self.report_page,
            *self.report_page.parent.glob("*"),
        ):
            stale.unlink(missing_ok=True)
        if weights:
            packed = io.BytesIO()
            np.savez(packed, *weights.layers, activation=weights.activation)
            write_whole(self._weights, packed.getvalue())
        write_model(self._confirmation, confirmation)

    def pick_weights(self) -> Weights | None:
        """The best of the measured pick's confirmation networks, unless they all diverged."""
        if not self._weights.exists():
            return None
        with np.load(self._weights, allow_pickle=False) as packed:
            layers = tuple(packed[f"arr_{depth}"] for depth in range(len(packed) - 1))
            return Weights(layers, str(packed["activation"]))
