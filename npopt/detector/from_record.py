"""Make detectors from a study's record."""

from collections.abc import Sequence

from npopt.core.errors import InputError, NpoptError
from npopt.execution.dispatch import Dispatcher
from npopt.execution.workers import Workers
from npopt.store.cell import CellRecord
from npopt.study.preparation import load_problem
from npopt.study.result import StudyResult
from npopt.training.weights import Weights
from npopt.trials.problem import Problem
from npopt.trials.results import Candidate, Trial

MAKE_DETECTOR = "npopt.detector.export:make_detector"


def _retrained(problem: Problem, item: Trial | Candidate, workers: Workers) -> Weights | None:
    """The best of its networks, trained again from its seed."""
    best = min(item.networks, key=lambda network: network.delta_pd.value)
    return Dispatcher(problem, workers, lambda _: None)([item.point], [best.seed], [item.point])[0][0].weights


def store_pick_detectors(cells: Sequence[CellRecord], results: Sequence[StudyResult], workers: Workers) -> list[str]:
    """Put each pick's detector in the record where it is missing or damaged. Returns why any could not be made."""
    wanted, jobs, refusals = [], [], []
    for cell, result in zip(cells, results, strict=True):
        if result.failed:
            continue
        problem, pick = load_problem(cell), result.confirmation.final["measured"]
        if not (weights := cell.pick_weights()):
            cell.save_pick(weights := _retrained(problem, pick, workers))
        if weights and not cell.detector.is_intact():
            wanted.append(cell)
            jobs.append((problem, pick.point, weights))
    for position, made in workers.each(MAKE_DETECTOR, jobs) if jobs else ():
        cell = wanted[position]
        if isinstance(made, NpoptError):
            refusals.append(f"{cell.label} The pick has no detector. {made}".strip())
            (cell.folder / "detector.onnx").unlink(missing_ok=True)
        cell.detector.save({} if isinstance(made, NpoptError) else {"detector.onnx": made})
    return refusals


def detector_content(cell: CellRecord, number: int | None, workers: Workers) -> bytes:
    """The best network of the measured pick, or of a trial. What the record lacks is made again."""
    item: Trial | Candidate
    if number is None:
        result = StudyResult.load(cell)
        if result.failed:
            raise NpoptError(result.headline)
        if stored := cell.detector.files():
            return stored[0].read_bytes()
        item, weights = result.confirmation.final["measured"], cell.pick_weights()
    else:
        item, weights = next(trial for trial in cell.round_of(number).trials if trial.number == number), None
    problem = load_problem(cell)
    if not (weights := weights or _retrained(problem, item, workers)):
        raise InputError("Every network there diverged, so there is nothing to export. Choose another --trial.")
    (made,) = workers.map(MAKE_DETECTOR, [(problem, item.point, weights)])
    if isinstance(made, NpoptError):
        raise made
    return bytes(made)
