"""Make detectors from a study's record."""

from collections.abc import Sequence

from npopt.core.errors import NpoptError
from npopt.execution.workers import Workers
from npopt.store.cell import CellRecord
from npopt.study.networks import best_network, retrained
from npopt.study.preparation import load_problem
from npopt.study.result import StudyResult

MAKE_DETECTOR = "npopt.detector.export:make_detector"


def store_pick_detectors(cells: Sequence[CellRecord], results: Sequence[StudyResult], workers: Workers) -> list[str]:
    """Put each pick's detector in the record where it is missing or damaged. Returns why any could not be made."""
    wanted, jobs, refusals = [], [], []
    for cell, result in zip(cells, results, strict=True):
        if result.failed:
            continue
        pick = result.working_pick()
        if not (weights := cell.pick_weights()):
            cell.save_pick(weights := retrained(cell, pick, workers))
        if weights and not cell.detector.is_intact():
            wanted.append(cell)
            jobs.append((load_problem(cell), pick.point, weights))
    for position, made in workers.each(MAKE_DETECTOR, jobs) if jobs else ():
        cell = wanted[position]
        if isinstance(made, NpoptError):
            refusals.append(f"{cell.label} The pick has no detector. {made}".strip())
            (cell.folder / "detector.onnx").unlink(missing_ok=True)
        cell.detector.save({} if isinstance(made, NpoptError) else {"detector.onnx": made})
    return refusals


def detector_content(cell: CellRecord, number: int | None, workers: Workers) -> bytes:
    """The best network of the measured pick, or of a trial. What the record lacks is made again."""
    choice = StudyResult.load(cell).working_pick() if number is None else number
    if number is None and (stored := cell.detector.files()):
        return stored[0].read_bytes()
    point, weights = best_network(cell, choice, workers)
    (made,) = workers.map(MAKE_DETECTOR, [(load_problem(cell), point, weights)])
    if isinstance(made, NpoptError):
        raise made
    return bytes(made)
