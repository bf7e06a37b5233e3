"""The detectors that a study sets beside one another, as scorers."""

from functools import lru_cache

from npopt.core.errors import InputError
from npopt.core.seeds import derive
from npopt.measurement.bench import Bench
from npopt.measurement.roc import Scorer
from npopt.scenarios import build_scenario
from npopt.scenarios.base import Scenario
from npopt.scenarios.classical import Classical
from npopt.training.learner import learner_for
from npopt.training.network import Trained
from npopt.trials.problem import Problem

Subject = Trained | str
"""A network, or "classical" for the scenario's usual detector, or one of its `classical_detectors`."""

# Ranks are compared on the same rows, and a wrong choice between two that are this close costs nothing.
TUNING_SAMPLES, TUNING_PRECISION = 100_000, 0.007


@lru_cache(maxsize=4)
def _best_variant(scenario: Scenario, kind: str, pfa: float, snr_db: float, seed: int) -> Classical:
    variants = scenario.classical_detectors[kind]
    if len(variants) == 1:
        return variants[0]
    bench = Bench(scenario, pfa, snr_db, TUNING_SAMPLES, TUNING_PRECISION, derive(seed, "tuning")).keep_samples()
    return max(variants, key=lambda variant: bench.measure(variant).pd.value)


def classical_detector(problem: Problem, kind: str) -> Classical:
    """At its best for the study's operating point."""
    settings, scenario = problem.settings, build_scenario(problem.settings.scenario)
    if kind not in scenario.classical_detectors:
        kinds = ", ".join(["best", *scenario.classical_detectors]) if scenario.classical_detectors else "none"
        raise InputError(f"--classical {kind}: the classical detectors that can be exported here are {kinds}.")
    return _best_variant(scenario, kind, settings.operating_point.pfa, problem.working_snr_db, settings.seed)


def scorer_of(problem: Problem, subject: Subject, device: str) -> Scorer:
    if isinstance(subject, Trained):
        return learner_for(problem.settings).scorer(subject, device)
    if subject == "classical":
        return build_scenario(problem.settings.scenario).classical_score
    return classical_detector(problem, subject)
