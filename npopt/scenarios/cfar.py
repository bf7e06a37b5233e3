"""The classical detectors that hold their P_FA in noise of any power. Each score is an amplitude."""

from dataclasses import dataclass

import numpy as np

from npopt.scenarios.classical import Classical
from npopt.scenarios.front_end import LEAST_RATIO, Cells, FrontEnd, Normalising, Values, length
from npopt.scenarios.statistics import Statistic

NORMALISED = "normalised-matched-filter"
# The best rank is sought among this many, from the middle up. Neighbours differ by hundredths of a dB.
MOST_RANKS = 12


@dataclass(frozen=True, eq=False)
class Cfar(Classical):
    """A cell's `statistic` over the level of its reference cells. `rank` counts from the quietest."""

    front_end: Normalising
    statistic: Statistic
    rank: int = 0

    def _level(self, lengths: Values) -> Values:
        if self.rank:
            return np.sort(lengths, axis=1)[:, self.rank - 1 : self.rank]
        half = lengths.shape[1] // 2
        sides = [lengths] if self.kind == "cell-averaging" else [lengths[:, :half], lengths[:, half:]]
        levels = [length(side) * side.shape[1] ** -0.5 for side in sides]
        return levels[0] if len(sides) == 1 else (np.maximum if self.kind == "greatest-of" else np.minimum)(*levels)

    def of(self, cells: Cells) -> Values:
        assert cells.reference
        return self.statistic(self.front_end.over(cells.tested, self._level(cells.reference.lengths))).reshape(-1)


@dataclass(frozen=True, eq=False)
class NormalisedFilter(Classical):
    """The cotangent of the angle between cell and signal. It orders cells as the cosine does, but has no ceiling."""

    statistic: Statistic

    def of(self, cells: Cells) -> Values:
        cosine = self.statistic(self.statistic.direction(cells.tested))
        return (cosine / np.sqrt(np.maximum(1 - cosine * cosine, LEAST_RATIO))).reshape(-1)


def normalised_filters(front_end: FrontEnd, statistic: Statistic) -> dict[str, list[Classical]]:
    """It needs a signal of known form, and some dimension of the cell that the signal leaves free."""
    if statistic.filters is None or front_end.cell_features <= (1 if statistic.is_coherent else 2):
        return {}
    name = "normalised filter bank" if statistic.filters.shape[1] > 2 else "normalised matched filter"
    return {NORMALISED: [NormalisedFilter(NORMALISED, name, front_end, statistic)]}


def cfar_detectors(front_end: Normalising, statistic: Statistic) -> dict[str, list[Classical]]:
    """Each kind that applies, in every variant."""
    count, found = front_end.reference_cells, dict[str, list[Classical]]()
    for kind, fewest_cells in (("cell-averaging", 1), ("greatest-of", 2), ("smallest-of", 2)):
        if count >= fewest_cells:
            found[kind] = [Cfar(kind, f"{kind} CFAR", front_end, statistic)]
    if count > 1:
        kind, ranks = "ordered-statistic", np.unique(np.linspace(count // 2, count, MOST_RANKS).round().astype(int))
        found[kind] = [Cfar(kind, f"{kind} CFAR of rank {k}", front_end, statistic, k) for k in ranks.tolist()]
    return found | normalised_filters(front_end, statistic)
