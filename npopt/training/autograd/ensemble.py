"""Train copies of one small module at several points and seeds at once, through `torch.func.vmap`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from npopt.core.shares import report
from npopt.training.autograd.batches import Batches
from npopt.training.autograd.stopping import BestWeights, in_eval_mode, steps_between_looks
from npopt.training.devices import fetch, stack_trainer
from npopt.training.loss import Loss
from npopt.training.schedule import CURVE_POINTS, one_cycle

# torch's Adam has these defaults, but its bare function, which is quicker to call, has none.
ADAM_DEFAULTS: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0}
ADAM_DEFAULTS |= {"amsgrad": False, "maximize": False}


def side_by_side(by_seed: Iterable[Sequence[Tensor]], dim: int = 0) -> Sequence[Tensor]:
    """The same batch of each seed, joined along the axis of the members."""
    first, *others = by_seed
    return [torch.cat(each, dim) for each in zip(first, *others, strict=True)] if others else first


def unpacked(vectors: Tensor, shapes: dict[str, torch.Size]) -> dict[str, Tensor]:
    """Parameters by name, from vectors that hold them one after another. Any leading axes are kept."""
    pieces = vectors.split([shape.numel() for shape in shapes.values()], dim=-1)
    return {
        name: piece.reshape((*vectors.shape[:-1], *shape))
        for (name, shape), piece in zip(shapes.items(), pieces, strict=True)
    }


def _stack_losses(
    template: nn.Module,
    shapes: dict[str, torch.Size],
    loss: Loss,
    parts: Sequence[Tensor],
    buffers: dict[str, Tensor],
    batch: Sequence[Tensor],
) -> Tensor:
    """Each member's loss on its part of the batch, by the template with that member's tensors."""

    def member(own: dict[str, Tensor], own_rows: Tensor) -> Tensor:
        scores: Tensor = torch.func.functional_call(template, own, (own_rows,))
        return scores.reshape(-1)

    (values, rates, offsets), (rows, *others) = parts, batch
    # Members share their dropout masks, as they do every other draw.
    scores = torch.func.vmap(member, randomness="same")(unpacked(values * rates, shapes) | buffers, rows)
    return loss(scores + offsets, *others)


@cache
def _compiled_stack_losses() -> Any:
    """torch keeps what it compiles on the disk, where the other workers and later studies find it."""
    return torch.compile(_stack_losses, dynamic=False, options={"compile_threads": 1, "fallback_random": True})


class Ensemble(pl.LightningModule):
    """Copies of one module, called members, that train side by side with one Adam.

    A row of `values` holds a member's parameters, divided by its learning rate, and its loss is divided by that too.
    Adam then sees the member's own gradients, and at a rate of 1 it moves each member as its own rate would.
    One Lightning batch holds the batches of many steps, since Lightning's own work would take longer than a step.
    """

    rates: Tensor
    offsets: Tensor

    def __init__(self, modules: Sequence[nn.Module], by_seed: Sequence[Batches], offsets: Sequence[float]) -> None:
        """Each seed's module starts one member for each point. The members are by seed, then by point."""
        super().__init__()
        self.automatic_optimization = False
        batches, module = by_seed[0], modules[0]
        settings, points, device = batches.settings, [*batches.points] * len(modules), batches.device
        vectors = [nn.utils.parameters_to_vector(p for p in each.parameters() if p.requires_grad) for each in modules]
        starts = torch.stack(vectors).detach().repeat_interleave(len(batches.points), dim=0).to(device)
        # In a tuple, or its own parameters would be trained too.
        self._template, self._training, self._by_seed = (module.to(device),), settings.training, by_seed
        self._loss = Loss(settings, points, device)
        self._shapes = {name: value.shape for name, value in module.named_parameters() if value.requires_grad}
        rates = [point.learning_rate or settings.training.learning_rate for point in points]
        is_adam = settings.training.optimiser == "adam"
        self.register_buffer("rates", torch.tensor(rates, device=device)[:, None] ** is_adam)
        self.register_buffer("offsets", torch.tensor([*offsets] * len(modules), device=device)[:, None])
        self.values = nn.Parameter(starts / self.rates)
        self._running = {name: torch.stack([value] * len(points)) for name, value in module.named_buffers()}
        self._moments = torch.zeros_like(starts), torch.zeros_like(starts), torch.zeros((), device=device)
        self._losses: list[Tensor] = []
        self._best: BestWeights | None = None
        if settings.training.validation_samples:
            self._validation = side_by_side(each.validation()[0] for each in by_seed)
            self._best = BestWeights(self._validation_losses(), self._tensors())

    def _tensors(self) -> dict[str, Tensor]:
        """The module's parameters and buffers, with the members on the first axis."""
        return unpacked(self.values * self.rates, self._shapes) | self._running

    def _losses_on(self, batch: Sequence[Tensor], function: Callable[..., Tensor] = _stack_losses) -> Tensor:
        parts = self.values, self.rates, self.offsets
        return function(self._template[0], self._shapes, self._loss, parts, self._running, batch)

    @torch.no_grad()
    def _validation_losses(self) -> Tensor:
        with in_eval_mode(self._template[0]):
            return self._losses_on(self._validation)

    def configure_optimizers(self) -> None:
        """Give Lightning no optimiser, since `_step` moves the weights itself."""

    def train_dataloader(self) -> Iterator[Sequence[Tensor]]:
        for chunks in zip(*(batches.chunks() for batches in self._by_seed), strict=True):
            yield side_by_side(chunks, dim=1)

    def _step(self, batch: Sequence[Tensor]) -> Tensor:
        """Take one step with every member, and return their losses."""
        losses, (means, squares, count) = self._losses_on(batch, self._function), self._moments
        gradients = list(torch.autograd.grad(losses, self.values, 1 / self.rates[:, 0]))
        rate = one_cycle(len(self._losses), self._training.steps)
        with torch.no_grad():
            adam([self.values], gradients, [means], [squares], [], [count], fused=True, lr=rate, **ADAM_DEFAULTS)
        return losses.detach()

    def training_step(self, batches: Sequence[Tensor]) -> None:
        for batch in zip(*batches, strict=True):
            self._losses.append(self._step(batch))
            taken = len(self._losses)
            report(taken / self._training.steps)
            if self._best and (taken % steps_between_looks(self._training) == 0 or taken == self._training.steps):
                self._best.look(self._validation_losses(), self._tensors())
                self.trainer.should_stop |= bool(self._best.have_stopped.all())
            if self.trainer.should_stop:
                return

    def fit(self, is_compiled: bool = False) -> tuple[dict[str, Tensor], list[tuple[float, ...]]]:
        """Train the members. Returns their parameters and buffers, and their loss curves."""
        self._function = _compiled_stack_losses() if is_compiled else _stack_losses
        stack_trainer(self._by_seed[0].device).fit(self)
        epochs = torch.stack(self._losses).split(-(-self._training.steps // CURVE_POINTS))
        curves = fetch(torch.stack([epoch.mean(dim=0) for epoch in epochs], dim=1)).tolist()
        tensors = self._best.tensors if self._best else self.cpu()._tensors()
        return {name: value.detach().cpu() for name, value in tensors.items()}, list(map(tuple, curves))
