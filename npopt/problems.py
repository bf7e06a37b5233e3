"""From a cell's settings to the problem that workers are given."""

from npopt.errors import InputError
from npopt.jobs import Problem
from npopt.scenarios import build_scenario
from npopt.settings.study import Settings
from npopt.store.cell import CellRecord
from npopt.theory.optimum import ExactOptimum


def check(settings: Settings) -> None:
    """Refuse whatever can be refused before anything is stored or trained."""
    scenario = build_scenario(settings.scenario)
    if complaint := settings.size_problem(scenario.features):
        raise InputError(complaint + ".")
    if form := scenario.closed_form(settings.operating_point.pfa):
        ExactOptimum(form).test_snr_db(settings.operating_point)


def load_problem(cell: CellRecord) -> Problem:
    scenario = build_scenario(cell.settings.scenario)
    form = scenario.closed_form(cell.settings.operating_point.pfa)
    assert form is not None
    return Problem(cell.settings, scenario.features, ExactOptimum(form), scenario.classical_name)
