"""The best network of a study's pick or of one trial. What the record does not hold is trained again from its seed."""

from npopt.core.errors import InputError
from npopt.execution.dispatch import Dispatcher
from npopt.execution.workers import Workers
from npopt.settings.space import Point
from npopt.store.cell import CellRecord
from npopt.study.preparation import load_problem
from npopt.training.weights import Weights
from npopt.trials.results import Candidate, Trial


def retrained(cell: CellRecord, item: Trial | Candidate, workers: Workers) -> Weights | None:
    """None if it diverged."""
    best, train = (
        min(item.networks, key=lambda n: n.delta_pd.value),
        Dispatcher(load_problem(cell), workers, lambda _: None),
    )
    return train([item.point], [best.seed], [item.point])[0][0].weights


def best_network(cell: CellRecord, choice: Candidate | int, workers: Workers) -> tuple[Point, Weights]:
    """`choice` is the measured pick, or the number of a trial."""
    item: Trial | Candidate
    if isinstance(choice, Candidate):
        item, weights = choice, cell.pick_weights()
    else:
        item, weights = next(trial for trial in cell.round_of(choice).trials if trial.number == choice), None
    if not (weights := weights or retrained(cell, item, workers)):
        raise InputError("Every network there diverged. Choose another trial.")
    return item.point, weights
