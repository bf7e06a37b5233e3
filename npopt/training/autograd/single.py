"""Train one module under an ordinary Trainer, with the user's own hooks and callbacks."""

import copy
import statistics
from collections.abc import Iterator, Sequence
from itertools import cycle, islice, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch import Tensor, nn

from npopt.core.shares import report
from npopt.core.users_code import users_code
from npopt.training.autograd.batches import Batches
from npopt.training.autograd.stopping import BestWeights, in_eval_mode, steps_between_looks
from npopt.training.devices import trainer_on
from npopt.training.hooks import Hooks, network_name
from npopt.training.loss import Loss
from npopt.training.schedule import CURVE_POINTS, one_cycle

BATCH_ADVICE = "A batch is (rows, targets), or with the weighted prior (rows, targets, weights); the last are [rows]."


# Each call of torch's L-BFGS starts by evaluating the loss again, so one Lightning step holds several iterations.
LBFGS_ITERATIONS, LBFGS_EVALUATIONS, LBFGS_HISTORY = 5, 50, 20


_WATCHING_HOOKS = [
    name
    for name in dir(pl.LightningModule)
    if name.startswith(("on_", "configure_", "validation_", "val_", "optimizer_", "lr_scheduler_"))
]


class Recipe(pl.LightningModule):
    """npopt's loss and optimiser, for whatever a module does not define itself."""

    npopt_batches: Batches
    npopt_loss: Loss
    npopt_offset: float

    def npopt_loss_on(self, batch: Sequence[Tensor]) -> Tensor:
        rows, *others = batch
        return self.npopt_loss(self(rows).reshape(1, -1) + self.npopt_offset, *(each[None] for each in others))[0]

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        loss = self.npopt_loss_on(batch)
        if not self.trainer.barebones:
            self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(batch[0]))
        return loss

    def validation_step(self, batch: Sequence[Tensor], batch_idx: int) -> None:
        self.log("val_loss", self.npopt_loss_on(batch), batch_size=len(batch[0]))

    def configure_optimizers(self) -> Any:
        training, (point,) = self.npopt_batches.settings.training, self.npopt_batches.points
        if training.optimiser == "lbfgs":
            trained, iterations = (
                [each for each in self.parameters() if each.requires_grad],
                min(LBFGS_ITERATIONS, training.steps),
            )
            return torch.optim.LBFGS(
                trained, 1, iterations, LBFGS_EVALUATIONS, history_size=LBFGS_HISTORY, line_search_fn="strong_wolfe"
            )
        is_real = all(each.is_floating_point() for each in self.parameters())
        adam = torch.optim.Adam(self.parameters(), point.learning_rate or training.learning_rate, fused=is_real)
        schedule = torch.optim.lr_scheduler.LambdaLR(adam, lambda step: one_cycle(step, training.steps))
        return {"optimizer": adam, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class Trainee(Recipe):
    """A plain module, made a LightningModule."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, rows: Tensor) -> Any:
        return self.network(rows)


def defines(module: nn.Module, hook: str) -> bool:
    """Whether this is a LightningModule with a `hook` of its own."""
    inherited = (getattr(pl.LightningModule, hook), getattr(Recipe, hook))
    return isinstance(module, pl.LightningModule) and getattr(type(module), hook) not in inherited


class _Epochs:
    """One stream of batches, which Lightning reads as epochs of equal length."""

    def __init__(self, stream: Iterator[tuple[Tensor, ...]], length: int) -> None:
        self._stream, self._length = stream, length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[list[Tensor]]:
        for batch in islice(self._stream, self._length):
            yield [each[0] for each in batch]


class _Witness(pl.Callback):
    """Keeps the loss curve, and puts into each checkpoint what is needed to use it."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._facts = facts
        self.losses: list[list[Tensor]] = []

    def on_train_epoch_start(self, *_: Any) -> None:
        self.losses.append([])

    def on_train_batch_end(self, trainer: pl.Trainer, _module: Any, outputs: Any, *_: Any) -> None:
        report(min(trainer.global_step / trainer.max_steps, 1.0))
        if outputs and "loss" in outputs:
            self.losses[-1].append(outputs["loss"])

    def on_save_checkpoint(self, _trainer: Any, _module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["npopt"] = self._facts


class _EarlyStopping(pl.Callback):
    """Stops when the loss on the validation set no longer falls, and then restores the best weights."""

    def __init__(self, batches: Batches) -> None:
        self._batch, self._every = (
            [each[0] for each in batches.validation()[0]],
            steps_between_looks(batches.settings.training),
        )

    @torch.no_grad()
    def _present(self, module: Any) -> tuple[Tensor, dict[str, Tensor]]:
        with in_eval_mode(module):
            loss = module.npopt_loss_on(self._batch)
        return loss[None], {name: value[None] for name, value in module.state_dict().items() if torch.is_tensor(value)}

    def on_train_start(self, _trainer: Any, module: Any) -> None:
        self._best = BestWeights(*self._present(module))

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        if trainer.global_step % self._every == 0 or trainer.global_step == trainer.max_steps:
            self._best.look(*self._present(module))
            trainer.should_stop |= bool(self._best.have_stopped)

    def on_train_end(self, _trainer: Any, module: Any) -> None:
        module.load_state_dict({name: value[0] for name, value in self._best.tensors.items()}, strict=False)


def fit_alone(module: nn.Module, batches: Batches, offset: float, hooks: Hooks, device: str) -> tuple[float, ...]:
    """Train the module in place, with `offset` added to its scores. Returns the mean loss of each epoch."""
    (point,), training, kind = batches.points, batches.settings.training, type(module)
    steps, stream = training.steps, iter(batches)
    if training.optimiser == "lbfgs":
        steps, stream = -(-steps // LBFGS_ITERATIONS), repeat(batches.training_set())
    stopping = [_EarlyStopping(batches)] if training.validation_samples else []
    name = network_name(point, batches.seed)
    facts = {"point": point.parameters(), "seed": batches.seed, "score_offset": offset}
    witness = _Witness(facts | {"input_scale": torch.tensor(batches.input_scales[0], dtype=torch.float32)})
    doing = f"Training {batches.settings.network.class_name or 'the network'}"
    with users_code(doing, BATCH_ADVICE * defines(module, "training_step")), TemporaryDirectory() as scratch:
        folder = (hooks.folder or Path(scratch)) / name
        # Logging and validating are for callbacks and hooks to read, and take a fifth of a small module's time.
        is_watched = bool(hooks.callbacks) or any(defines(module, hook) for hook in _WATCHING_HOOKS)
        if isinstance(module, pl.LightningModule):
            # The user's own object is trained, so that its hooks run and its class can load the checkpoints.
            module.__class__ = type(kind.__name__, (kind, Recipe), {})
        trainee: Any = module if isinstance(module, Recipe) else Trainee(module)
        trainee.npopt_batches, trainee.npopt_offset = batches, offset
        trainee.npopt_loss = Loss(batches.settings, batches.points, device)
        trainee.point, trainee.seed = getattr(trainee, "point", point), getattr(trainee, "seed", batches.seed)
        own = [] if hooks.is_rehearsal else trainee.configure_callbacks()
        callbacks = [*copy.deepcopy(hooks.callbacks), *(own if isinstance(own, Sequence) else [own] if own else [])]
        trainee.configure_callbacks = list
        for callback in callbacks:
            if isinstance(callback, ModelCheckpoint) and callback.dirpath:
                callback.dirpath = str(Path(callback.dirpath, name))
        watching = {
            "logger": CSVLogger(folder, name="", version="") if callbacks else False,
            "enable_progress_bar": False,
            "enable_model_summary": False,
            "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
            "num_sanity_val_steps": 0,
            "default_root_dir": folder,
        }
        options = watching if is_watched else {"barebones": True}
        trainer = trainer_on(
            device, max_steps=steps, max_epochs=CURVE_POINTS, callbacks=[witness, *stopping, *callbacks], **options
        )
        held_out = batches.validation() if is_watched else []
        validation = _Epochs(cycle(held_out), len(held_out)) if is_watched else None
        trainer.fit(trainee, _Epochs(stream, -(-steps // CURVE_POINTS)), validation)
    return tuple(statistics.fmean(map(float, epoch)) for epoch in witness.losses if epoch)
