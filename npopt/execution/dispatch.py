"""Cut a grid of points × seeds into stacks that suit the hardware, and put the results back in order."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from npopt.execution.in_worker import Hardware
from npopt.execution.job_progress import JobProgress
from npopt.execution.workers import Workers
from npopt.settings.space import Point
from npopt.training.hooks import Stacking
from npopt.training.learners import stacking
from npopt.training.sizing import (
    DEVICE_ROWS_BYTES,
    fits_kernel,
    member_bytes,
    most_members,
    step_bytes,
    trains_alone,
    weight_count,
)
from npopt.trials.outcomes import run_stack
from npopt.trials.problem import Problem, StackJob
from npopt.trials.results import Outcome

MOST_CPU_POINTS = 32
MOST_GPU_MEMBERS = 1024
# Past this much work a stack gains nothing from size, and smaller ones balance the workers better.
AMPLE_WORK_BYTES = 10_000_000_000
# A stack still grows until its draws are a tenth of its work. A drawn value costs as much as eight in a network.
WORK_PER_DRAWN_VALUE = 10 * 8

Stack = tuple[list[int], tuple[int, ...]]
"""Networks that train together: the positions of their points, and their seeds."""


def _ample_points(problem: Problem, point: Point) -> float:
    settings, features = problem.settings, problem.features
    drawn_bytes = 4 * settings.training.batch_size * features * (1 + settings.scenario.reference)
    wanted_bytes = max(AMPLE_WORK_BYTES / settings.training.steps, WORK_PER_DRAWN_VALUE * drawn_bytes)
    return wanted_bytes / step_bytes(settings, point, features)


def cut(
    problem: Problem,
    points: Sequence[Point],
    seeds: Sequence[int],
    hardware: Hardware,
    workers: int,
    module_points: int = 1,
) -> Iterator[Stack]:
    """Cut the points × seeds into stacks, the groups of networks that train together. The largest come first.

    `module_points` is how many points of a user's module train together.
    """
    settings, features = problem.settings, problem.features
    by_shape = defaultdict(list)
    for position, point in enumerate(points):
        by_shape[settings.network_at(point), settings.loss_at(point)].append(position)
    for group in sorted(by_shape.values(), key=lambda group: -step_bytes(settings, points[group[0]], features)):
        sample = points[group[0]]
        own_bytes = member_bytes(settings, sample, features) + DEVICE_ROWS_BYTES * (hardware.device != "cpu")
        fitting = max(hardware.memory_bytes // (2 * own_bytes), 1)
        if settings.network.class_path:
            size, seeds_together = module_points, 1
        elif trains_alone(settings):
            size = seeds_together = 1
        elif not fits_kernel(settings, sample) and (hardware.device == "cpu" or settings.training.optimiser != "adam"):
            most = most_members(settings, weight_count(settings, sample, features))
            size = min(len(group), most)
            seeds_together = most // size
        elif hardware.device == "cpu":
            even_share = len(group) / (workers // math.gcd(workers, len(seeds)))
            # Each worker's share is cut into equal stacks, so that none is left waiting for another.
            wanted = even_share / math.ceil(even_share / min(_ample_points(problem, sample), MOST_CPU_POINTS))
            size = min(math.ceil(wanted), fitting)
            seeds_together = 1
        else:
            # A GPU's rounding can follow the stack's size, so that follows the hardware and never the workers.
            most = min(math.ceil(len(points) * len(seeds) / hardware.lanes), fitting, MOST_GPU_MEMBERS)
            # The points of one seed share their draws and their simulation, so seeds are parted first.
            size = math.ceil(len(group) / math.ceil(len(group) / most))
            seeds_together = most // size
        for start in range(0, len(group), size):
            for first in range(0, len(seeds), seeds_together):
                yield group[start : start + size], tuple(seeds[first : first + seeds_together])


class Dispatcher:
    """Trains grids of networks for one problem, and calls `advance` with the number, or fraction, just finished."""

    def __init__(
        self, problem: Problem, workers: Workers, advance: Callable[[float], None], elsewhere: tuple[Problem, ...] = ()
    ) -> None:
        self.problem, self.workers, self.advance, self.elsewhere = problem, workers, advance, elsewhere

    @cached_property
    def _stacking(self) -> Stacking:
        settings = self.problem.settings
        if not settings.network.class_path:
            return Stacking()
        return self.workers.map(stacking, [(settings, settings.space.corners())])[0]

    def _cut(self, points: Sequence[Point], seeds: Sequence[int], workers: int) -> list[Stack]:
        return list(cut(self.problem, points, seeds, self.workers.hardware, workers, self._stacking.points))

    def one_of(
        self,
        points: Sequence[Point],
        at: int,
        seeds: Sequence[int],
        keep: bool = False,
        pilot: bool = False,
        only_seeds: Sequence[int] | None = None,
        best_pd: float = 0.0,
    ) -> tuple[Outcome, ...]:
        """Retrain the point `at`, with the rest of its original stack, since autograd's rounding can depend on that."""
        wanted = only_seeds or seeds
        # With a worker for every network, the kernel's stacks hold one each.
        stacks = self._cut(points, seeds, len(points) * len(seeds))
        own = [(group, some) for group, some in stacks if at in group and set(some) & set(wanted)]
        found = self._run(own, points, [points[at]] * keep, pilot, best_pd)
        return tuple(found[at, seed] for seed in wanted)

    def __call__(
        self,
        points: Sequence[Point],
        seeds: Sequence[int],
        kept: Iterable[Point] = (),
        pilot: bool = False,
        best_pd: float = 0.0,
    ) -> list[tuple[Outcome, ...]]:
        """Train each point on each seed. Outcomes come by point, then seed; those of `kept` points hold networks."""
        found = self._run(self._cut(points, seeds, self.workers.count), points, kept, pilot, best_pd)
        return [tuple(found[position, seed] for seed in seeds) for position in range(len(points))]

    def _run(
        self, stacks: Sequence[Stack], points: Sequence[Point], kept: Iterable[Point], pilot: bool, best_pd: float
    ) -> dict[tuple[int, int], Outcome]:
        """Train the stacks, and return each outcome under its point's position and its seed."""
        problem, kept = self.problem.for_pilots() if pilot else self.problem, frozenset(kept)
        problem = replace(problem, hooks=replace(problem.hooks, stacking=self._stacking), best_pd=best_pd * (not pilot))
        points = [problem.pilot_at(point) for point in points] if pilot else points
        jobs = [
            StackJob(problem, tuple(points[at] for at in group), some, kept, self.elsewhere) for group, some in stacks
        ]
        found: dict[tuple[int, int], Outcome] = {}
        progress = JobProgress(self.advance, [len(job.points) * len(job.seeds) for job in jobs])
        for index, rows in self.workers.each(run_stack, jobs, progress):
            for position, row in zip(stacks[index][0], rows, strict=True):
                found |= {(position, outcome.seed): outcome for outcome in row}
        return found
