"""Move arrays to a device and back. Each transfer waits for the device, so there should be few."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from npopt.core.arrays import Array


def send(arrays: Sequence[Array], device: str) -> list[Tensor]:
    """In one transfer. They must share a dtype."""
    flat = torch.from_numpy(np.concatenate([array.ravel() for array in arrays])).to(device, copy=True)
    pieces = flat.split([array.size for array in arrays])
    return [piece.view(array.shape) for piece, array in zip(pieces, arrays, strict=True)]


def fetch(tensor: Tensor) -> Array:
    return np.asarray(tensor.detach().to("cpu", copy=True).numpy())
