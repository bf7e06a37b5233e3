"""The problem that workers are given, and a job on it. Nothing here imports torch, so the driver never has to."""

from dataclasses import dataclass
from functools import cached_property

from npopt.settings.space import Point
from npopt.settings.study import Settings
from npopt.theory.optimum import Optimum


@dataclass(frozen=True)
class Problem:
    """A cell's settings, with what follows from them before any training."""

    settings: Settings
    features: int
    optimum: Optimum
    classical_name: str = ""

    @cached_property
    def snr_db(self) -> float:
        return self.optimum.test_snr_db(self.settings.operating_point)


@dataclass(frozen=True)
class StackJob:
    """Train each point on each seed. The points share a network shape and a loss."""

    problem: Problem
    points: tuple[Point, ...]
    seeds: tuple[int, ...]
    keep_weights: frozenset[Point] = frozenset()
