"""The learner of the built-in multilayer perceptrons."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import nn

from npopt.measurement.roc import Scorer
from npopt.scenarios.base import Scenario
from npopt.settings.space import Point
from npopt.training.autograd.batches import Batches
from npopt.training.autograd.ensemble import fit_together
from npopt.training.autograd.single import fit_alone
from npopt.training.learner import Learner
from npopt.training.loss import prior_score
from npopt.training.mlp.initial import initial_layers
from npopt.training.mlp.module import as_module, layers_of
from npopt.training.mlp.weights import Weights
from npopt.training.network import Trained

if TYPE_CHECKING:
    import onnx


class MlpLearner(Learner):
    """The kernel trains on a CPU. Autograd trains the same networks from the same draws, for GPUs and callbacks.

    The kernel is imported where it is used, so that loading or exporting a network needs no numba.
    """

    def train(
        self, scenario: Scenario, points: Sequence[Point], seeds: Sequence[int], device: str
    ) -> list[list[Trained]]:
        if self.settings.training.callbacks:
            return [[self._alone(scenario, point, seed, device) for seed in seeds] for point in points]
        if device != "cpu":
            by_seed = [self._together(scenario, points, seed, device) for seed in seeds]
            return [list(row) for row in zip(*by_seed, strict=True)]
        from npopt.training.mlp.stack import Stack, train

        return [
            [Trained(point, weights.state, tuple(losses)) for weights, losses in row]
            for point, row in zip(points, train(Stack(self.settings, scenario, points, seeds)), strict=True)
        ]

    def _start(self, scenario: Scenario, points: Sequence[Point], seed: int) -> tuple[nn.Sequential, Batches]:
        """The first point's untrained network, and the batches of all."""
        batches = Batches(self.settings, scenario, points, seed, each_feature=True)
        layers = initial_layers(self.settings, batches.input_scales.shape[1], points[0], seed)
        return as_module(Weights(tuple(layers), self.settings.network_at(points[0]).activation)).train(), batches

    def _finish(
        self, module: nn.Sequential, batches: Batches, at: int, offset: float, losses: tuple[float, ...]
    ) -> Trained:
        point, layers = batches.points[at], layers_of(module)
        layers[-1][-1] += offset
        weights = Weights.on_scaled_inputs(layers, self.settings.network_at(point).activation, batches.input_scales[at])
        return Trained(point, weights.state, losses)

    def _alone(self, scenario: Scenario, point: Point, seed: int, device: str) -> Trained:
        module, batches = self._start(scenario, [point], seed)
        return self._finish(module, batches, 0, 0.0, fit_alone(module, batches, 0.0, self.hooks, device))

    def _together(self, scenario: Scenario, points: Sequence[Point], seed: int, device: str) -> list[Trained]:
        module, batches = self._start(scenario, points, seed)
        # The points' initial weights differ only in the score's bias.
        nn.init.zeros_(list(module.parameters())[-1])
        offsets, trained = [prior_score(self.settings, point) for point in points], []
        for at, (tensors, losses) in enumerate(fit_together(module, batches, offsets, device)):
            module.load_state_dict(tensors)
            trained.append(self._finish(module, batches, at, offsets[at], losses))
        return trained

    def scorer(self, network: Trained, device: str = "cpu") -> Scorer:
        from npopt.training.mlp.scorer import NetworkScorer

        return NetworkScorer(Weights.of(network.state), device)

    def module(self, network: Trained) -> nn.Module:
        return as_module(Weights.of(network.state))

    def graph(self, network: Trained) -> "onnx.ModelProto":
        from npopt.training.mlp.graph import as_graph

        return as_graph(Weights.of(network.state))
