"""Weighted samples of H0 that follow the scorer wherever its false alarms lie (multilevel splitting).

A population drawn from H0 drops its lowest scores, copies the rest, and lets the copies wander without
falling back below the level just passed. Dropped particles keep the weight that they had, so together
they are a weighted sample of H0. Particles descended from one first draw form a family, and families are
the independent units of the variance.
"""

import math
from typing import NamedTuple

import numpy as np

from npopt.core.arrays import Array
from npopt.measurement.roc import NullScores, Scorer
from npopt.measurement.samplers.walk import Walk

KEPT_SHARE = 0.3
TARGET_ACCEPTANCE = 0.35
# A region is out of a sampler's sight when one sample there would carry this share of the P_FA.
BLIND_WEIGHT = 0.05
# Scouts are few and related, so the share of them out of sight can fall well short of the truth.
BLIND_CAUTION = 3


class Scouts(NamedTuple):
    """The last population of a run: rows of H0, given that they score high."""

    z: Array
    scores: Array


def levels(pfa: float) -> int:
    return math.ceil(math.log(pfa) / math.log(KEPT_SHARE))


def split(score: Scorer, walk: Walk, pfa: float, particles: int, rng: np.random.Generator) -> tuple[NullScores, Scouts]:
    """The weighted sample down to `pfa`, and the last population."""
    population = walk.start(particles, rng)
    scores = score(walk.observe(population.states)).copy()
    strides = dict.fromkeys(walk.steps, 0.7)
    dropped: list[tuple[Array, Array, Array]] = []
    while (mass := population.weights.sum()) * KEPT_SHARE > pfa:
        order = scores.argsort()
        level = scores[order[population.weights[order].cumsum().searchsorted((1 - KEPT_SHARE + 1e-9) * mass)]]
        passed = scores > level
        if not passed.any():
            break
        dropped.append((scores[~passed], population.weights[~passed], population.families[~passed]))
        population, parents = population.copied(np.flatnonzero(passed), particles, rng)
        states, scores = population.states, scores[parents]
        for step in walk.steps:
            proposed, allowed = step(states, strides[step], rng)
            proposed_scores = score(walk.observe(proposed))
            moved = np.flatnonzero(allowed & (proposed_scores > level))
            states[moved], scores[moved] = proposed.take(moved, axis=0), proposed_scores[moved]
            strides[step] = min(strides[step] * math.exp(len(moved) / particles - TARGET_ACCEPTANCE), 1.0)
    dropped.append((scores, population.weights, population.families))
    all_scores, weights, families = map(np.concatenate, zip(*dropped, strict=True))
    # A population stuck on a plateau cannot tell whether rarer, higher scores exist: the rule of three.
    unseen = 3 * mass / particles if mass * KEPT_SHARE > pfa else 0.0
    # Scouts are counted, not weighed.
    as_one = population._replace(cohorts=np.zeros(particles, dtype=int))
    even = as_one.copied(np.arange(particles), particles, rng)[1] if population.cohorts.any() else slice(None)
    scouts = Scouts(walk.observe(population.states[even]), scores[even])
    return NullScores(all_scores, weights, particles, families, unseen), scouts


def scouted_error(shares: Array, stakes: Array | None = None) -> float:
    """A sampler's relative error, from the share of the P_FA that it would give to alarms found another way.

    `stakes` are the shares that those alarms really stand for. By default they divide the whole equally.
    """
    if stakes is None:
        stakes = np.ones(len(shares)) / max(len(shares), 1)
    blind = shares > BLIND_WEIGHT
    return math.hypot(math.sqrt(stakes @ (shares * ~blind)), BLIND_CAUTION * float(stakes @ blind))
