"""Use a torch device: train on it with Lightning, and move arrays to it and back."""

import pickle
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment  # type: ignore[attr-defined]
from torch import Tensor

from npopt.core.arrays import Array


def is_host(device: str) -> bool:
    """Whether this is the CPU, where the compiled kernel runs and NumPy's draws need no copying."""
    return torch.device(device).type == "cpu"


def trainer_on(device: str, **options: Any) -> pl.Trainer:
    target = torch.device(device)
    return pl.Trainer(
        accelerator=target.type,
        devices=1 if target.type == "cpu" or target.index is None else [target.index],
        # Without this, Lightning takes a SLURM job's variables as an order to train across nodes.
        plugins=[LightningEnvironment()],
        **options,
    )


@cache
def _pickled_trainer(device: str) -> bytes:
    return pickle.dumps(trainer_on(device, max_epochs=1, barebones=True))


def stack_trainer(device: str) -> pl.Trainer:
    """A bare Trainer for one pass. It is a copy, since making one reads the entry points of every package."""
    trainer: pl.Trainer = pickle.loads(_pickled_trainer(device))
    return trainer


def send(arrays: Sequence[Array], device: str) -> list[Tensor]:
    """Copy arrays of one dtype to the device. Each transfer waits for the device, so they all go in one."""
    flat = torch.from_numpy(np.concatenate([array.ravel() for array in arrays])).to(device, copy=True)
    pieces = flat.split([array.size for array in arrays])
    return [piece.view(array.shape) for piece, array in zip(pieces, arrays, strict=True)]


def fetch(tensor: Tensor) -> Array:
    return np.asarray(tensor.detach().to("cpu", copy=True).numpy())
