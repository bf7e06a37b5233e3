"""The default sampler against plain TPE on both objectives, in the seven-dimensional space of `best-detector`."""

from contextlib import closing

from optuna.samplers import TPESampler

from npopt.core.intervals import median
from npopt.execution.dispatch import Dispatcher
from npopt.execution.local import LocalWorkers
from npopt.settings.reading import load_study
from npopt.study.driver import run_round
from npopt.study.preparation import exact_problem
from npopt.study.search import Search
from npopt.study.suggesting import STARTUP_TRIALS

SEEDS = range(6)
SAMPLERS = {
    "TPE, every second point for ΔP_D alone (the default)": None,
    "TPE on both objectives": lambda seed: TPESampler(seed=seed, multivariate=True, n_startup_trials=STARTUP_TRIALS),
}


def suggested_losses(seed, workers):
    """For each sampler, the ΔP_D of its suggestions. The space-filling rounds before them are the same for all."""
    problem = exact_problem(load_study("best-detector", {"seed": seed}).cells[0].settings)
    train, sizes = Dispatcher(problem, workers, lambda _: None), problem.settings.search

    def continued(trials, factory, count):
        search, trials = Search(problem, factory), list(trials)
        while len(trials) < count:
            trials += run_round(search, trials, train)
        return trials

    start = continued([], None, sizes.space_filling + 1)
    searches = (continued(start, factory, sizes.trials)[len(start) :] for factory in SAMPLERS.values())
    return [sorted(trial.delta_pd.value for trial in trials) for trials in searches]


if __name__ == "__main__":
    with closing(LocalWorkers("cpu", None, most_useful=4, trains=True, needs_kernel=True)) as pool:
        by_seed = [suggested_losses(seed, pool) for seed in SEEDS]
    print("| Sampler | Best ΔP_D | Tenth best |\n|---|---|---|")
    for name, searches in zip(SAMPLERS, zip(*by_seed, strict=True), strict=True):
        print(f"| {name} |", *(f"{median([losses[rank] for losses in searches]):.4f} |" for rank in (0, 9)))
    print("\nThe default's best is lower on", sum(ours[0] < plain[0] for ours, plain in by_seed), "seeds.")
