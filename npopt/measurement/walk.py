"""Random walks that leave the distribution of H0 unchanged."""

import math
from typing import Protocol

import numpy as np

from npopt.arrays import Array
from npopt.scenarios.base import AdditiveScenario, Scenario, energy
from npopt.seeds import normals


class Walk(Protocol):
    moves: int
    """The steps that it takes a copied particle to part from its twin."""

    def start(self, rows: int, rng: np.random.Generator) -> Array: ...

    def step(self, states: Array, stride: float, rng: np.random.Generator) -> tuple[Array, Array | bool]:
        """Proposed states, and which of them H0 accepts. `stride` lies in (0, 1]."""

    def observe(self, states: Array) -> Array: ...


def _crank_nicolson(states: Array, stride: float, rng: np.random.Generator) -> Array:
    """A step that preserves the standard normal in any number of dimensions."""
    proposed = normals(rng, *states.shape)
    proposed *= stride
    proposed += math.sqrt(1 - stride**2) * states
    return proposed


def _stretch(states: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Scale one feature, picked by its energy. Also gives the log of the odds of the way back against the way there."""
    rows, sums = np.arange(len(states)), np.square(states).cumsum(axis=1)
    picked = np.argmax(sums >= rng.random((len(rows), 1)) * sums[:, -1:], axis=1)
    log_factors = rng.standard_normal(len(rows)) * rng.choice([0.1, 0.5], len(rows))
    proposed = states.copy()
    proposed[rows, picked] *= np.exp(log_factors)
    return proposed, 3 * log_factors + np.log(sums[:, -1] / energy(proposed))


class LatentWalk:
    """Walks among the standard normals from which the noise is made, so H0 accepts every step."""

    moves = 3

    def __init__(self, scenario: AdditiveScenario) -> None:
        self.scenario = scenario

    def start(self, rows: int, rng: np.random.Generator) -> Array:
        return normals(rng, rows, self.scenario.latent_features)

    def step(self, states: Array, stride: float, rng: np.random.Generator) -> tuple[Array, bool]:
        return _crank_nicolson(states, stride, rng), True

    def observe(self, states: Array) -> Array:
        return self.scenario.noise_from(states)


class MetropolisWalk:
    """For a scenario that gives only samples and densities. States are standardised observations.

    Most steps suit Gaussian noise. The rest jump in one feature, rescale the whole row, or stretch one feature,
    most often the largest. That is how impulsive, compound and power-law noise make their false alarms.
    """

    moves = 10
    JUMP_SHARE = RESCALE_SHARE = 0.15
    STRETCH_SHARE = 0.25

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self.scenario = scenario
        noise = scenario.sample(max(4096, 4 * scenario.features), 0.0, rng)
        self._mean, self._deviation = noise.mean(axis=0), noise.std(axis=0)

    def start(self, rows: int, rng: np.random.Generator) -> Array:
        return np.asarray((self.scenario.sample(rows, 0.0, rng) - self._mean) / self._deviation, dtype=float)

    def step(self, states: Array, stride: float, rng: np.random.Generator) -> tuple[Array, Array]:
        rows, features = states.shape
        proposed = _crank_nicolson(states, stride, rng).astype(float)
        log_correction = (energy(proposed) - energy(states)) / 2
        kind = rng.random(rows)
        jumps, rescaled = (
            np.flatnonzero(kind < self.JUMP_SHARE),
            np.flatnonzero(kind > 1 - self.RESCALE_SHARE),
        )
        proposed[jumps], log_correction[jumps] = states[jumps], 0.0
        proposed[jumps, rng.integers(features, size=len(jumps))] += 2 * rng.standard_cauchy(len(jumps))
        log_factors = rng.standard_normal(len(rescaled)) * rng.choice([features**-0.5, 0.5], len(rescaled))
        proposed[rescaled] = states[rescaled] * np.exp(log_factors)[:, None]
        log_correction[rescaled] = features * log_factors
        stretched = np.flatnonzero((kind >= self.JUMP_SHARE) & (kind < self.JUMP_SHARE + self.STRETCH_SHARE))
        proposed[stretched], log_correction[stretched] = _stretch(states[stretched], rng)
        new, old = (self.scenario.log_density(self._mean + self._deviation * s, 0.0) for s in (proposed, states))
        accepted = -rng.standard_exponential(rows) < new - old + log_correction
        # The scorer is never shown a row that H0 could not produce.
        proposed[~accepted] = states[~accepted]
        return proposed, accepted

    def observe(self, states: Array) -> Array:
        return np.asarray(self._mean + self._deviation * states, dtype=np.float32)


def walk_for(scenario: Scenario, rng: np.random.Generator) -> Walk:
    return LatentWalk(scenario) if isinstance(scenario, AdditiveScenario) else MetropolisWalk(scenario, rng)
