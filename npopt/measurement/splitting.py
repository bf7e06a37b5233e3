"""Weighted samples of H0 that follow the scorer wherever its false alarms lie (multilevel splitting).

A population drawn from H0 drops its lowest scores, copies the rest, and lets the copies wander without
falling back below the level just passed. Dropped particles keep the weight that they had, so together
they are a weighted sample of H0. Particles descended from one first draw form a family, and families are
the independent units of the variance.
"""

import math

import numpy as np

from npopt.arrays import Array
from npopt.measurement.roc import NullScores, Scorer
from npopt.measurement.walk import Walk

KEPT_SHARE = 0.3
TARGET_ACCEPTANCE = 0.35


def levels(pfa: float) -> int:
    return math.ceil(math.log(pfa) / math.log(KEPT_SHARE))


def split(
    score: Scorer, walk: Walk, pfa: float, particles: int, rng: np.random.Generator
) -> tuple[NullScores, Array, Array]:
    """The weighted sample down to `pfa`, and the last population's observations and scores."""
    states = walk.start(particles, rng)
    scores = score(walk.observe(states)).copy()
    families = np.arange(particles)
    mass, stride = 1.0, 0.7
    dropped: list[tuple[Array, Array, Array]] = []
    cut = int(particles * (1 - KEPT_SHARE))
    while mass * KEPT_SHARE > pfa:
        level = np.partition(scores, cut)[cut]
        passed = scores > level
        kept = np.flatnonzero(passed)
        if not len(kept):
            break
        dropped.append((scores[~passed], np.full(particles - len(kept), mass / particles), families[~passed]))
        mass *= len(kept) / particles
        parents = np.resize(rng.permutation(kept), particles)
        states, scores, families = states[parents], scores[parents], families[parents]
        for _ in range(walk.moves):
            proposed, allowed = walk.step(states, stride, rng)
            proposed_scores = score(walk.observe(proposed))
            moved = np.flatnonzero(allowed & (proposed_scores > level))
            states[moved], scores[moved] = proposed[moved], proposed_scores[moved]
            stride = min(stride * math.exp(len(moved) / particles - TARGET_ACCEPTANCE), 1.0)
    dropped.append((scores, np.full(particles, mass / particles), families))
    all_scores, weights, all_families = map(np.concatenate, zip(*dropped, strict=True))
    # A population stuck on a plateau cannot tell whether rarer, higher scores exist: the rule of three.
    unseen = 3 * mass / particles if mass * KEPT_SHARE > pfa else 0.0
    return NullScores(all_scores, weights, particles, all_families, unseen), walk.observe(states), scores
