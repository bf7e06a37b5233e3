"""Search quality and cost of each candidate sampler, on the real `paper` study with one replicate."""

import time
from contextlib import closing

from npopt.core.intervals import median
from npopt.execution.dispatch import Dispatcher
from npopt.execution.local import LocalWorkers
from npopt.settings.reading import load_study
from npopt.study.driver import run_round
from npopt.study.preparation import exact_problem
from npopt.study.search import Search
from npopt.trials.results import pareto_front

SEEDS = range(8)
SAMPLERS = ("tpe", "nsga2", "random", "grid")
# The corner from which the front's area is taken: log10 sensitivity, ΔP_D.
REFERENCE = (-4.0, 0.2)


def hypervolume(trials):
    area, ceiling = 0.0, REFERENCE[1]
    for trial in pareto_front(trials):
        if trial.log10_sensitivity < REFERENCE[0] and trial.delta_pd.value < ceiling:
            area += (REFERENCE[0] - trial.log10_sensitivity) * (ceiling - trial.delta_pd.value)
            ceiling = trial.delta_pd.value
    return area


def search(seed, sampler, workers):
    problem = exact_problem(
        load_study("paper", {"seed": seed, "search.replicates": 1, "search.sampler": sampler}).cells[0].settings
    )
    searcher, train = Search(problem), Dispatcher(problem, workers, lambda _: None)
    trials, started = [], time.perf_counter()
    while len(trials) < problem.settings.search.trials:
        trials += run_round(searcher, trials, train)
    return min(trial.delta_pd.value for trial in trials), hypervolume(trials), time.perf_counter() - started


if __name__ == "__main__":
    print("| Sampler | Best ΔP_D | Area under the front | Seconds |\n|---|---|---|---|")
    with closing(LocalWorkers("cpu", None, most_useful=4, trains=True, needs_kernel=True)) as pool:
        pool.hardware  # noqa: B018 (starts the workers before the clock)
        for name in SAMPLERS:
            best, area, seconds = map(median, zip(*(search(s, name, pool) for s in SEEDS), strict=True))
            print(f"| {name} | {best:.4f} | {area:.3f} | {seconds:.1f} |", flush=True)
