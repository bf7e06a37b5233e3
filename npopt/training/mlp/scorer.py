"""Run a trained network."""

import numpy as np
import torch
from torch import Tensor

from npopt.core.arrays import Array, chunks
from npopt.training.mlp.activations import RULES
from npopt.training.mlp.matmul import fastest
from npopt.training.mlp.weights import Weights, forward
from npopt.training.network import NonFiniteOutputError


def _affine(values: Tensor, layer: tuple[Tensor, Tensor]) -> Tensor:
    matrix, bias = layer
    return fastest(torch.addmm, matrix, values.shape[1])(bias, matrix, values)


class NetworkScorer:
    def __init__(self, weights: Weights, device: str = "cpu") -> None:
        layers = [torch.as_tensor(layer, device=device) for layer in weights.layers]
        self._layers = [(layer[:-1].T, layer[-1:].T) for layer in layers]
        self._activate = RULES[weights.activation].apply
        self._device = device
        # A GPU wants whole arrays; a CPU wants the widest layer's activations to stay in its cache.
        self._width = max(layer.shape[1] for layer in layers) if device == "cpu" else 1

    @torch.inference_mode()
    def __call__(self, z: Array) -> Array:
        inputs = torch.as_tensor(z, dtype=torch.float32, device=self._device)
        pieces = [
            forward(inputs[piece].T, self._layers, _affine, lambda sums: self._activate(sums, sums))[0]
            for piece in chunks(len(z), self._width)
        ]
        scores = torch.cat(pieces).cpu().numpy()
        if not np.isfinite(scores).all():
            raise NonFiniteOutputError
        return scores
