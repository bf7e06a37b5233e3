"""Sharpen a threshold that splitting has found roughly, with samplers that know the noise is white."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from npopt.measurement.roc import Calibration, Scorer, Splice
from npopt.measurement.samplers.splitting import Scouts
from npopt.measurement.samplers.strata import Strata
from npopt.measurement.samplers.tilt import Tilt
from npopt.measurement.samplers.white import WhiteNoise

LEAST_SCOUTS = 100
# A smaller round can miss its rare heavy rows, and then looks more precise than it is.
LEAST_ROWS = 60_000
# A sampler has until a round of this size to adapt, and is then compared with the others.
TRIAL_ROWS = 300_000
# One that is still this uncertain by then needs better scouts, not more rows.
ADAPTED_ERROR = 0.2
# The last and largest round. Time limits its values, and memory its rows.
ROUND_VALUES = 3_000_000_000
ROUND_ROWS = 20_000_000


def rounds(
    sampler: Strata | Tilt,
    calibration: Calibration,
    splice: Callable[[Calibration], Splice],
    shortfall: Callable[[Calibration], float],
) -> Iterator[Calibration]:
    """Each round adapts to the one before and is drawn afresh, so adapting cannot bias it."""
    most_rows = min(ROUND_VALUES // sampler.features, ROUND_ROWS)
    while True:
        calibration = sampler.measure(splice(calibration))
        yield calibration
        needed = shortfall(calibration)
        if (needed <= 1 and sampler.rows >= LEAST_ROWS) or most_rows < 1.2 * sampler.rows:
            return
        sampler.grow(min(max(int(sampler.rows * max(1.2 * needed, 2)), 2 * LEAST_ROWS), most_rows))


def refine(
    score: Scorer,
    white: WhiteNoise,
    rough: Calibration,
    rough_rows: int,
    scouts: Scouts,
    shortfall: Callable[[Calibration], float],
    rng: np.random.Generator,
) -> Calibration | None:
    """None if these samplers do not apply, or do less with a row than splitting did with its `rough_rows`."""
    alarms = scouts.scores >= rough.threshold.value
    scouts = Scouts(scouts.z[alarms], scouts.scores[alarms])
    if rough.null.unseen or len(scouts.z) < LEAST_SCOUTS or not white.describes(scouts.z):
        return None

    def samplers() -> Iterator[Strata | Tilt]:
        if (strata := Strata(score, white, rough.pfa, scouts, rng)).applies:
            yield strata
        yield Tilt(score, white, rough, scouts, rng)

    best, remaining, least_row_variance = None, iter(list[Calibration]()), rough.relative_error**2 * rough_rows
    for sampler in samplers():
        for calibration in (run := rounds(sampler, rough, partial(Splice, rough.null), shortfall)):  # noqa: B007
            if sampler.rows >= TRIAL_ROWS:
                break
        if calibration.threshold.value <= Splice(rough.null, rough).floor:
            # One family took the run over, so its scouts show a much rarer region than that of the alarms.
            return None
        if shortfall(calibration) <= 1:
            return calibration
        if calibration.relative_error > ADAPTED_ERROR:
            continue
        if (row_variance := calibration.relative_error**2 * sampler.rows) < least_row_variance:
            best, remaining, least_row_variance = calibration, run, row_variance
        # Tilting seldom does better than this, and strata only improve.
        if row_variance < 1:
            break
    for calibration in remaining:
        best = calibration
    return best
