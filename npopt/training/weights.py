"""A trained network as plain arrays, which can be stored, sent and exported without torch."""

from dataclasses import dataclass

import numpy as np

from npopt.core.arrays import Array


@dataclass(frozen=True)
class Weights:
    """Each layer is [inputs + 1, outputs], its last row being the bias. Inputs are in the scenario's units.

    The last layer gives the score, which is the output before any squashing.
    """

    layers: tuple[Array, ...]
    activation: str

    def are_finite(self) -> bool:
        return all(np.isfinite(layer).all() for layer in self.layers)
