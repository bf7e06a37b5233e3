"""The draws of training as ordinary batches of rows and targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from npopt.core.seeds import derive
from npopt.scenarios.base import Scenario
from npopt.settings.space import Point
from npopt.settings.study import Settings
from npopt.training.autograd.device_draws import draws_on
from npopt.training.draws import Source
from npopt.training.loss import Loss
from npopt.training.transfers import send

VALIDATION_ROWS = 4096


@dataclass
class Batches:
    """Rows, targets and, with the weighted prior, weights, each with the points on its first axis.

    The rows have unit power over the mixture of H0 and H1. One factor serves all their features, unless
    `each_feature` is set, so that any symmetry among them is kept. The draws that the points share go to the
    `device`, and each point's rows are made there.
    """

    settings: Settings
    scenario: Scenario
    points: Sequence[Point]
    seed: int
    each_feature: bool = False
    device: str = "cpu"
    loss: Loss = field(init=False)

    def __post_init__(self) -> None:
        self._source = Source(self.settings, self.scenario, self.points, self.seed)
        scales = self._source.input_scales()
        overall = np.mean(scales**-2, axis=1, keepdims=True) ** -0.5
        self.input_scales = scales if self.each_feature else np.broadcast_to(overall, scales.shape)
        self.loss = Loss(self.settings, self.points, self.device)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        return self._batches(self._source)

    def chunks(self) -> Iterator[list[Tensor]]:
        """The same, several at a time, with the steps on a new first axis."""
        return self._chunks(self._source)

    def validation(self) -> list[tuple[Tensor, ...]]:
        """Fresh rows, even where training has a fixed set."""
        training = self.settings.training
        steps = -(-VALIDATION_ROWS // training.batch_size)
        fresh = self.settings.training_with(steps=steps, samples=None)
        return list(self._batches(Source(fresh, self.scenario, self.points, derive(self.seed, "validation"))))

    def _batches(self, source: Source) -> Iterator[tuple[Tensor, ...]]:
        for parts in self._chunks(source):
            yield from zip(*parts, strict=True)

    def _chunks(self, source: Source) -> Iterator[list[Tensor]]:
        by_point = [each.astype(np.float32)[:, None] for each in (self.input_scales, source.amplitudes)]
        scales, amplitudes = send(by_point, self.device)
        for uniforms, noise, signal in draws_on(source, self.device):
            labels = (uniforms[:, None] < self.loss.h1_shares).float()
            rows = torch.addcmul(noise[:, None], signal.transpose(0, 1), (labels * amplitudes)[..., None])
            parts = [rows.contiguous().mul_(scales), self.loss.targets(labels)]
            yield [*parts, self.loss.weights(labels)] if self.loss.is_weighted else parts
