"""From a cell's settings to the problem that workers are given."""

from functools import partial

from npopt.core.errors import DamagedError, InputError
from npopt.core.progress import Progress
from npopt.execution.workers import Workers
from npopt.scenarios import build_scenario
from npopt.settings.study import Settings
from npopt.store.cell import CellRecord
from npopt.theory.numerical import grid_db
from npopt.theory.optimum import ExactOptimum, unreachable_pd
from npopt.theory.tabulated import TabulatedOptimum, TheoryTable
from npopt.trials.problem import Problem

ROWS_PER_JOB = 5


def check(settings: Settings) -> None:
    """Refuse whatever can be refused before anything is stored or trained."""
    scenario = build_scenario(settings.scenario)
    if complaint := settings.size_problem(scenario.front_end.features):
        raise InputError(complaint + ".")
    if form := scenario.closed_form(settings.operating_point.pfa):
        ExactOptimum(form).test_snr_db(settings.operating_point)


def rehearse(settings: Settings, workers: Workers, progress: Progress) -> None:
    """Test-call the user's network, if there is one."""
    if settings.network.class_path:
        progress.stage(f"Trying {settings.network.class_name}")
        jobs = [(settings, settings.space.corners())]
        if fault := workers.map("npopt.training.autograd.rehearsal:rehearse", jobs)[0]:
            progress.warn(f"The study will give no detector. {fault}")


def exact_problem(settings: Settings) -> Problem | None:
    scenario = build_scenario(settings.scenario)
    form = scenario.closed_form(settings.operating_point.pfa)
    about = scenario.classical_name, tuple(scenario.classical_detectors)
    return Problem(settings, scenario.front_end.features, ExactOptimum(form), *about) if form else None


def from_table(settings: Settings, table: TheoryTable) -> Problem:
    optimum = ExactOptimum(table.closed_form) if table.closed_form else TabulatedOptimum(table)
    return Problem(settings, table.features, optimum, table.classical_name, table.classical_kinds)


def _stored_problem(cell: CellRecord) -> Problem | None:
    """This never runs a user's code."""
    if table := cell.theory_table():
        return from_table(cell.settings, table)
    return None if cell.settings.scenario.kind == "custom" else exact_problem(cell.settings)


def load_problem(cell: CellRecord) -> Problem:
    """The problem of a cell that has been started."""
    if problem := _stored_problem(cell):
        return problem
    raise DamagedError(cell.theory_path, "is missing")


def solve_problem(cell: CellRecord, workers: Workers, progress: Progress) -> Problem:
    """Like `load_problem`, but first finds and stores the optimal detector if that is needed."""
    if problem := _stored_problem(cell):
        return problem
    progress.stage("Measuring the optimal detector", cell.label)
    cell.save_theory_table(find_optimum(cell.settings, workers))
    return load_problem(cell)


def find_optimum(settings: Settings, workers: Workers) -> TheoryTable:
    scenario, point = build_scenario(settings.scenario), settings.operating_point
    table = partial(
        TheoryTable,
        features=scenario.front_end.features,
        classical_name=scenario.classical_name,
        classical_kinds=tuple(scenario.classical_detectors),
    )
    if form := scenario.closed_form(point.pfa):
        return table(test_snr_db=ExactOptimum(form).test_snr_db(point), closed_form=form)
    (test_snr_db,) = workers.map("npopt.theory.numerical:find_test_snr_db", [settings])
    if test_snr_db is None:
        raise unreachable_pd(point)
    snrs_db = grid_db(settings, test_snr_db)
    jobs = [(settings, test_snr_db, snrs_db[at : at + ROWS_PER_JOB]) for at in range(0, len(snrs_db), ROWS_PER_JOB)]
    parts = workers.map("npopt.theory.numerical:tabulate", jobs)
    return table(test_snr_db=test_snr_db, rows=tuple(row for part in parts for row in part))
