"""Train a stack of networks on a CPU: the compiled kernel takes the steps, under a Lightning Trainer."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pytorch_lightning as pl

from npopt.core.arrays import Array, aligned_zeros
from npopt.core.shares import report, within
from npopt.scenarios.base import Scenario
from npopt.settings.space import Point
from npopt.settings.study import Settings
from npopt.training.devices import stack_trainer
from npopt.training.draws import Draws, Source
from npopt.training.loss import Loss
from npopt.training.mlp.initial import initial_layers
from npopt.training.mlp.kernel.activations import CODES
from npopt.training.mlp.kernel.layout import Layout
from npopt.training.mlp.kernel.steps import RECIPE, take_steps
from npopt.training.mlp.weights import Weights
from npopt.training.schedule import CURVE_POINTS, one_cycle

# Rows times weights in one call of the kernel, which reports nothing until it returns: a second or so of a core.
MOST_CALL_PRODUCTS = 1 << 33


@lru_cache(maxsize=2)
def _rate_shares(steps: int) -> Array:
    return np.fromiter((one_cycle(step, steps) for step in range(steps)), float, steps)


class Members:
    """The networks of one seed, one for each point. They take turns with the same draws, and share nothing else."""

    def __init__(self, settings: Settings, scenario: Scenario, points: Sequence[Point], seed: int) -> None:
        self.source, self._network = Source(settings, scenario, points, seed), settings.network_at(points[0])
        self._scales = np.ascontiguousarray(self.source.input_scales(), dtype=np.float32)
        features, training, loss = self._scales.shape[1], settings.training, Loss(settings, points)
        self.layout = Layout(features, self._network.hidden)
        self._recipes = np.zeros(len(points), RECIPE)
        for name, values in {
            "amplitude": self.source.amplitudes,
            "h1_share": loss.h1_shares,
            "h0_weight": loss.h0_weights,
            "h1_weight": loss.h1_weights,
            "t_h0": loss.t_h0,
            "span": loss.spans,
            "rate": [point.learning_rate or training.learning_rate for point in points],
            "is_bounded": loss.is_bounded,
            "is_cross_entropy": loss.name == "cross-entropy",
        }.items():
            self._recipes[name] = np.asarray(values).ravel()
        count = self.layout.parameter_count
        self._parameters, self.moments = (aligned_zeros(len(points) * n).reshape(-1, n) for n in (count, 2 * count))
        for parameters, point in zip(self._parameters, points, strict=True):
            parameters[:] = self.layout.pack(initial_layers(settings, features, point, seed))
        self._work = aligned_zeros(count), aligned_zeros(self.layout.training_scratch)
        self._steps, self._taken = training.steps, 0
        stretches = min(CURVE_POINTS, training.steps)
        self._stretch_of_step = np.arange(training.steps) * stretches // training.steps
        self._loss_sums = np.zeros((stretches, len(points)))

    def train(self, draws: Draws) -> None:
        """Take the next steps, one for each batch of the draws."""
        uniforms, noise, signal = draws
        if not noise.shape == signal.shape[1:] == (*uniforms.shape, self._scales.shape[1]):
            # The kernel would read past their ends.
            raise ValueError(f"Draws of shapes {noise.shape} and {signal.shape} do not fit this network.")
        network = self.layout.levels, self.layout.tile_rows, CODES[self._network.activation]
        members = self._recipes, self._scales, self._parameters, self.moments
        stride = max(MOST_CALL_PRODUCTS // (uniforms.shape[1] * self._parameters.size), 1)
        for start in range(0, len(noise), stride):
            steps = slice(self._taken, self._taken + min(stride, len(noise) - start))
            shares = _rate_shares(self._steps)[steps]
            losses = np.empty((len(shares), len(self._recipes)))
            take_steps(*network, *members, *self._work, *draws, start, self._taken, shares, losses)
            with np.errstate(invalid="ignore"):
                np.add.at(self._loss_sums, self._stretch_of_step[steps], losses)
            self._taken = steps.stop
            report(self._taken / self._steps)

    def results(self) -> list[tuple[Weights, list[float]]]:
        """Each point's weights, and its mean loss over each stretch."""
        curves = (self._loss_sums.T / np.bincount(self._stretch_of_step)).tolist()
        return [
            (Weights.on_scaled_inputs(self.layout.unpack(parameters), self._network.activation, scales), curve)
            for parameters, scales, curve in zip(self._parameters, self._scales, curves, strict=True)
        ]


class Stack(pl.LightningModule):
    """Every point, trained on every seed. Members share random draws and nothing else.

    One Lightning batch holds the draws of many optimiser steps, which spreads Lightning's cost over them.
    """

    def __init__(self, settings: Settings, scenario: Scenario, points: Sequence[Point], seeds: Sequence[int]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.by_seed = [Members(settings, scenario, points, seed) for seed in seeds]

    def configure_optimizers(self) -> None:
        """Give Lightning no optimiser, since the kernel runs Adam itself."""

    def train_dataloader(self) -> Iterator[tuple[int, Draws]]:
        for column, members in enumerate(self.by_seed):
            for draws in [kept] if (kept := members.source.kept()) else members.source.chunks():
                yield column, draws

    def transfer_batch_to_device(self, batch: Any, device: object, dataloader_idx: int) -> Any:
        """Return the batch as it is, which spares Lightning a search for tensors in it."""
        return batch

    def training_step(self, batch: tuple[int, Draws]) -> None:
        column, draws = batch
        with within(column / len(self.by_seed), (column + 1) / len(self.by_seed)):
            self.by_seed[column].train(draws)


def train(stack: Stack) -> list[list[tuple[Weights, list[float]]]]:
    """Train the stack. Returns the weights and loss curve of each network, by point and then by seed."""
    stack_trainer("cpu").fit(stack)
    return [list(row) for row in zip(*(members.results() for members in stack.by_seed), strict=True)]
