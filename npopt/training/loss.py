"""What the prior and the targets make of a batch's labels, and the loss on its scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn import functional

from npopt.settings.space import Point
from npopt.settings.study import Settings


def prior_score(settings: Settings, point: Point) -> float:
    """The best constant score. Starting there keeps a rare H1 from being drowned by the first steps."""
    if settings.network_at(point).output == "bounded":
        return float(special.logit(point.p_h1))
    return point.t_h0 + point.p_h1 * point.span


class Loss:
    """Of each of these points, which share an output and a loss. Its tensors are [points, 1]."""

    def __init__(self, settings: Settings, points: Sequence[Point], device: torch.device | str = "cpu") -> None:
        def by_point(values: Any) -> Tensor:
            return torch.tensor(np.asarray(values), dtype=torch.float32, device=device).view(-1, 1)

        self.is_bounded = settings.network_at(points[0]).output == "bounded"
        self.is_cross_entropy = settings.loss_at(points[0]) == "cross-entropy"
        self.is_weighted = settings.training.prior == "weighted"
        priors = np.array([point.p_h1 for point in points])
        shares = np.full_like(priors, 0.5) if self.is_weighted else priors
        self.h1_shares = by_point(shares)
        self.h0_weights, self.h1_weights = by_point((1 - priors) / (1 - shares)), by_point(priors / shares)
        self.t_h0, self.spans = by_point([p.t_h0 for p in points]), by_point([p.span for p in points])

    def targets(self, labels: Tensor) -> Tensor:
        return labels if self.is_cross_entropy else self.t_h0 + labels * self.spans

    def weights(self, labels: Tensor) -> Tensor:
        return torch.where(labels > 0, self.h1_weights, self.h0_weights)

    def __call__(self, scores: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """[points], from [points, rows]."""
        if self.is_cross_entropy:
            losses = functional.binary_cross_entropy_with_logits(scores, targets, reduction="none")
        else:
            outputs = torch.addcmul(self.t_h0, self.spans, scores.sigmoid()) if self.is_bounded else scores
            losses = functional.mse_loss(outputs, targets, reduction="none")
        return (losses if weights is None else losses * weights).mean(dim=1)
