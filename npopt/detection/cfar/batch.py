"""Score many cells at once against the noise before each, and pass over all the short signals among them together.

A signal's cells are held out of the reference, so each score depends on the signals before it, and finding a signal
depends on the scores. The batch guesses which cells are held, scores them all on that guess, and finds the signals that
those scores show. Up to the first cell where the two differ, the result is that of going one cell at a time.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npopt.core.arrays import Array
from npopt.detection.cfar import excursions
from npopt.detection.cfar.cell_queue import Stretch, joined
from npopt.detection.cfar.excursions import HISTORY_CELLS, NO_END, RISE_CELLS, levels_of
from npopt.detection.cfar.staged import StagedScorer

# A signal is short if it is seen to end within this many cells.
SHORT_CELLS = 128
# Each guess mends the signals that follow those which the last one mended. Most batches need three.
MOST_GUESSES = 8


class Rules(NamedTuple):
    """What decides an alarm, a rise or a dip. With a `hold` of 0, every cell joins the reference."""

    scorer: StagedScorer
    threshold: np.float32
    scatter: float
    hold: int


class Noise(NamedTuple):
    """What was last taken for noise: the `cells` of the reference with its guard cells, and a few more `levels`."""

    cells: Stretch
    levels: Array


class Batch:
    """The first `count` cells of those `ahead`, with their `scores` and the noise's level `before` each."""

    def __init__(self, rules: Rules, noise: Noise, ahead: Stretch, count: int) -> None:
        self._rules, self._noise, self._ahead = rules, noise, ahead
        self._line, self._span = joined(noise.cells, ahead), len(noise.cells)
        self.levels, self._held = levels_of(ahead.lengths), np.zeros(min(count, len(ahead)), bool)
        self._place()
        self.scores = rules.scorer(ahead.values[: len(self)], self._line, self._references)

    def __len__(self) -> int:
        return len(self._held)

    def _place(self) -> None:
        """Work out which cells are taken for noise, and so each cell's reference and the level before it."""
        is_noise = ~self._held
        self._kept = np.flatnonzero(np.concatenate([np.ones(self._span, bool), is_noise]))
        self._references = sliding_window_view(self._kept, self._rules.scorer.count)
        self._places = is_noise.cumsum() - is_noise
        self._accepted_levels = np.concatenate([self._noise.levels, self.levels[: len(self)][is_noise]])
        self.before = excursions.levels_before(self._accepted_levels, self._places)

    def _score(self, tested: Array, places: Array) -> Array:
        return self._rules.scorer(self._ahead.values[tested], self._line, self._references[places])

    def _guess(self, held: Array) -> None:
        """Hold these cells out, and score again those whose reference that changes."""
        changes = np.concatenate([np.zeros(self._span + 1, int), (held != self._held).cumsum()])
        self._held = held
        self._place()
        stale = np.flatnonzero(changes[self._span : -1] > changes[self._kept[self._places]])
        self.scores[stale] = self._score(stale, self._places[stale])

    def _alarms_from(self, starts: Array, count: int) -> Array:
        """Whether each of the `count` cells from a start on alarms against the start's reference."""
        tested = np.minimum(starts[:, None] + np.arange(count), len(self._ahead) - 1)
        places = self._places[starts].repeat(count).reshape(tested.shape)
        scores = self.scores.take(tested, mode="clip")
        is_new = (self._places.take(tested, mode="clip") != places) | (tested >= len(self))
        scores[is_new] = self._score(tested[is_new], places[is_new])
        return np.asarray(scores > self._rules.threshold)

    def _signal_lengths(self, starts: Array, are_risen: Array) -> Array:
        """The cells to hold from each start on: 0 for a lone alarm, and `NO_END` where the batch cannot tell."""
        rules = self._rules
        runs, are_signals = excursions.first_runs(self._alarms_from(starts, RISE_CELLS), are_risen, rules.hold)
        lengths, followed = runs * (runs > 1), starts[are_signals]
        levels = self.levels.take(followed[:, None] + np.arange(SHORT_CELLS), mode="clip")
        ends = excursions.rise_ends(levels, self.before[followed], rules.scatter)
        lengths[are_signals] = np.where((ends == NO_END) | (ends > rules.hold), NO_END, ends.clip(runs[are_signals]))
        is_in_sight = (starts + SHORT_CELLS <= len(self._ahead)) & (starts + lengths <= len(self))
        return np.where(is_in_sight, lengths, NO_END)

    def _short_signals(self) -> tuple[Array, int]:
        """The cells of the short signals that the scores show, and the first alarm that starts anything else."""
        is_free = self.scores > self._rules.threshold
        is_free[1:] &= ~(self._held[1:] & self._held[:-1])
        alarms = np.flatnonzero(is_free[: len(self._ahead) - 1])
        are_risen = excursions.are_rises(self.levels, alarms, self.before[alarms], self._rules.scatter)
        # A lone alarm in steady noise joins the reference, or false alarms would bias that low.
        counts = are_risen | self._alarms_from(alarms, 2)[:, 1]
        if not len(starts := alarms[counts]):
            return np.zeros(len(self), bool), len(self)
        # An alarm that follows another is nearly always a part of its signal.
        is_first, lengths = np.diff(starts, prepend=-2) > 1, np.full(len(starts), NO_END)
        lengths[is_first] = self._signal_lengths(starts[is_first], are_risen[counts][is_first])
        begun, ended = (np.bincount(each, minlength=len(self) + 1) for each in (starts, starts + lengths.clip(0)))
        held = (begun - ended).cumsum()[:-1] > 0
        return held, int(starts[(lengths == NO_END) & ~held[starts]].min(initial=len(self)))

    def settle(self) -> tuple[int, bool]:
        """How many of the first cells have their final scores, and whether a dip begins at the next."""
        if not self._rules.hold:
            return len(self), False
        for guesses_left in reversed(range(MOST_GUESSES)):
            held, other = self._short_signals()
            dip = excursions.first_dip(self.levels, self.before * ~self._held, self._rules.scatter)
            wrong = int(np.flatnonzero(held != self._held).min(initial=len(self) + 1))
            if min(dip, other) < wrong or not guesses_left:
                break
            self._guess(held)
        # A signal whose end is in doubt is left whole for the next batch.
        sure = int(np.flatnonzero(~self._held[:wrong]).max(initial=-1)) + 1 if wrong < len(self) else len(self)
        return min(dip, other, sure), dip <= min(other, sure)

    def noise_after(self, count: int) -> Noise:
        """The noise as it stands after the first `count` cells."""
        place = count - int(self._held[:count].sum())
        cells = self._line[self._kept[place : place + self._span]]
        return Noise(cells, self._accepted_levels[place : place + HISTORY_CELLS])
