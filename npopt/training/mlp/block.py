"""A grid of seeds × points that takes its training steps together, small enough to stay in the cache."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from npopt.core.arrays import Array
from npopt.core.seeds import generator
from npopt.settings.space import Point
from npopt.settings.study import Settings
from npopt.training.loss import Loss, prior_score
from npopt.training.mlp.activations import RULES
from npopt.training.mlp.adam import FlatAdam
from npopt.training.mlp.passes import StackedMlp
from npopt.training.mlp.weights import Weights
from npopt.training.schedule import CURVE_POINTS

OUTPUT_WEIGHT_SCALE = 0.1


def initial_layers(settings: Settings, features: int, point: Point, seed: int) -> list[Array]:
    """Small output weights and a bias at the prior mean, so that a rare H1 is not drowned at the start."""
    network, rng = settings.network_at(point), generator(seed, "weights")
    layers = []
    for inputs, outputs in network.shapes(features):
        layer = np.full((inputs + 1, outputs), RULES[network.activation].initial_bias, dtype=np.float32)
        layer[:-1] = rng.uniform(-1, 1, (inputs, outputs)) / inputs**0.5
        layers.append(layer)
    layers[-1][:-1] *= OUTPUT_WEIGHT_SCALE
    layers[-1][-1] = prior_score(settings, point)
    return layers


class Block:
    """Members are ordered by seed, then by point. `scales` is [seeds, points, features]."""

    def __init__(
        self,
        settings: Settings,
        points: Sequence[Point],
        seeds: Sequence[int],
        amplitudes: Array,
        scales: Array,
        device: torch.device,
    ) -> None:
        training, features = settings.training, scales.shape[-1]
        self._network, self._loss = settings.network_at(points[0]), settings.loss_at(points[0])
        members = len(seeds) * len(points)

        def by_point(values: ArrayLike) -> Tensor:
            return torch.tensor(np.asarray(values), dtype=torch.float32, device=device).view(-1, 1, 1)

        loss = Loss(settings, points, device)
        self._h1_shares, self._amplitudes = loss.h1_shares[..., None], by_point(amplitudes)
        self._h0_weights = loss.h0_weights[..., None] / training.batch_size
        self._h1_weights = loss.h1_weights[..., None] / training.batch_size
        self._t_h0, self._spans = loss.t_h0[..., None], loss.spans[..., None]
        self._inputs = torch.empty(len(seeds), len(points), features + 1, training.batch_size, device=device)

        initial = [initial_layers(settings, features, point, seed) for seed in seeds for point in points]
        layers = [np.stack(layer) for layer in zip(*initial, strict=True)]
        with_ones = np.pad(scales, ((0, 0), (0, 0), (0, 1)), constant_values=1).reshape(members, -1, 1)
        layers[0] *= with_ones
        self.mlp = StackedMlp(layers, self._network.activation, training.batch_size, device)
        rates = by_point([point.learning_rate or training.learning_rate for point in points] * len(seeds))
        flat_rates, flat_scales = torch.zeros_like(self.mlp.values), torch.ones_like(self.mlp.values)
        self.mlp.sections(flat_scales)[0].copy_(torch.as_tensor(with_ones))
        for section in self.mlp.sections(flat_rates):
            section.copy_(rates)
        self._adam = FlatAdam(self.mlp.values, self.mlp.gradients, flat_rates, flat_scales, training.steps)
        stretches = min(CURVE_POINTS, training.steps)
        self._stretch_of_step = torch.arange(training.steps, device=device) * stretches // training.steps
        self._loss_sums = torch.zeros(stretches, members, device=device)

    def train(self, uniforms: Tensor, noise: Tensor, signal: Tensor) -> None:
        """Take one step for each entry of the first axis of `Draws`, whose second axis is the seed."""
        labels = (uniforms[:, :, None, None] < self._h1_shares).float()
        amplitudes = labels * self._amplitudes
        weights = torch.where(labels > 0, self._h1_weights, self._h0_weights)
        bounded, cross_entropy = self._network.output == "bounded", self._loss == "cross-entropy"
        # A bounded output is t_H0 + span × sigmoid, so its squared error is span² × that of the sigmoid.
        targets = labels if bounded else self._t_h0 + labels * self._spans
        if bounded and not cross_entropy:
            weights *= self._spans * self._spans
        gains = weights if cross_entropy else 2 * weights
        residuals = targets.flatten(1, 2)
        inputs = self._inputs.flatten(0, 1)
        first_step = self._adam.taken
        for step_noise, step_signal, amplitude, residual, gain in zip(
            noise[:, :, None], signal, amplitudes, residuals, gains.flatten(1, 2), strict=True
        ):
            torch.addcmul(step_noise, step_signal, amplitude, out=self._inputs)
            outputs = self.mlp.forward(inputs)
            # The residual replaces the target that it was computed from.
            torch.sub(outputs.sigmoid_() if bounded else outputs, residual, out=residual)
            if bounded and not cross_entropy:
                errors = outputs.addcmul_(outputs, outputs, value=-1).mul_(residual).mul_(gain)
            else:
                errors = torch.mul(residual, gain, out=outputs)
            self.mlp.backward(errors)
            self._adam.step()
        losses = -torch.log1p(-residuals.abs().clamp(max=1 - 1e-7)) if cross_entropy else residuals * residuals
        stretches = self._stretch_of_step[first_step : self._adam.taken]
        self._loss_sums.index_add_(0, stretches, (losses * weights.flatten(1, 2)).sum((2, 3)))

    def results(self) -> list[tuple[Weights, list[float]]]:
        """Each member's weights and its mean loss over each stretch."""
        layers = [layer.cpu().numpy() for layer in self.mlp.layers()]
        curves = (self._loss_sums.T / self._stretch_of_step.bincount()).tolist()
        return [
            (Weights(tuple(layer[member].copy() for layer in layers), self._network.activation), curve)
            for member, curve in enumerate(curves)
        ]
