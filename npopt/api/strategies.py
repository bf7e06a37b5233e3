"""The public functions that judge strategies, and give the fitted one's advice."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from npopt.api.running import hooks_for, unless_failed
from npopt.catalogue.advising import advice_for
from npopt.catalogue.entries import read_entries
from npopt.catalogue.scoring import catalogue_table
from npopt.core.errors import InputError
from npopt.core.progress import Progress
from npopt.execution import Placement
from npopt.settings.messages import validated
from npopt.settings.reading import source_of
from npopt.settings.strategies import SHIPPED, Strategies
from npopt.store.folders import stored_names
from npopt.store.provenance import study_differences
from npopt.store.record import find_record, lock_study
from npopt.strategies import load_strategy
from npopt.study import preparation
from npopt.study.judging import judge_cell
from npopt.study.recorded_noise import fingerprinted, refuse_leaks
from npopt.study.requests import strategy_names, study_named, with_objects
from npopt.study.result import StudyResult
from npopt.study.tables import Table
from npopt.tracking.follower import Follower

Given = str | Callable[..., Any]


def _sources(strategies: Sequence[Given | Sequence[Given]]) -> dict[str, str | None]:
    listed = [each for own in strategies for each in (own if isinstance(own, list | tuple) else [own])]
    try:
        names = validated(Strategies, {"also": strategy_names(listed)}).also
    except InputError as refusal:
        raise InputError(str(refusal).replace("also = ", "The strategies ")) from None
    return {name: source_of(name, Path()) for name in names}


def judge(
    name: str,
    *strategies: Given | Sequence[Given],
    callbacks: Sequence[Any] = (),
    device: str = "auto",
    workers: int | None = None,
    folder: str | os.PathLike[str] = ".",
    progress: Progress | None = None,
) -> StudyResult | list[StudyResult]:
    """Judge strategies on a finished study, and keep the result. Only their picks are trained.

    Args:
        name: The study's name, or its study file.
        strategies: Functions of (point, theory), or their names. The study's own are judged too, if they have not been.
        callbacks: Any that the study was run with.
        device: "auto", "cpu", "cuda" or "cuda:N".
        workers: Worker processes. By default, one for each core.
        folder: The folder that it was run in.
        progress: Told of progress and warnings.

    Example:
        >>> judge("paper", lambda point, theory: abs(point.tsnr_db - 12)).strategies["lambda"].verdict
    """
    from npopt.report import load_libraries, write_reports

    record, progress, added = find_record(Path(folder).resolve(), name), progress or Progress(), _sources(strategies)
    placement = Placement(device, workers)
    with lock_study(record.folder), Follower([record], progress) as follower, placement.start(record.study) as pool:
        if added.keys() - {each.strategy for cell in record.cells for each in cell.judged()}:
            # Most of the wait is for imports, which these three processes then make side by side.
            pool.start()
            follower.warm_up()
            load_libraries(record)
        for result in list(map(StudyResult.load, record.cells)):
            if (cell := result.cell).settings.is_one_point:
                raise InputError(f"{record.name} was trained at one point, so it has no best point to judge by.")
            objective = cell.settings.strategies.objective
            if added.get(objective) != cell.settings.strategies.sources.get(objective) and objective in added:
                raise InputError(
                    f"{objective} is this study's objective, and has been edited. Give the edit another name."
                )
            if not result.failed:
                refuse_leaks(cell.settings)
                problem = replace(preparation.working_problem(cell, pool), hooks=hooks_for(record, cell, callbacks))
                judge_cell(cell, problem, added, pool, progress)
        results = list(map(StudyResult.load, record.cells))
        if not record.reports_are_intact():
            progress.stage("Writing the report")
            write_reports(record, results, pool, only_missing=True)
    return unless_failed(record, results, progress)


def catalogue_scores(*strategies: Given | Sequence[Given]) -> Table:
    sources = dict.fromkeys(SHIPPED) | _sources(strategies)
    return catalogue_table([load_strategy(name, source) for name, source in sources.items()], read_entries())


def judge_catalogue(*strategies: Given | Sequence[Given]) -> list[dict[str, Any]]:
    """Score strategies on the catalogue of measured problems, beside the shipped ones. Nothing is trained.

    Returns a row for each strategy and kind of problem.

    Args:
        strategies: Functions of (point, theory), or their names.

    Example:
        >>> judge_catalogue(lambda point, theory: abs(point.tsnr_db - theory.test_snr_db - 6))[3]["median_regret"]
    """
    return catalogue_scores(*strategies).records()


def advise(
    study: str | os.PathLike[str] = "paper",
    overrides: Mapping[str, Any] | None = None,
    *,
    folder: str | os.PathLike[str] = ".",
    progress: Progress | None = None,
) -> dict[str, Any] | list[dict[str, Any]]:
    """The fitted rule's training settings for a study, with no training. A sweep returns them for each cell.

    Args:
        study: A study file, the name of a study in `folder`, or the name of a shipped study.
        overrides: Values for dotted keys, in place of the file's.
        folder: Where stored studies are looked for.
        progress: Told of progress and warnings.

    Example:
        >>> advise("paper", {"scenario.n": 32})["tsnr_db"]
    """
    root, progress = Path(folder).resolve(), progress or Progress()
    loaded, found = fingerprinted(study_named(root, study, with_objects(overrides, None, ()))), []
    record = find_record(root, loaded.name) if loaded.name in stored_names(root) else None
    stored = record.cells if record and not study_differences(record.study, loaded, may_steer=False) else []
    with Placement("cpu").start(loaded, trains=False) as workers:
        for index, cell in enumerate(loaded.cells):
            preparation.check(settings := cell.settings)
            if stored and stored[index].theory_table():
                problem = preparation.load_problem(stored[index])
            else:
                problem = preparation.from_table(
                    settings, preparation.find_optimum(settings, workers, progress, cell.label)
                )
            found.append(advice_for(problem) | ({"settings": cell.swept} if cell.swept else {}))
    return found if loaded.is_sweep else found[0]
