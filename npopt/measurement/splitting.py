"""Weighted samples of H0 that follow the scorer wherever its false alarms lie (multilevel splitting).

A population drawn from H0 drops its lowest scores, copies the rest, and lets the copies wander without
falling back below the level just passed. Dropped particles keep the weight that they had, so together
they are a weighted sample of H0. Particles descended from one first draw form a family, and families are
the independent units of the variance.
"""

import math
from typing import NamedTuple

import numpy as np

from npopt.arrays import Array
from npopt.measurement.roc import NullScores, Scorer
from npopt.measurement.walk import Walk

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
    return NullScores(all_scores, weights, particles, all_families, unseen), Scouts(walk.observe(states), scores)


def scouted_error(shares: Array, stakes: Array | None = None) -> float:
    """A sampler's relative error, from the share of the P_FA that it would give to alarms found another way.

    `stakes` are the shares that those alarms really stand for. By default they divide the whole equally.
    """
    if stakes is None:
        stakes = np.ones(len(shares)) / max(len(shares), 1)
    blind = shares > BLIND_WEIGHT
    return math.hypot(math.sqrt(stakes @ (shares * ~blind)), BLIND_CAUTION * float(stakes @ blind))
