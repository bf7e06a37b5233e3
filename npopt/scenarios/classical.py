"""What every classical detector is, and the simplest one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from npopt.core.arrays import Array, chunks
from npopt.scenarios.front_end import Cells, FrontEnd, Values
from npopt.scenarios.statistics import Statistic


@dataclass(frozen=True, eq=False)
class Classical(ABC):
    """Its formula keeps to the NumPy that `core.tracing` allows, so it can be exported like a network."""

    kind: str
    name: str
    front_end: FrontEnd

    @abstractmethod
    def of(self, cells: Cells) -> Values:
        """[rows]."""

    def __call__(self, z: Array) -> Array:
        z = z.astype(np.float32, copy=False)
        return np.concatenate([self.of(self.front_end.cells(z[piece])) for piece in chunks(*z.shape)])


@dataclass(frozen=True, eq=False)
class FixedThreshold(Classical):
    """The cell's statistic as it is, which takes the noise power as known."""

    statistic: Statistic

    def of(self, cells: Cells) -> Values:
        return self.statistic(cells.tested).reshape(-1)
