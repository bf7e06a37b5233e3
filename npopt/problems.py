"""From a cell's settings to the problem that workers are given."""

from npopt.errors import InputError, NpoptError
from npopt.execution.workers import Workers
from npopt.jobs import Problem
from npopt.progress import Progress
from npopt.scenarios import build_scenario
from npopt.settings.study import Settings
from npopt.store.cell import CellRecord
from npopt.store.files import read_model, write_model
from npopt.theory.numerical import grid_db
from npopt.theory.optimum import ExactOptimum, unreachable_pd
from npopt.theory.tabulated import TabulatedOptimum, TheoryTable

ROWS_PER_JOB = 5


def check(settings: Settings) -> None:
    """Refuse whatever can be refused before anything is stored or trained."""
    scenario = build_scenario(settings.scenario)
    if complaint := settings.size_problem(scenario.features):
        raise InputError(complaint + ".")
    if form := scenario.closed_form(settings.operating_point.pfa):
        ExactOptimum(form).test_snr_db(settings.operating_point)


def exact_problem(settings: Settings) -> Problem:
    scenario = build_scenario(settings.scenario)
    form = scenario.closed_form(settings.operating_point.pfa)
    if form is None:
        raise NpoptError(f"The record of {settings.name} has lost its theory.json. Restore it from a copy.")
    return Problem(settings, scenario.features, ExactOptimum(form), scenario.classical_name)


def load_problem(cell: CellRecord) -> Problem:
    """The problem of a cell that has been started."""
    if not cell.theory_table.exists():
        return exact_problem(cell.settings)
    table = read_model(cell.theory_table, TheoryTable)
    return Problem(cell.settings, table.features, TabulatedOptimum(table), table.classical_name)


def solve_problem(cell: CellRecord, workers: Workers, progress: Progress) -> Problem:
    """Like `load_problem`, but first measures and stores the optimal detector if it has no closed form."""
    settings, scenario = cell.settings, build_scenario(cell.settings.scenario)
    if not cell.theory_table.exists() and not scenario.closed_form(settings.operating_point.pfa):
        progress.stage("Measuring the optimal detector", cell.label)
        (test_snr_db,) = workers.map("npopt.theory.numerical:find_test_snr_db", [settings])
        if test_snr_db is None:
            raise unreachable_pd(settings.operating_point)
        snrs_db = grid_db(settings, test_snr_db)
        jobs = [(settings, test_snr_db, snrs_db[at : at + ROWS_PER_JOB]) for at in range(0, len(snrs_db), ROWS_PER_JOB)]
        rows = tuple(row for part in workers.map("npopt.theory.numerical:tabulate", jobs) for row in part)
        table = TheoryTable(
            test_snr_db=test_snr_db,
            features=scenario.features,
            classical_name=scenario.classical_name,
            rows=rows,
        )
        write_model(cell.theory_table, table)
    return load_problem(cell)
