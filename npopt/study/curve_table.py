"""`npopt curves`: every detector of a finished study on one grid."""

import math
from collections.abc import Iterable
from typing import Any

from npopt.core.progress import Progress
from npopt.execution.workers import Workers
from npopt.settings.fields import SNR_RANGE_DB
from npopt.settings.messages import validated
from npopt.store.cell import CellRecord
from npopt.study.networks import kept_network, kept_outcomes
from npopt.study.preparation import load_problem
from npopt.training.network import Trained
from npopt.trials.grid_curves import Grid
from npopt.trials.results import Confirmation

REACH_DB = 8


def curve_rows(
    cell: CellRecord,
    confirmation: Confirmation,
    pfas: Iterable[float] | None,
    snrs_db: Iterable[float] | None,
    workers: Workers,
    progress: Progress,
) -> list[dict[str, Any]]:
    """Giving one grid alone leaves out the other curve."""
    problem = load_problem(cell)
    if pfas is None and snrs_db is None:
        rarest = max(math.floor(math.log10(cell.settings.operating_point.pfa)) - 2, -12)
        pfas, around_db = [float(f"1e{power}") for power in range(rarest, 0)], round(problem.snr_db)
        snrs_db = range(
            max(around_db - REACH_DB, int(SNR_RANGE_DB[0])), min(around_db + REACH_DB, int(SNR_RANGE_DB[1])) + 1
        )
    asked = {"pfa": [] if pfas is None else list(pfas), "snr_db": [] if snrs_db is None else list(snrs_db)}
    grid = validated(Grid, asked, options=True)
    progress.stage("Measuring the curves", cell.label)
    detectors: dict[str, Trained | str] = {
        role: kept_network(cell, confirmation, role, workers) for role in kept_outcomes(confirmation) if role != "pick"
    }
    detectors |= {"classical": "classical", "optimal": "optimal"}
    progress.plan(len(detectors))
    curves, jobs = {}, [(problem, each, grid) for each in detectors.values()]
    for position, points in workers.each("npopt.trials.grid_curves:measure_grid", jobs):
        curves[position] = points
        progress.advance(1)
    return [
        {"curve": curve, "detector": name, "pfa": pfa, "snr_db": snr_db}
        | {"pd": pd.value, "pd_low": pd.low, "pd_high": pd.high}
        for position, name in enumerate(detectors)
        for curve, pfa, snr_db, pd in curves[position]
    ]
