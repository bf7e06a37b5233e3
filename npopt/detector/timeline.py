"""Sums and extremes along a recording of any length, in a bounded number of equal bins."""

import numpy as np

from npopt.core.arrays import Array

# About one to a pixel of a figure.
MOST_BINS = 2048
# Enough parts to estimate a spread to a quarter, and few enough that each outlasts most dependence.
PARTS = 32


class Timeline:
    """`combine` merges the values in a bin, and `empty` is what it starts from. Bins double as the positions grow."""

    def __init__(self, columns: int, combine: np.ufunc = np.add, empty: float = 0.0) -> None:
        self._combine, self._empty = combine, empty
        self._bins = np.full((columns, MOST_BINS), empty)
        self.width, self._end = 1, 0

    def add(self, positions: Array, *columns: Array) -> None:
        """The positions rise, and each column has one value for each."""
        self._end = int(positions[-1]) + 1
        while self._end > self.width * MOST_BINS:
            merged = self._combine(self._bins[:, ::2], self._bins[:, 1::2])
            self._bins, self.width = np.hstack([merged, np.full_like(merged, self._empty)]), 2 * self.width
        edges = np.arange(int(positions[0]) // self.width * self.width, self._end, self.width)
        starts = np.unique(np.searchsorted(positions, edges))
        bins = positions[starts] // self.width
        for totals, values in zip(self._bins, columns, strict=True):
            totals[bins] = self._combine(totals[bins], self._combine.reduceat(values, starts, dtype=float))

    @property
    def bins(self) -> Array:
        """[columns, bins], up to the last position."""
        return self._bins[:, : -(-self._end // self.width)]

    def parts(self, most: int = PARTS) -> Array:
        """[columns, parts], from the bins whose first column, a count, is not zero."""
        filled = self.bins[:, self.bins[0] > 0]
        pieces = np.array_split(filled, min(most, filled.shape[1]), axis=1)
        return np.stack([self._combine.reduce(piece, axis=1) for piece in pieces], axis=1)


def jackknife_error(leaving_one_out: Array) -> float:
    """The standard error of a statistic, from its values without each part in turn."""
    return float(np.sqrt((len(leaving_one_out) - 1) * leaving_one_out.var()))
