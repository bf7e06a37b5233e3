"""The LightningModule that trains a stack of networks, and the Trainer that runs it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from npopt.scenarios.base import Scenario
from npopt.settings.space import Point
from npopt.settings.study import Settings
from npopt.training.draws import Source
from npopt.training.mlp.block import Block
from npopt.training.mlp.weights import Weights
from npopt.training.sizing import block_points
from npopt.training.trainer import trainer_on


class Stack(pl.LightningModule):
    """Every point, trained on every seed. Members share random draws and nothing else.

    One Lightning batch holds the draws of many optimiser steps, which spreads Lightning's cost over them.
    """

    def __init__(self, settings: Settings, scenario: Scenario, points: Sequence[Point], seeds: Sequence[int]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.settings, self.points, self.seeds = settings, points, seeds
        self.sources = [Source(settings, scenario, points, seed) for seed in seeds]
        self.blocks: list[tuple[slice, Block]] = []

    def configure_optimizers(self) -> None:
        """Each block steps its own optimiser."""

    def on_train_start(self) -> None:
        scales = np.stack([source.input_scales() for source in self.sources])
        size = len(self.points)
        if self.device.type == "cpu":
            size = block_points(self.settings, self.points[0], features=scales.shape[-1])
        for start in range(0, len(self.points), size):
            part = slice(start, start + size)
            amplitudes = self.sources[0].amplitudes[part]
            block = Block(self.settings, self.points[part], self.seeds, amplitudes, scales[:, part], self.device)
            self.blocks.append((part, block))

    def train_dataloader(self) -> Iterator[list[Tensor]]:
        for draws in zip(*(source.chunks() for source in self.sources), strict=True):
            yield [
                torch.from_numpy(np.stack(arrays, axis=1) if len(arrays) > 1 else arrays[0][:, None])
                for arrays in zip(*draws, strict=True)
            ]

    def training_step(self, batch: list[Tensor]) -> None:
        uniforms, noise, signal = batch
        with torch.inference_mode():
            for part, block in self.blocks:
                block.train(uniforms, noise, signal if signal.shape[2] == 1 else signal[:, :, part])

    def results(self) -> list[list[tuple[Weights, list[float]]]]:
        """The weights and loss curve of each member, by point and then by seed."""
        by_point = []
        for _, block in self.blocks:
            members = block.results()
            points = len(members) // len(self.seeds)
            by_point += [members[index::points] for index in range(points)]
        return by_point


def train(stack: Stack, device: str) -> list[list[tuple[Weights, list[float]]]]:
    trainer_on(device, max_epochs=1, barebones=True).fit(stack)
    return stack.results()
