"""The classical detectors that hold their P_FA in noise of any power."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from npopt.core.arrays import Array, chunks
from npopt.scenarios.front_end import LEAST_RATIO, Cells, Normalising, Values, length
from npopt.scenarios.statistics import Statistic

Kind = Literal["cell-averaging", "greatest-of", "smallest-of", "ordered-statistic", "normalised-matched-filter"]


@dataclass(frozen=True)
class Cfar:
    """A cell's `statistic` over an estimate of the noise's level, as an amplitude. `rank` counts from the quietest."""

    kind: Kind
    front_end: Normalising
    statistic: Callable[[Values], Values]
    rank: int = 0

    @property
    def name(self) -> str:
        if self.kind == "ordered-statistic":
            return f"ordered-statistic CFAR of rank {self.rank} in {self.front_end.reference_cells}"
        if self.kind != "normalised-matched-filter":
            return f"{self.kind} CFAR"
        filters = self.statistic.filters if isinstance(self.statistic, Statistic) else None
        return "normalised filter bank" if filters is not None and filters.shape[1] > 2 else "normalised matched filter"

    def _level(self, lengths: Values) -> Values:
        if self.kind == "ordered-statistic":
            return np.sort(lengths, axis=1)[:, self.rank - 1 : self.rank]
        half = lengths.shape[1] // 2
        sides = [lengths] if self.kind == "cell-averaging" else [lengths[:, :half], lengths[:, half:]]
        first, *others = (length(side) * side.shape[1] ** -0.5 for side in sides)
        if not others:
            return first
        return (
            np.maximum(first, others[0]) if self.kind == "greatest-of" else -1 * np.maximum(-1 * first, -1 * others[0])
        )

    def of(self, cells: Cells) -> Values:
        """[rows]."""
        front = self.front_end
        if self.kind == "normalised-matched-filter":
            cosine = self.statistic(front.over(cells.tested, front.length(cells.tested))) * front.cell_features**-0.5
            # The cotangent orders rows as the cosine does, and keeps growing with the signal.
            return (cosine / np.sqrt(np.maximum(1 - cosine * cosine, LEAST_RATIO))).reshape(-1)
        assert cells.reference
        return self.statistic(front.over(cells.tested, self._level(cells.reference.lengths))).reshape(-1)

    def __call__(self, z: Array) -> Array:
        z = z.astype(np.float32, copy=False)
        return np.concatenate([self.of(self.front_end.cells(z[piece])) for piece in chunks(*z.shape)])


def kinds_that_apply(front_end: Normalising, statistic: Statistic) -> list[Kind]:
    count, filters = front_end.reference_cells, statistic.filters
    # The matched filter needs some dimension of the cell that the signal leaves free.
    spare = filters is not None and front_end.cell_features > (1 if statistic.is_coherent else 2)
    applies: dict[Kind, bool] = {
        "cell-averaging": count > 0,
        "greatest-of": count > 1,
        "smallest-of": count > 1,
        "ordered-statistic": count > 1,
        "normalised-matched-filter": spare,
    }
    return [kind for kind, does in applies.items() if does]
