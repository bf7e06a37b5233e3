"""A Lightning Trainer on one device."""

from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment  # type: ignore[attr-defined]


def trainer_on(device: str, **options: Any) -> pl.Trainer:
    target = torch.device(device)
    return pl.Trainer(
        accelerator=target.type,
        devices=1 if target.type == "cpu" or target.index is None else [target.index],
        # Without this, Lightning takes a SLURM job's variables as an order to train across nodes.
        plugins=[LightningEnvironment()],
        **options,
    )
