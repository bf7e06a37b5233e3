"""How near the law of roughness and slope comes to the measured ΔP_D, over a grid of points on several problems."""

from types import SimpleNamespace

import numpy as np
import torch
from harness import table

from npopt.core.intervals import proportion
from npopt.core.progress import Progress
from npopt.execution.processes import silence
from npopt.settings.reading import load_study
from npopt.settings.space import Point
from npopt.study.preparation import find_optimum, from_table
from npopt.trials.outcomes import run_stack
from npopt.trials.problem import StackJob

HERE = SimpleNamespace(map=lambda function, jobs, *_: [function(job, "cpu") for job in jobs], sees_files=True)
GAUSSIAN = [
    {"scenario.n": n, "operating_point.pfa": pfa, "network.activation": activation, "network.output": output}
    for n, pfa in ((8, 1e-6), (16, 1e-4), (32, 1e-3))
    for activation, output in (("tanh", "linear"), ("gelu", "bounded"), ("sigmoid", "bounded"))
]
SWERLING = {"scenario.kind": "swerling", "scenario.n": 8, "space.tsnr_db": [0, 6], "operating_point.pfa": 1e-4}
IMPULSIVE = {"scenario.kind": "known-signal", "scenario.noise": "mixture", "scenario.n": 8, "space.tsnr_db": [0, 6]}
# The built-in network seldom loses as little as 0.1 in impulsive noise.
STRUCTURED = {"network": {"class": "npopt.networks:SampleSum", "output": "bounded"}, "training.learning_rate": 0.1}
GROUPS = {
    "Gaussian": GAUSSIAN,
    "Swerling 0 and 3": [SWERLING | {"scenario.case": case} for case in (0, 3)],
    "Impulsive noise": [IMPULSIVE | STRUCTURED | {"operating_point.pfa": pfa} for pfa in (1e-2, 1e-4)],
}


def networks(keys):
    settings = load_study("paper", keys).cells[0].settings
    problem = from_table(settings, find_optimum(settings, HERE, Progress()))
    points = tuple(
        Point(tsnr_db=problem.snr_db + offset_db, p_h1=p_h1, t_h0=0, t_h1=1)
        for offset_db in (-3, 0, 3, 6)
        for p_h1 in (0.01, 0.04, 0.1, 0.3, 0.6)
    )
    return [each for row in run_stack(StackJob(problem, points, (7, 8)), "cpu") for each in row]


def row(name, problems):
    chosen = [each for keys in problems for each in networks(keys) if 0.01 <= each.delta_pd.value <= 0.1]
    ratios = np.array(
        [each.predicted_delta_pd.value / each.delta_pd.value for each in chosen if each.predicted_delta_pd]
    )
    if not len(ratios):
        return name, len(chosen), 0, "", ""
    spread = ", ".join(f"{each:.2f}" for each in np.quantile(ratios, [0.1, 0.5, 0.9]))
    return name, len(chosen), len(ratios), spread, f"{proportion(np.sum(abs(ratios - 1) <= 0.2), len(ratios)):.2f}"


if __name__ == "__main__":
    silence()
    torch.set_num_threads(1)
    header = [
        "Problems",
        "Networks",
        "With a prediction",
        "Law over measured: 10th, 50th, 90th percentile",
        "Within 20%",
    ]
    table(header, (row(*group) for group in GROUPS.items()))
