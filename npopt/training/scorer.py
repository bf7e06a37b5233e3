"""Run a trained network."""

import numpy as np
import torch

from npopt.core.arrays import Array, chunks
from npopt.training.activations import RULES
from npopt.training.matmul import fastest
from npopt.training.weights import Weights


class NonFiniteOutputError(ArithmeticError):
    pass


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
        pieces = []
        for piece in chunks(len(z), self._width):
            values = inputs[piece].T
            for depth, (matrix, bias) in enumerate(self._layers):
                values = fastest(torch.addmm, matrix, values.shape[1])(
                    bias, matrix, self._activate(values, values) if depth else values
                )
            pieces.append(values[0])
        scores = torch.cat(pieces).cpu().numpy()
        if not np.isfinite(scores).all():
            raise NonFiniteOutputError
        return scores
