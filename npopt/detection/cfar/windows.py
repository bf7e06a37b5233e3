"""Choose the reference cells of each cell under test along a recording, and score it against them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from npopt.core.arrays import Array
from npopt.detection.cfar import excursions
from npopt.detection.cfar.batch import SIGHTS_CELLS, Batch, Noise, Rules
from npopt.detection.cfar.cell_queue import CellQueue, Scored, Stretch
from npopt.detection.cfar.excursions import (
    HISTORY_CELLS,
    LONGEST_FADE_CELLS,
    NO_END,
    RECENT_CELLS,
    RISE_CELLS,
    levels_of,
)
from npopt.detection.cfar.staged import StagedScorer
from npopt.front_ends import around

# Cells are scored ahead in case no dip or long rise begins among them: twice as many as passed without one last time.
FEWEST_AHEAD, MOST_AHEAD = 128, 16_384


class Window(NamedTuple):
    """Where the reference cells lie: on "both" sides or in the "past", beyond `guard` guard cells.

    A past reference is held through a signal or a dip for at most `hold` cells.
    """

    side: str
    guard: int
    hold: int


def fewest_cells(scorer: StagedScorer, window: Window) -> int:
    """The length of the shortest capture that can be scored: one cell under test, its guard cells and its reference."""
    return scorer.count + 2 * window.guard + 1


def two_sided_scores(queue: CellQueue, scorer: StagedScorer, window: Window) -> Iterator[Scored]:
    """Score every cell under test against reference cells on both its sides."""
    reach = fewest_cells(scorer, window)
    while queue.fill(1):
        stop = len(queue.cells) - reach if queue.fill(reach + 1) else len(queue.cells)
        edges, tested = np.flatnonzero(np.diff(queue.captures, prepend=-1, append=-1)), np.arange(queue.at, stop)
        starts, ends = (np.repeat(each, np.diff(edges))[queue.at : stop] for each in (edges[:-1], edges[1:]))
        fits, scores = ends - starts >= reach, np.zeros(len(tested), np.float32)
        references = around(tested[fits], starts[fits], ends[fits], scorer.count, window.guard)
        scores[fits] = scorer(queue.cells.values[tested[fits]], queue.cells, references)
        queue.give(scores, is_scored=fits)
        yield from queue.answers()


class PastWindow:
    """Scores every cell under test against the latest cells of noise before it.

    The cells of a dip, and those of a rise that ends, are scored against the reference from before them and never join
    it. Where the power does not come back, the reference slides on into the new level. `level_changes` counts the times
    that it rose so.
    """

    def __init__(
        self, queue: CellQueue, scorer: StagedScorer, window: Window, threshold: float, scatter: float
    ) -> None:
        self._queue, self._scorer, self._window = queue, scorer, window
        self._rules, self._span = (
            Rules(scorer, np.float32(threshold), scatter, window.hold),
            scorer.count + window.guard,
        )
        self._scatter, self._noise = scatter, Noise(queue.cells, np.empty(0))
        self._capture: int | None = None
        self._batch, self.level_changes = FEWEST_AHEAD, 0

    def scores(self) -> Iterator[Scored]:
        queue = self._queue
        while queue.fill(1):
            if queue.captures[queue.at] == self._capture:
                self._slide()
            else:
                self._start_capture()
            yield from queue.answers()

    def _start_capture(self) -> None:
        """Score a capture's first cells, which have too little past and so look to both sides.

        Any that are dead, in a fade-in or in a dip are scored against later cells.
        """
        queue, fewest = self._queue, fewest_cells(self._scorer, self._window)
        cells = queue.ahead(LONGEST_FADE_CELLS + fewest)
        if len(cells) < fewest:
            queue.give(np.zeros(len(cells), np.float32), is_scored=False)
            return
        levels = levels_of(cells.lengths)
        unsettled = excursions.unsettled_cells(levels, self._scatter, self._span) if self._window.hold else 0
        start = min(unsettled, len(cells) - fewest)
        self._noise = Noise(cells[start : start + self._span], excursions.steady_history(levels[start:][:RECENT_CELLS]))
        if start:
            queue.give(self._held_scores(cells[:start]))
        if start == LONGEST_FADE_CELLS:
            return
        self._capture, tested = int(queue.captures[queue.at]), np.arange(self._span)
        references = start + around(
            tested, 0 * tested, 0 * tested + len(cells) - start, self._scorer.count, self._window.guard
        )
        queue.give(self._scorer(self._noise.cells.values, cells, references))

    def _held_scores(self, cells: Stretch) -> Array:
        count = self._scorer.count
        return self._scorer(cells.values, self._noise.cells, np.broadcast_to(np.arange(count), (len(cells), count)))

    def _slide(self) -> None:
        """Score a batch, up to the first cell at which a dip or a long rise may begin."""
        batch = Batch(self._rules, self._noise, self._queue.ahead(self._batch + SIGHTS_CELLS[-1]), self._batch)
        taken, is_dip = batch.settle()
        self._queue.give(batch.scores[:taken])
        self._noise, self._batch = batch.noise_after(taken), min(max(2 * taken, FEWEST_AHEAD), MOST_AHEAD)
        if taken < len(batch) and batch.scores[taken] > self._rules.threshold:
            self._pass_alarms(batch.before[taken : taken + 1])
        elif taken < len(batch) and is_dip:
            self._pass_dip(float(batch.before[taken]))

    def _accept(self, count: int, in_level_change: bool = False) -> Array:
        """Score the next cells, and take them for noise whatever they hold. Returns their levels."""
        batch = Batch(self._rules._replace(hold=0), self._noise, self._queue.ahead(count), count)
        self._queue.give(batch.scores, in_level_change=in_level_change)
        self._noise = batch.noise_after(len(batch))
        return batch.levels

    def _follow(self, end_of: Callable[[Array, bool], int], farthest: int) -> int:
        """Look further and further ahead, until `end_of` finds an end in the levels or there is no more to see."""
        count = SIGHTS_CELLS[0]
        while True:
            cells = self._queue.ahead(count)
            end = end_of(levels_of(cells.lengths), len(cells) < count)
            if end != NO_END or len(cells) < count or count >= farthest:
                return end
            count = min(8 * count, farthest)

    def _pass_dip(self, before: float) -> None:
        start, bottom = excursions.dip_bottom(levels_of(self._queue.ahead(RECENT_CELLS).lengths))

        def end_of(levels: Array, reaches_capture_end: bool) -> int:
            dead = excursions.dead_cells(levels[start:])
            return dead or excursions.dip_end(levels[start:], before, bottom, self._scatter, reaches_capture_end)

        end = self._follow(end_of, round(self._window.hold / excursions.DIP_RETURN_SHARE) + HISTORY_CELLS)
        if end == NO_END:
            self._change_level(start, has_risen=False)
        else:
            self._queue.give(self._held_scores(self._queue.ahead(start + max(end, 1))))

    def _pass_alarms(self, before: Array) -> None:
        """Score the cells from an alarm on, as a lone alarm, a signal or a change of level."""
        queue, hold, scatter = self._queue, self._window.hold, self._scatter
        cells = queue.ahead(RISE_CELLS)
        scores = self._held_scores(cells)
        is_risen = excursions.are_rises(levels_of(cells.lengths), np.zeros(1, int), before, scatter)
        (run,), (is_signal,) = excursions.first_runs(scores[None] > self._rules.threshold, is_risen, hold)
        if is_signal:
            farthest = round(hold * (1 + 2 * excursions.RISE_RETURN_SHARE)) + HISTORY_CELLS
            end = self._follow(lambda at, last: int(excursions.rise_ends(at[None], before, scatter, last)[0]), farthest)
            if end == NO_END or end > hold:
                following = levels_of(queue.ahead(LONGEST_FADE_CELLS).lengths)
                self._change_level(excursions.unsettled_cells(following, scatter, self._span), has_risen=True)
            else:
                queue.give(self._held_scores(queue.ahead(max(end, run, 1))))
        elif run > 1:
            queue.give(scores[:run])
        else:
            self._accept(1)

    def _change_level(self, unsettled: int, has_risen: bool) -> None:
        """Slide as any CFAR does, past the unsettled cells and until the reference is all of the new level."""
        levels = self._accept(unsettled + max(self._span, RISE_CELLS), in_level_change=has_risen)
        self._noise = Noise(self._noise.cells, excursions.steady_history(levels[min(unsettled, len(levels) - 1) :]))
        self.level_changes += has_risen
