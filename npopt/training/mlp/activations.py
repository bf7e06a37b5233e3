"""Each activation and its derivative, written to reuse the buffers that they are given."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_ONE = torch.ones(())


class Rule(NamedTuple):
    apply: Callable[[Tensor, Tensor], Tensor]
    """(z, spare) to the activation. It overwrites z, or writes to spare if the slope will need z."""
    slope: Callable[[Tensor, Tensor], Tensor]
    """(z, activation) to the derivative. It may overwrite either."""
    initial_bias: float
    """Detection is even in the input, so units start on the curved flank of an odd activation."""


RULES = {
    "sigmoid": Rule(lambda z, _: z.sigmoid_(), lambda _, a: a.addcmul_(a, a, value=-1), -2.0),
    # torch.tanh goes through MKL, which is ten times slower than the sigmoid on AMD processors.
    "tanh": Rule(
        lambda z, _: z.add_(z).sigmoid_().add_(z).sub_(_ONE),
        lambda _, a: torch.addcmul(_ONE.to(a.device), a, a, value=-1, out=a),
        -1.0,
    ),
    "relu": Rule(lambda z, _: z.relu_(), lambda _, a: a.sign_(), 0.0),
    "softplus": Rule(lambda z, spare: torch.ops.aten.softplus.out(z, out=spare), lambda z, _: z.sigmoid_(), 0.0),
    "gelu": Rule(
        lambda z, spare: torch.ops.aten.gelu.out(z, out=spare),
        lambda z, a: torch.ops.aten.gelu_backward.grad_input(a.fill_(1), z, grad_input=z),
        0.0,
    ),
    "square": Rule(lambda z, spare: torch.mul(z, z, out=spare), lambda z, _: z.add_(z), 0.0),
}
