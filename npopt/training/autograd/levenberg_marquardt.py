"""The Levenberg-Marquardt method, for many networks at once.

With the errors r of the whole training set and their Jacobian J, a step moves the weights by −(JᵀJ + μI)⁻¹ Jᵀr. Each
network has its own damping μ, which falls after a step that lowers the loss, and rises until one does.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from npopt.training.autograd.batches import Batches
from npopt.training.autograd.ensemble import Ensemble, side_by_side, unpacked
from npopt.training.autograd.stopping import in_eval_mode

# The damping is for the mean loss, so that it does not depend on the number of rows.
FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1e-2, 1e-12, 1e6
FALL, RISE = 3.0, 4.0


class LevenbergMarquardt(Ensemble):
    """An ensemble whose batch is the whole training set. A member ends when no damping gives it a lower loss."""

    def __init__(self, modules: Sequence[nn.Module], by_seed: Sequence[Batches], offsets: Sequence[float]) -> None:
        super().__init__(modules, by_seed, offsets)
        self._damping = torch.full((len(self.values),), FIRST_DAMPING, dtype=torch.float64, device=self.values.device)

    def train_dataloader(self) -> Iterator[Sequence[Tensor]]:
        whole = side_by_side(batches.training_set() for batches in self._by_seed)
        yield [each.expand(self._training.steps, *each.shape) for each in whole]

    def _score(self, parameters: dict[str, Tensor], rows: Tensor) -> Tensor:
        scores: Tensor = torch.func.functional_call(self._template[0], parameters, (rows,))
        return scores.reshape(-1)

    def _scores(self, values: Tensor, rows: Tensor) -> Tensor:
        scores: Tensor = torch.func.vmap(self._score)(unpacked(values, self._shapes), rows)
        return scores

    def _normal_equations(self, values: Tensor, rows: Tensor, errors: Tensor, gains: Tensor) -> tuple[Tensor, Tensor]:
        """JᵀJ and Jᵀr of each member, over the number of rows. `gains` are the errors' derivatives by the scores."""
        by_row = torch.func.grad(lambda parameters, row, gain: gain * self._score(parameters, row[None])[0])
        slopes = torch.func.vmap(torch.func.vmap(by_row, (None, 0, 0)))(unpacked(values, self._shapes), rows, gains)
        jacobian = torch.cat([each.reshape(*gains.shape, -1) for each in slopes.values()], dim=2)
        count = rows.shape[1]
        return (jacobian.mT @ jacobian).double() / count, (errors[:, None] @ jacobian).mT.double() / count

    @torch.no_grad()
    def _step(self, batch: Sequence[Tensor]) -> Tensor:
        with in_eval_mode(self._template[0]):
            losses = self._iterate(*batch)
        self.trainer.should_stop |= not len(self._going())
        return losses

    def _going(self) -> Tensor:
        """The numbers of the members that are still training."""
        is_going = self._damping < MOST_DAMPING
        return (is_going & ~self._best.have_stopped if self._best else is_going).nonzero()[:, 0]

    def _iterate(self, rows: Tensor, *others: Tensor) -> Tensor:
        """Take one step with each member that is still training. Returns every member's loss after it."""

        def errors_of(scores: Tensor) -> Tensor:
            return self._loss.residuals(scores + self.offsets, *others)

        scores, trying = self._scores(self.values, rows), self._going()
        errors, pull_back, *_ = torch.func.vjp(errors_of, scores)
        losses, (gains,) = errors.double().square().mean(dim=1), pull_back(torch.ones_like(scores))
        curvature, gradient = self._normal_equations(*(each[trying] for each in (self.values, rows, errors, gains)))
        identity = torch.eye(curvature.shape[1], dtype=torch.float64, device=rows.device)
        while len(trying):
            # Rounding can leave a matrix indefinite, and its step is then refused like any other that fails.
            factor, fault = torch.linalg.cholesky_ex(curvature + self._damping[trying, None, None] * identity)
            moved = self.values[trying] - torch.cholesky_solve(gradient, factor)[..., 0].float()
            scores[trying] = self._scores(moved, rows[trying])
            tried = errors_of(scores)[trying].double().square().mean(dim=1)
            is_better = (tried < losses[trying]) & (fault == 0)
            self.values[trying[is_better]], losses[trying[is_better]] = moved[is_better], tried[is_better]
            self._damping[trying] = (self._damping[trying] * torch.where(is_better, 1 / FALL, RISE)).clamp(
                LEAST_DAMPING
            )
            again = ~is_better & (self._damping[trying] < MOST_DAMPING)
            trying, curvature, gradient = trying[again], curvature[again], gradient[again]
        return torch.as_tensor(losses, dtype=torch.float32)


def ensemble_for(modules: Sequence[nn.Module], by_seed: Sequence[Batches], offsets: Sequence[float]) -> Ensemble:
    """The ensemble that trains by the settings' optimiser."""
    is_adam = by_seed[0].settings.training.optimiser == "adam"
    return (Ensemble if is_adam else LevenbergMarquardt)(modules, by_seed, offsets)
