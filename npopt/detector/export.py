"""Turn trained weights into a detector whose threshold holds. It is measured as it will run, in ONNX."""

import numpy as np

from npopt.core.arrays import Array
from npopt.core.errors import NpoptError
from npopt.core.graphs import GraphScorer
from npopt.core.intervals import log_normal, proportion
from npopt.core.seeds import derive, generator
from npopt.detector.graph import build_graph
from npopt.detector.guarding import choose_guard, working_snr_db
from npopt.detector.model import Detector, Facts
from npopt.measurement.bench import Bench, h1_pieces
from npopt.measurement.fading import fading_snr_db
from npopt.measurement.roc import Threshold
from npopt.scenarios import build_scenario
from npopt.scenarios.base import energy
from npopt.training.learner import learner_for
from npopt.training.network import Trained
from npopt.trials.problem import Problem

# Aiming at 0.9 of the target with a 3% standard error leaves 3.5 errors up to the target and 3.9 down to 0.8.
LEAST_SHARE, AIMED_SHARE, PFA_ERROR = 0.8, 0.9, 0.03
# Of the P_D. A guard that leaves less has replaced the network with something worse.
LEAST_KEPT_SHARE = 0.5
H1_ROWS, POWER_VALUES = 200_000, 2_000_000


def make_detector(job: tuple[Problem, Trained], _device: str = "cpu") -> bytes | NpoptError:
    """The ONNX file's content, or the reason why this network cannot hold its P_FA."""
    problem, network = job
    settings, scenario = problem.settings, build_scenario(problem.settings.scenario)
    pfa, seed, measuring = settings.operating_point.pfa, derive(settings.seed, "export"), settings.measurement
    noise = scenario.sample(POWER_VALUES // scenario.features, 0.0, generator(seed, "power"))
    powers = energy(noise.astype(float)) / scenario.features
    # The built-in scenarios have unit noise power by definition.
    feature_power = powers.mean() if settings.scenario.kind == "custom" else 0.5 if scenario.is_complex else 1.0
    facts = Facts(
        study=settings.name,
        scenario=settings.scenario.model_dump(mode="json", by_alias=True, exclude={"source"}, exclude_none=True),
        parameters=network.point.parameters(),
        network=settings.network.class_name or None,
        features=scenario.features,
        is_complex=scenario.is_complex,
        feature_power=feature_power,
        power_deviation=powers.std() / powers.mean(),
        pfa=pfa,
        snr_db=problem.snr_db,
        zero_mean_noise=_has_zero_mean(noise) if settings.scenario.kind == "custom" else None,
    )

    try:
        graph = learner_for(settings).graph(network)
    except NpoptError as refusal:
        return refusal
    guard = choose_guard(problem, scenario, alone := GraphScorer(graph), derive(seed, "guard"))
    detector = Detector(build_graph(graph, guard), facts)
    bench = Bench(scenario, AIMED_SHARE * pfa, problem.snr_db, 4 * measuring.samples, measuring.precision, seed)
    reading = bench.measure(detector.score, PFA_ERROR)
    threshold = float(reading.calibration.threshold.value)
    # The file cannot toss a coin at a tie, so what counts is the P_FA strictly above the threshold.
    above = reading.calibration.null.false_alarms(Threshold(threshold, 0.0))[0]
    achieved = log_normal(above, reading.calibration.relative_error)
    if achieved.low < LEAST_SHARE * pfa or achieved.high > pfa:
        return NpoptError(
            f"No threshold can be shown to hold this network's P_FA between {LEAST_SHARE * pfa:g} and {pfa:g}: "
            f"the nearest gives {achieved:.2g}. Its scores tie or saturate there; export another trial."
        )
    fading_db = fading_snr_db(detector.score, Threshold(threshold, 0.0), scenario, working_snr_db(problem), seed)
    if fading_db is not None:
        return NpoptError(
            f"This network's P_D falls again by an SNR of {fading_db:.0f} dB, and no guard could prevent it. "
            "Check that a higher snr is easier to detect in your scenario, or export another trial."
        )
    unguarded = bench.measure(alone).pd
    if reading.pd.high < LEAST_KEPT_SHARE * unguarded.low:
        return NpoptError(
            f"This network can miss strong signals, and guarding it would cut its P_D from {unguarded:.2f} to "
            f"{reading.pd:.2f}. Export a trial with a higher TSNR, or one with a bounded output."
        )
    pieces = h1_pieces(scenario, problem.snr_db, H1_ROWS, generator(seed, "h1 afresh"))
    pd = proportion(sum(int(np.sum(detector.score(z) > threshold)) for z in pieces), H1_ROWS)
    measured = {
        "measured_pfa": achieved,
        "pd": pd,
        "delta_pd": problem.optimum.pd(problem.snr_db).minus(pd),
        "guard_cost": unguarded.minus(reading.pd),
    }
    numbers = {name: e.value for name, e in measured.items()} | {f"{name}_ci": e.ci for name, e in measured.items()}
    return detector.updated(threshold=threshold, guard=guard.kind, **numbers).content()


def _has_zero_mean(noise: Array) -> bool:
    """To within five standard errors in every feature."""
    return bool(
        np.all(np.abs(noise.mean(axis=0, dtype=float)) < 5 * noise.std(axis=0, dtype=float) / len(noise) ** 0.5)
    )
