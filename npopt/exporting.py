"""Make detectors from a study's record."""

from collections.abc import Sequence

from npopt.detector.export import make_detector
from npopt.errors import InputError, NpoptError
from npopt.execution.stacks import Dispatcher
from npopt.execution.workers import Workers
from npopt.problems import load_problem
from npopt.store.cell import CellRecord
from npopt.store.files import write_whole
from npopt.study_result import StudyResult


def store_pick_detectors(cells: Sequence[CellRecord], results: Sequence[StudyResult], workers: Workers) -> list[str]:
    """Put each pick's detector in the record, for MLflow. Returns why any could not be made."""
    wanted = [(cell, weights) for cell in cells if not cell.detector.exists() and (weights := cell.pick_weights())]
    jobs = [(load_problem(cell), results[cell.index].measured_pick.point, weights) for cell, weights in wanted]
    refusals = []
    for position, made in workers.each("npopt.detector.export:make_detector", jobs) if jobs else ():
        if isinstance(made, NpoptError):
            refusals.append(f"{wanted[position][0].label} The pick has no detector. {made}".strip())
        else:
            write_whole(wanted[position][0].detector, made)
    return refusals


def detector_content(cell: CellRecord, number: int | None, workers: Workers) -> bytes:
    """The best network of the measured pick, or of a trial, which is trained again from its seeds."""
    if number is None:
        point, weights = StudyResult.load(cell).measured_pick.point, cell.pick_weights()
        if cell.detector.exists():
            return cell.detector.read_bytes()
    else:
        trial = next(trial for trial in cell.round_of(number).trials if trial.number == number)
        point, best = trial.point, min(trial.networks, key=lambda network: network.delta_pd.value)
        weights = Dispatcher(load_problem(cell), workers, lambda _: None)([point], [best.seed], [point])[0][0].weights
    if weights is None:
        raise InputError("Every network there diverged, so there is nothing to export. Choose another --trial.")
    made = make_detector((load_problem(cell), point, weights))
    if isinstance(made, NpoptError):
        raise made
    return made
