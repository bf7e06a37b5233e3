"""Networks with a detection problem's structure. A study names one as it would yours: `npopt.networks:SampleSum`.

Complex rows hold n real parts, then n imaginary parts.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from npopt.training.mlp.initial import INITIAL_BIASES, OUTPUT_WEIGHT_SCALE
from npopt.training.mlp.module import ACTIVATIONS


class Mlp(nn.Sequential):
    """The built-in multilayer perceptron, as a module of your own would be.

    Args:
        features: The inputs.
        hidden: The width of each hidden layer.
        activation: One of those of `network.activation`.

    Example:
        >>> Mlp(16, hidden=[32, 32], activation="gelu")(torch.randn(5, 16)).shape
        torch.Size([5, 1])
    """

    def __init__(self, features: int, hidden: Sequence[int] = (64,), activation: str = "sigmoid") -> None:
        super().__init__()
        for inputs, outputs in pairwise((features, *hidden)):
            self.extend([layer := nn.Linear(inputs, outputs), ACTIVATIONS[activation]()])
            nn.init.constant_(layer.bias, INITIAL_BIASES[activation])
        self.append(last := nn.Linear((features, *hidden)[-1], 1))
        last.weight.data *= OUTPUT_WEIGHT_SCALE
        nn.init.zeros_(last.bias)


class SampleSum(nn.Module):
    """One learnt function of each sample, summed: the form of the log likelihood ratio in white noise.

    Args:
        features: The inputs.
        width: The function's hidden units.
        envelope: Whether the samples are complex with unknown phases, so that only their magnitudes matter.

    Example:
        >>> SampleSum(16, envelope=True)(torch.randn(5, 16)).shape
        torch.Size([5])
    """

    def __init__(self, features: int, width: int = 16, envelope: bool = False) -> None:
        super().__init__()
        self.envelope, self.gain = envelope, (features // (1 + envelope)) ** -0.5
        # Each unit starts with its bend somewhere among the samples, whose power is 1.
        slopes = torch.empty(width, 1, 1).uniform_(1, 4)
        self.slopes = nn.Parameter(slopes)
        self.biases = nn.Parameter(-slopes * torch.linspace(0 if envelope else -2, 2, width)[:, None, None])
        self.weights = nn.Parameter(torch.zeros(width))
        self.linear, self.bias = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))

    def forward(self, rows: Tensor) -> Tensor:
        if self.envelope:
            real, imaginary = rows.square().chunk(2, dim=1)
            rows = (real + imaginary).sqrt()
        units = torch.addcmul(self.biases, self.slopes, rows).sigmoid().sum(dim=2) - rows.shape[1] / 2
        return self.weights @ units + self.linear * self.gain * rows.sum(dim=1) * self.envelope + self.bias


class FilterBank(nn.Module):
    """Learnt complex filters, the logs of learnt sums of their powers, and a small perceptron on those.

    In compound Gaussian clutter the likelihood ratio depends on a row only through such quadratic forms. Like it,
    this network ignores the row's common phase.

    Args:
        features: The inputs, which are complex.
        filters: The number of filters.
        sums: The number of sums of their powers.
        width: The perceptron's hidden units.

    Example:
        >>> FilterBank(16)(torch.randn(5, 16)).shape
        torch.Size([5, 1])
    """

    def __init__(self, features: int, filters: int = 16, sums: int = 16, width: int = 16) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.randn(2, features // 2, filters) / features**0.5)
        self.log_shares = nn.Parameter(3 * torch.eye(filters, sums) - 3)
        self.log_floors = nn.Parameter(torch.full((sums,), -4.0))
        self.perceptron = Mlp(sums, [width], "softplus")

    def forward(self, rows: Tensor) -> Tensor:
        real, imaginary = self.taps
        matrix = torch.cat([torch.cat([real, imaginary], dim=1), torch.cat([-imaginary, real], dim=1)])
        first, second = (rows @ matrix).square().chunk(2, dim=1)
        scores: Tensor = self.perceptron(((first + second) @ self.log_shares.exp() + self.log_floors.exp()).log())
        return scores
