"""The detectors that a study sets beside one another, as scorers."""

from functools import lru_cache, partial

import numpy as np

from npopt.core.arrays import Array
from npopt.core.errors import InputError
from npopt.core.seeds import derive
from npopt.measurement.bench import Bench
from npopt.measurement.counting import fitted_classical
from npopt.measurement.roc import Scorer
from npopt.scenarios import build_scenario
from npopt.scenarios.base import Scenario
from npopt.scenarios.classical import Classical
from npopt.scenarios.empirical import Empirical
from npopt.theory.noise_survey import tuning_pd
from npopt.training.learner import learner_for
from npopt.training.network import NonFiniteOutputError, Trained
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
    if isinstance(scenario, Empirical):
        return fitted_classical(scenario, kind, settings.operating_point.pfa, tuning_pd(settings.operating_point))[1]
    return _best_variant(scenario, kind, settings.operating_point.pfa, problem.working_snr_db, settings.seed)


def _past_overflow(score: Scorer, z: Array) -> Array:
    """A network that works at its test SNR may overflow on louder rows. As in its ONNX file, NaN is then no alarm."""
    try:
        return score(z)
    except NonFiniteOutputError as overflow:
        return np.asarray(np.nan_to_num(overflow.scores, nan=np.finfo(overflow.scores.dtype).min))


def scorer_of(problem: Problem, subject: Subject, device: str) -> Scorer:
    if isinstance(subject, Trained):
        return partial(_past_overflow, learner_for(problem.settings).scorer(subject, device))
    if subject == "classical":
        return build_scenario(problem.settings.scenario).classical_score
    return classical_detector(problem, subject)
