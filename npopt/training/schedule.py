"""What every learner's training shares: the learning rate's schedule, and the stretches of the loss curve."""

import math

# The defaults of torch's OneCycleLR.
WARM_UP_SHARE, FIRST_SHARE, LAST_SHARE = 0.3, 1 / 25, 1 / 250_000
CURVE_POINTS = 10


def one_cycle(step: int, steps: int) -> float:
    """The share of the peak learning rate at this step: a cosine up, and a cosine down."""
    peak = max(WARM_UP_SHARE * steps - 1, 0.0)
    if step < peak:
        floor, phase = FIRST_SHARE, 1 - step / peak
    else:
        floor, phase = LAST_SHARE, (step - peak) / max(steps - 1 - peak, 1)
    return floor + (1 - floor) * (1 + math.cos(math.pi * phase)) / 2
