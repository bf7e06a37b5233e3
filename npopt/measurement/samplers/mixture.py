"""A fixed mixture of plain noise, inflated noise and H1, weighted to stand for H0.

The plain noise bounds the weights, as in Hesterberg's defensive mixture (Technometrics 37(2), 1995).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from npopt.core.arrays import Array, chunks
from npopt.scenarios.base import Scenario


class Component(NamedTuple):
    share: float
    snr: float
    scale: float


class Mixture:
    """H1 finds the false alarms that resemble a signal; inflated noise finds those in other directions."""

    def __init__(self, scenario: Scenario, pfa: float, snr: float) -> None:
        self.scenario = scenario
        # Gaussian noise of this power has its typical energy at the energy detector's threshold.
        power = float(special.chdtri(scenario.features, pfa)) / scenario.features
        # False alarms resemble signals somewhat weaker than those that are detected. Each source comes at two
        # strengths, and the one nearer to the threshold has twice the rows. Any shares would be unbiased.
        self.components = [
            Component(0.05, 0.0, 1.0),
            Component(0.15, 0.0, power**0.25),
            Component(0.35, 0.0, power**0.5),
            Component(0.15, snr / 3, 1.0),
            Component(0.30, snr / 1.5, 1.0),
        ]

    def weights(self, z: Array) -> Array:
        """The density of H0 over that of the mixture."""
        z = z.astype(np.float64)
        null = self.scenario.log_density(z, 0.0)
        ratio = np.zeros(len(z))
        for share, snr, scale in self.components:
            if (snr, scale) == (0, 1):
                ratio += share
                continue
            scaled = z if scale == 1 else z / scale
            own = self.scenario.log_density(scaled, snr) - z.shape[1] * math.log(scale)
            # Outside the support of H0 the difference is +inf or NaN, and the weight must be nil.
            with np.errstate(invalid="ignore"):
                # exp overflows at 709.
                ratio += share * np.exp(np.fmin(own - null, 600.0))
        return 1 / ratio

    def draw(self, rows: int, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        """Pieces of a sample and their weights, which sum to about 1 over all the pieces."""
        counts = rng.multinomial(rows, [component.share for component in self.components])
        for count, (_, snr, scale) in zip(counts, self.components, strict=True):
            for piece in chunks(count, self.scenario.features):
                z = (self.scenario.sample(piece.stop - piece.start, snr, rng) * scale).astype(np.float32)
                yield z, self.weights(z) / rows
