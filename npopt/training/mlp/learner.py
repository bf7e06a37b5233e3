"""The learner of the built-in multilayer perceptrons."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from torch import nn

from npopt.measurement.roc import Scorer
from npopt.scenarios.base import Scenario
from npopt.settings.space import Point
from npopt.training.autograd.batches import Batches
from npopt.training.autograd.single import fit_alone
from npopt.training.learner import Learner
from npopt.training.mlp.block import initial_layers
from npopt.training.mlp.module import as_module, layers_of
from npopt.training.mlp.scorer import NetworkScorer
from npopt.training.mlp.stack import Stack, train
from npopt.training.mlp.weights import Weights
from npopt.training.network import Trained

if TYPE_CHECKING:
    import onnx


class MlpLearner(Learner):
    def train(
        self, scenario: Scenario, points: Sequence[Point], seeds: Sequence[int], device: str
    ) -> list[list[Trained]]:
        if self.settings.training.callbacks:
            return [[self._by_autograd(scenario, point, seed, device) for seed in seeds] for point in points]
        members = train(Stack(self.settings, scenario, points, seeds), device)
        return [
            [Trained(point, weights.state, tuple(losses)) for weights, losses in row]
            for point, row in zip(points, members, strict=True)
        ]

    def _by_autograd(self, scenario: Scenario, point: Point, seed: int, device: str) -> Trained:
        """The same network from the same draws, but with parameters and an optimiser for callbacks to work on."""
        activation = self.settings.network_at(point).activation
        module = as_module(Weights(tuple(initial_layers(self.settings, scenario.features, point, seed)), activation))
        batches = Batches(self.settings, scenario, [point], seed, each_feature=True)
        losses = fit_alone(module.train(), batches, 0.0, self.hooks, device)
        layers = layers_of(module)
        layers[0][:-1] *= batches.input_scales[0, :, None].astype(np.float32)
        return Trained(point, Weights(tuple(layers), activation).state, losses)

    def scorer(self, network: Trained, device: str = "cpu") -> Scorer:
        return NetworkScorer(Weights.of(network.state), device)

    def module(self, network: Trained) -> nn.Module:
        return as_module(Weights.of(network.state))

    def graph(self, network: Trained) -> "onnx.ModelProto":
        from npopt.training.mlp.graph import as_graph

        return as_graph(Weights.of(network.state))
