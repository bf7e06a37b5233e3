"""The LightningModule that trains a stack of networks on a CPU, and the Trainer that runs it."""

import pickle
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import pytorch_lightning as pl

from npopt.core.shares import within
from npopt.scenarios.base import Scenario
from npopt.settings.space import Point
from npopt.settings.study import Settings
from npopt.training.draws import Draws
from npopt.training.mlp.members import Members
from npopt.training.mlp.weights import Weights
from npopt.training.trainer import trainer_on


class Stack(pl.LightningModule):
    """Every point, trained on every seed. Members share random draws and nothing else.

    One Lightning batch holds the draws of many optimiser steps, which spreads Lightning's cost over them.
    """

    def __init__(self, settings: Settings, scenario: Scenario, points: Sequence[Point], seeds: Sequence[int]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.by_seed = [Members(settings, scenario, points, seed) for seed in seeds]

    def configure_optimizers(self) -> None:
        """The kernel holds the optimiser."""

    def train_dataloader(self) -> Iterator[tuple[int, Draws]]:
        for column, members in enumerate(self.by_seed):
            for draws in [kept] if (kept := members.source.kept()) else members.source.chunks():
                yield column, draws

    def transfer_batch_to_device(self, batch: Any, device: object, dataloader_idx: int) -> Any:
        """There is no tensor in it to look for."""
        return batch

    def training_step(self, batch: tuple[int, Draws]) -> None:
        column, draws = batch
        with within(column / len(self.by_seed), (column + 1) / len(self.by_seed)):
            self.by_seed[column].train(draws)

    def results(self) -> list[list[tuple[Weights, list[float]]]]:
        """The weights and loss curve of each member, by point and then by seed."""
        return [list(row) for row in zip(*(members.results() for members in self.by_seed), strict=True)]


@cache
def _new_trainer() -> bytes:
    """Making one reads the entry points of every installed package, which takes a third as long as a network."""
    return pickle.dumps(trainer_on("cpu", max_epochs=1, barebones=True))


def train(stack: Stack) -> list[list[tuple[Weights, list[float]]]]:
    pickle.loads(_new_trainer()).fit(stack)
    return stack.results()
