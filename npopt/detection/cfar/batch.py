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

# A signal's end is sought this many cells ahead, and then this many. One that lasts longer is left to the caller.
SIGHTS_CELLS = 128, 1024
# Each guess mends the signals that follow those which the last one mended.
MOST_GUESSES = 8
# The first guess is that successive cells are a signal if they lie this many times the scatter above the noise.
LOUD_DEVIATIONS = 5
# What a cell may be: noise, the first cell of a signal, or a later one.
NOISE, FIRST, LATER = 0, 1, 2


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
        self.levels = levels_of(ahead.lengths)
        is_loud = self.levels[:count] > noise.levels.mean() * (1 + LOUD_DEVIATIONS * rules.scatter)
        is_later = np.append(False, is_loud[1:] & is_loud[:-1] & bool(rules.hold))
        self._place(np.where(is_later, LATER, np.append(is_later[1:], False) * FIRST))
        self.scores = rules.scorer(ahead.values[: len(self)], self._line, self._references[self._places])

    def __len__(self) -> int:
        return len(self._kinds)

    def _place(self, kinds: Array) -> None:
        """Take the cells for these kinds, and work out the reference of each and the level before it."""
        self._kinds, is_noise = kinds, kinds == NOISE
        self._kept = np.flatnonzero(np.concatenate([np.ones(self._span, bool), is_noise]))
        self._references = sliding_window_view(self._kept, self._rules.scorer.count)
        self._places = is_noise.cumsum() - is_noise
        self._accepted_levels = np.concatenate([self._noise.levels, self.levels[: len(self)][is_noise]])
        self.before = excursions.levels_before(self._accepted_levels, self._places)

    def _score(self, tested: Array, places: Array) -> Array:
        return self._rules.scorer(self._ahead.values[tested], self._line, self._references[places])

    def _guess(self, kinds: Array) -> None:
        """Take the cells for these kinds instead, and score again those whose reference that changes."""
        changes = np.concatenate([np.zeros(self._span + 1, int), ((kinds == NOISE) != (self._kinds == NOISE)).cumsum()])
        self._place(kinds)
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
        ends = np.where(are_signals, NO_END, runs * (runs > 1))
        for sight in SIGHTS_CELLS:
            if len(sought := np.flatnonzero((ends == NO_END) & (starts + sight <= len(self.levels)))):
                levels = sliding_window_view(self.levels, sight)[starts[sought]]
                ends[sought] = excursions.rise_ends(levels, self.before[starts[sought]], rules.scatter)
        lengths = np.where(are_signals, np.maximum(ends, runs), ends)
        is_seen = (ends != NO_END) & (ends <= rules.hold) & (starts + np.maximum(lengths, RISE_CELLS) <= len(self))
        return np.where(is_seen, lengths, NO_END)

    def _short_signals(self) -> tuple[Array, int]:
        """The kinds of the cells as the scores show them, and the first alarm that starts something unknown."""
        may_start = (self.scores > self._rules.threshold) & (self._kinds != LATER)
        if not len(alarms := np.flatnonzero(may_start[: len(self._ahead) - 1])):
            return np.full(len(self), NOISE), len(self)
        are_risen = excursions.are_rises(self.levels, alarms, self.before[alarms], self._rules.scatter)
        # A lone alarm in steady noise joins the reference, or false alarms would bias that low.
        counts = are_risen | self._alarms_from(alarms, 2)[:, 1]
        if not len(starts := alarms[counts]):
            return np.full(len(self), NOISE), len(self)
        # An alarm that follows another is nearly always a part of its signal.
        is_first, lengths = np.diff(starts, prepend=-2) > 1, np.full(len(starts), NO_END)
        lengths[is_first] = self._signal_lengths(starts[is_first], are_risen[counts][is_first])
        stops = np.zeros(len(self), int)
        stops[starts] = starts + lengths
        at = np.arange(len(self))
        kinds = np.where(np.append(0, np.maximum.accumulate(stops)[:-1]) > at, LATER, (stops > at) * FIRST)
        return kinds, int(starts[(lengths == NO_END) & (kinds[starts] == NOISE)].min(initial=len(self)))

    def settle(self) -> tuple[int, bool]:
        """How many of the first cells have their final scores, and whether a dip begins at the next."""
        if not self._rules.hold:
            return len(self), False
        for guesses_left in reversed(range(MOST_GUESSES)):
            kinds, unknown = self._short_signals()
            dip = excursions.first_dip(self.levels, self.before * (self._kinds == NOISE), self._rules.scatter)
            wrong = int(np.flatnonzero(kinds != self._kinds).min(initial=len(self)))
            if dip < wrong or unknown <= wrong or not guesses_left:
                break
            self._guess(kinds)
        if wrong < len(self) and LATER in (kinds[wrong], self._kinds[wrong]):
            # A signal whose end is in doubt is left whole to the caller.
            wrong = int(np.flatnonzero(kinds[:wrong] == FIRST)[-1])
        return min(dip, unknown, wrong), dip <= min(unknown, wrong)

    def noise_after(self, count: int) -> Noise:
        """The noise as it stands after the first `count` cells."""
        place = int(np.sum(self._kinds[:count] == NOISE))
        cells = self._line[self._kept[place : place + self._span]]
        return Noise(cells, self._accepted_levels[place : place + HISTORY_CELLS])
