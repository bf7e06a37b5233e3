"""A trained network as an ordinary torch module."""

import torch
from torch import Tensor, nn

from npopt.core.arrays import Array
from npopt.training.mlp.weights import Weights


class Square(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * x


ACTIVATIONS: dict[str, type[nn.Module]] = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "softplus": nn.Softplus,
    "gelu": nn.GELU,
    "square": Square,
}


def as_module(weights: Weights) -> nn.Sequential:
    """It maps [rows, features] to [rows]."""
    module = nn.Sequential()
    for depth, layer in enumerate(weights.layers):
        if depth:
            module.append(ACTIVATIONS[weights.activation]())
        # Initialising it would draw from the caller's random state.
        linear = nn.utils.skip_init(nn.Linear, len(layer) - 1, layer.shape[1])
        linear.load_state_dict({"weight": torch.tensor(layer[:-1].T), "bias": torch.tensor(layer[-1])})
        module.append(linear)
    return module.append(nn.Flatten(0)).eval()


def layers_of(module: nn.Sequential) -> list[Array]:
    """The reverse of `as_module`."""
    linears = (part for part in module if isinstance(part, nn.Linear))
    return [torch.cat([part.weight.T, part.bias[None]]).detach().cpu().numpy() for part in linears]
