"""Match a recording to a detector: its rows, and the signal and noise that it was made for."""

from npopt.core.errors import InputError
from npopt.core.progress import Progress
from npopt.detector.model import Facts
from npopt.recordings import Recording, RowReader, RowShape
from npopt.scenarios import make_scenario
from npopt.scenarios.base import AdditiveScenario


def row_shape(facts: Facts) -> RowShape:
    return RowShape(facts.cell_features, facts.is_complex, 1 + facts.reference_cells)


def row_reader(recording: Recording, facts: Facts, progress: Progress) -> RowReader:
    """White Gaussian noise is the same whether its features are I, Q or real, so its real detector takes either."""
    takes_complex = facts.is_complex or (facts.scenario["kind"] == "gaussian" and facts.features % 2 == 0)
    read_as = f"(It was read as {recording.read_as}.)"
    if recording.is_complex and not takes_complex:
        raise InputError(
            f"{recording.name} holds complex samples, but the detector takes {facts.features} real ones. "
            f"If I and Q are really two channels, choose one with --channel. {read_as}"
        )
    if facts.is_complex and not recording.is_complex:
        raise InputError(
            f"{recording.name} holds real values, but the detector takes complex samples: I and Q in two columns, or "
            f"rows of {facts.features // 2} real parts, then {facts.features // 2} imaginary parts. {read_as}"
        )
    return RowReader(recording, row_shape(facts).samples(recording.is_complex), progress)


def scenario_of(facts: Facts) -> AdditiveScenario | None:
    """None for a user's own class: the file does not hold it, and opening a model must never run code that it names."""
    if facts.scenario["kind"] == "custom":
        return None
    try:
        scenario = make_scenario(**facts.scenario)
    except InputError:
        return None
    return scenario if isinstance(scenario, AdditiveScenario) and scenario.features == facts.features else None
