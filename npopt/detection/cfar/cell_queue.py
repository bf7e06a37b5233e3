"""A queue of the cells under test that have been read but not yet reported, for a window that must look ahead."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from npopt.core.arrays import Array
from npopt.recordings import Rows


class Scored(NamedTuple):
    """Rows with their scores. `in_level_change` marks those in which the reference takes on a higher level of noise."""

    rows: Rows
    scores: Array
    in_level_change: Array | None = None


@dataclass(frozen=True)
class Stretch:
    """Successive cells along a recording: the centred samples of each, and the length of that vector."""

    values: Array
    lengths: Array

    def __getitem__(self, some: slice | Array) -> Stretch:
        return Stretch(self.values[some], self.lengths[some])

    def __len__(self) -> int:
        return len(self.lengths)


def joined(*stretches: Stretch) -> Stretch:
    return Stretch(*map(np.concatenate, zip(*((each.values, each.lengths) for each in stretches), strict=True)))


class CellQueue:
    """The cells along a recording, read only as far ahead as is asked. Positions count from the first one still held.

    `captures` has the capture of each cell, and `at` is the first cell that has no score yet.
    """

    def __init__(self, blocks: Iterable[tuple[Rows, Stretch, Array]], cell_features: int, cells_behind: int) -> None:
        self._blocks, self._cells_behind = iter(blocks), cells_behind
        self.cells = Stretch(np.empty((0, cell_features), np.float32), np.empty(0, np.float32))
        self.captures, self._scores = np.empty(0, int), np.empty(0, np.float32)
        self._is_scored = self._in_level_change = np.empty(0, bool)
        self._waiting = deque[Rows]()
        self.at = self._answered = self.unscored = 0

    def fill(self, count: int) -> bool:
        """Read until this many cells lie ahead. Returns whether the recording has them."""
        fresh, missing = [], self.at + count - len(self.cells)
        while missing > 0 and (block := next(self._blocks, None)):
            fresh.append(block)
            missing -= len(block[1])
        if fresh:
            rows, stretches, captures = zip(*fresh, strict=True)
            kept, added = slice(max(self._answered - self._cells_behind, 0), None), (0, sum(map(len, stretches)))
            self._waiting += rows
            self.cells, self.captures = (
                joined(self.cells[kept], *stretches),
                np.concatenate([self.captures[kept], *captures]),
            )
            self._scores, self._is_scored, self._in_level_change = (
                np.pad(each[kept], added) for each in (self._scores, self._is_scored, self._in_level_change)
            )
            self.at, self._answered = self.at - kept.start, self._answered - kept.start
        return missing <= 0

    def ahead(self, count: int) -> Stretch:
        """The next `count` cells, or as many of them as their capture has."""
        self.fill(count)
        captures = self.captures[self.at : self.at + count]
        return self.cells[self.at : self.at + int(captures.searchsorted(captures[0], "right"))]

    def give(self, scores: Array, *, is_scored: Array | bool = True, in_level_change: bool = False) -> None:
        """Set the scores of the next cells, and move on past them."""
        some = slice(self.at, self.at + len(scores))
        self._scores[some], self._is_scored[some], self._in_level_change[some] = scores, is_scored, in_level_change
        self.at = some.stop

    def answers(self) -> Iterator[Scored]:
        """The blocks whose cells have all been passed, without the cells that could not be scored."""
        while self._waiting and (stop := self._answered + len(self._waiting[0].numbers)) <= self.at:
            rows, some, self._answered = self._waiting.popleft(), slice(self._answered, stop), stop
            scores, kept, in_change = self._scores[some], self._is_scored[some], self._in_level_change[some]
            self.unscored += int((~kept).sum())
            if kept.all():
                yield Scored(rows, scores, in_change)
            elif kept.any():
                yield Scored(
                    replace(rows, values=rows.values[kept], numbers=rows.numbers[kept]), scores[kept], in_change[kept]
                )
