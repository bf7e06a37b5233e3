"""Random walks that leave the distribution of H0 unchanged."""

import math
from typing import Protocol

import numpy as np

from npopt.arrays import Array
from npopt.scenarios.base import AdditiveScenario, Scenario


class Walk(Protocol):
    moves: int
    """The steps that it takes a copied particle to part from its twin."""

    def start(self, rows: int, rng: np.random.Generator) -> Array: ...

    def step(self, states: Array, stride: float, rng: np.random.Generator) -> tuple[Array, Array | bool]:
        """Proposed states, and which of them H0 accepts. `stride` lies in (0, 1]."""

    def observe(self, states: Array) -> Array: ...


def _crank_nicolson(states: Array, stride: float, rng: np.random.Generator) -> Array:
    """A step that preserves the standard normal in any number of dimensions."""
    proposed = rng.standard_normal(states.shape, dtype=np.float32)
    proposed *= stride
    proposed += math.sqrt(1 - stride**2) * states
    return proposed


class LatentWalk:
    """Walks among the standard normals from which the noise is made, so H0 accepts every step."""

    moves = 3

    def __init__(self, scenario: AdditiveScenario) -> None:
        self.scenario = scenario

    def start(self, rows: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal((rows, self.scenario.latent_features), dtype=np.float32)

    def step(self, states: Array, stride: float, rng: np.random.Generator) -> tuple[Array, bool]:
        return _crank_nicolson(states, stride, rng), True

    def observe(self, states: Array) -> Array:
        return self.scenario.noise_from(states)


def walk_for(scenario: Scenario) -> Walk:
    assert isinstance(scenario, AdditiveScenario)
    return LatentWalk(scenario)
