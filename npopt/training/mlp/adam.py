"""Adam with a one-cycle schedule, on one flat tensor in which each member has its own learning rate."""

import torch
from torch import Tensor

from npopt.training.schedule import one_cycle

# torch's defaults.
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class FlatAdam:
    def __init__(self, values: Tensor, gradients: Tensor, peak_rates: Tensor, scales: Tensor, steps: int) -> None:
        """Each value moves as if it were `scales` times the value that is really being trained.

        That equals scaling the network's inputs, without a pass over them at every step.
        """
        self.values, self.gradients = values, gradients
        self._rates, self._scales = peak_rates * scales, scales
        self.steps, self.taken = steps, 0
        self._direction, mean, square = (torch.zeros_like(values) for _ in range(3))
        self._count, self._one = torch.zeros((), device=values.device), torch.ones((), device=values.device)
        self._state: tuple[list[Tensor], ...] = [self._direction], [gradients], [mean], [square], [], [self._count]

    def step(self) -> None:
        self.gradients.mul_(self._scales)
        self._count.add_(self._one)
        # torch's fused kernel has one learning rate for all. With that and the weight decay at 1, it
        # replaces its "parameter" by the bare direction of descent, which is then scaled member by member.
        torch._fused_adamw_(
            *self._state, lr=1.0, weight_decay=1.0, beta1=BETA1, beta2=BETA2, eps=EPSILON, amsgrad=False, maximize=False
        )
        self.values.addcmul_(self._direction, self._rates, value=one_cycle(self.taken, self.steps))
        self.taken += 1
