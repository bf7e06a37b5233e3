"""Adam with a one-cycle schedule, on one flat tensor in which each member has its own learning rate."""

import math

import torch
from torch import Tensor

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
WARM_UP_SHARE, FIRST_SHARE, LAST_SHARE = 0.3, 1 / 25, 1 / 250_000


def one_cycle(step: int, steps: int) -> float:
    """The share of the peak learning rate at this step: a cosine up, and a cosine down."""
    peak = max(WARM_UP_SHARE * steps - 1, 0.0)
    if step < peak:
        floor, phase = FIRST_SHARE, 1 - step / peak
    else:
        floor, phase = LAST_SHARE, (step - peak) / max(steps - 1 - peak, 1)
    return floor + (1 - floor) * (1 + math.cos(math.pi * phase)) / 2


class FlatAdam:
    def __init__(self, values: Tensor, gradients: Tensor, peak_rates: Tensor, scales: Tensor, steps: int) -> None:
        """Each value moves as if it were `scales` times the value that is really being trained.

        That equals scaling the network's inputs, without a pass over them at every step.
        """
        self.values, self.gradients = values, gradients
        self._rates, self._epsilons = peak_rates * scales, EPSILON / scales
        self.steps, self.taken = steps, 0
        self._mean, self._square, self._work = (torch.zeros_like(values) for _ in range(3))

    def step(self) -> None:
        share = one_cycle(self.taken, self.steps)
        self.taken += 1
        square_bias = math.sqrt(1 - BETA2**self.taken)
        self._mean.lerp_(self.gradients, 1 - BETA1)
        self._square.lerp_(torch.mul(self.gradients, self.gradients, out=self._work), 1 - BETA2)
        # The square root by way of rsqrt, which unlike sqrt does not go through MKL.
        root = torch.rsqrt(self._square, out=self._work).reciprocal_().add_(self._epsilons, alpha=square_bias)
        direction = torch.div(self._mean, root, out=root)
        self.values.addcmul_(direction, self._rates, value=-share * square_bias / (1 - BETA1**self.taken))
