"""Networks with a detection problem's structure. A study names one as it would yours: `npopt.networks:SampleSum`.

Complex rows hold n real parts, then n imaginary parts.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from npopt.training.mlp.initial import INITIAL_BIASES, OUTPUT_WEIGHT_SCALE
from npopt.training.mlp.module import ACTIVATIONS

# Adam moves every weight at one rate, and a null in the clutter's spectrum needs finer steps than the rest.
TAP_GAIN = 0.1
# One sum can follow the clutter's power and another the thermal noise's. Their floors start 17 dB below the input.
POWER_SUMS, FIRST_LOG_FLOOR = 2, -4.0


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
        # Each unit starts with its bend somewhere among the samples, whose power is 1.
        slopes = torch.empty(width, 1, 1).uniform_(1, 4)
        self.slopes = nn.Parameter(slopes)
        self.biases = nn.Parameter(-slopes * torch.linspace(0 if envelope else -2, 2, width)[:, None, None])
        self.weights, self.bias = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(()))
        self.rise = nn.Parameter(torch.zeros(())) if envelope else None

    def forward(self, rows: Tensor) -> Tensor:
        scores: Tensor = self.bias
        if self.rise is not None:
            real, imaginary = rows.square().chunk(2, dim=1)
            rows = (real + imaginary).sqrt()
            # Sigmoids level off, and the log ratio of a strong envelope does not.
            scores = scores + self.rise * rows.sum(dim=1) / rows.shape[1] ** 0.5
        units = torch.addcmul(self.biases, self.slopes, rows).sigmoid().sum(dim=2) - rows.shape[1] / 2
        return scores + self.weights @ units


class FilterBank(nn.Module):
    """Learnt filters beside a learnt whitener, and a small perceptron on the logs of their powers.

    In compound Gaussian clutter, a detector sets a filter's output against the clutter's local power, which the
    whitened row shows. Like the likelihood ratio, this network ignores the row's common phase.

    Args:
        features: The inputs, which are complex.
        filters: One for each Doppler shift that the target may have.
        width: The perceptron's hidden units.

    Example:
        >>> FilterBank(16)(torch.randn(5, 16)).shape
        torch.Size([5, 1])
    """

    start: Tensor

    def __init__(self, features: int, filters: int = 1, width: int = 16) -> None:
        super().__init__()
        n, self.filters = features // 2, filters
        # The whitener starts as the Fourier transform, which nearly decorrelates any stationary clutter.
        fourier = torch.view_as_real(torch.fft.fft(torch.eye(n), norm="ortho")).permute(2, 0, 1)
        self.register_buffer("start", torch.cat([TAP_GAIN * torch.randn(2, n, filters), fourier], dim=2))
        self.taps = nn.Parameter(torch.zeros_like(self.start))
        self.log_gains = nn.Parameter(torch.zeros(n, POWER_SUMS))
        self.log_floors = nn.Parameter(torch.full((filters + POWER_SUMS,), FIRST_LOG_FLOOR))
        self.perceptron = Mlp(filters + POWER_SUMS, [width], "softplus")

    def forward(self, rows: Tensor) -> Tensor:
        real, imaginary = self.start + TAP_GAIN * self.taps
        matrix = torch.cat([torch.cat([real, imaginary], dim=1), torch.cat([-imaginary, real], dim=1)])
        first, second = (rows @ matrix).square().chunk(2, dim=1)
        powers = first + second
        forms = torch.cat([powers[:, : self.filters], powers[:, self.filters :] @ self.log_gains.exp()], dim=1)
        # The logs run from the floor up to about 0, and are centred for the perceptron.
        scores: Tensor = self.perceptron((forms + self.log_floors.exp()).log() - FIRST_LOG_FLOOR / 2)
        return scores
