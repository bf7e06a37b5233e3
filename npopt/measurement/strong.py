"""A network has seen one SNR, and can fail on signals far stronger than that. Find where."""

from npopt.intervals import proportion
from npopt.measurement.bench import ascending_scores, h1_pieces
from npopt.measurement.roc import Scorer, Threshold
from npopt.scenarios.base import Scenario
from npopt.seeds import generator

ROWS, STEP_DB, REACH_DB = 2000, 3, 45
TOLERATED_FALL = 0.05


def fading_snr_db(score: Scorer, threshold: Threshold, scenario: Scenario, snr_db: float, seed: int) -> float | None:
    """The lowest SNR above the test SNR at which P_D is plainly below what it was at a weaker one."""
    best = 0.0
    for excess_db in range(0, REACH_DB + 1, STEP_DB):
        scores = ascending_scores(score, h1_pieces(scenario, snr_db + excess_db, ROWS, generator(seed, "strong")))
        pd = proportion(threshold.detections(scores), ROWS)
        if pd.high < best - TOLERATED_FALL:
            return snr_db + excess_db
        best = max(best, pd.low)
    return None
