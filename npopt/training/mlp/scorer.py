"""Run a trained network."""

import numpy as np
import torch

from npopt.core.arrays import Array, chunks
from npopt.training.mlp.kernel.activations import CODES
from npopt.training.mlp.kernel.forward import score_rows
from npopt.training.mlp.kernel.layout import Layout, aligned_zeros
from npopt.training.mlp.module import as_module
from npopt.training.mlp.weights import Weights
from npopt.training.network import NonFiniteOutputError


class NetworkScorer:
    """By the kernel on a CPU, and by torch on any other device."""

    def __init__(self, weights: Weights, device: str = "cpu") -> None:
        self._features, *hidden = (len(layer) - 1 for layer in weights.layers)
        self._layout, self._activation = Layout(self._features, hidden), CODES[weights.activation]
        self._parameters, self._device = self._layout.pack(weights.layers), device
        self._module = None if device == "cpu" else as_module(weights).to(device)

    def __call__(self, z: Array) -> Array:
        rows = np.require(z, np.float32, ("C", "A", "E"))
        if rows.shape[1:] != (self._features,):
            raise ValueError(f"This network scores [rows, {self._features}], not {list(rows.shape)}.")
        if self._module is None:
            layout, scores = self._layout, np.empty(len(rows), np.float32)
            scratch = aligned_zeros(layout.scoring_scratch)
            score_rows(layout.levels, layout.tile_rows, self._activation, self._parameters, scratch, rows, scores)
        else:
            with torch.inference_mode():
                inputs = torch.as_tensor(rows, device=self._device)
                scores = torch.cat([self._module(inputs[piece]) for piece in chunks(len(rows), 1)]).cpu().numpy()
        if not np.isfinite(scores).all():
            raise NonFiniteOutputError
        return scores
