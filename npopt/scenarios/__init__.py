"""Signal and noise models."""

from typing import Any

from npopt.scenarios.base import Scenario
from npopt.scenarios.gaussian import Gaussian
from npopt.settings.messages import validated
from npopt.settings.scenario import ScenarioSettings
from npopt.settings.study import Settings


def make_scenario(kind: str = "gaussian", **options: Any) -> Scenario:
    """The scenario that a `[scenario]` table with these keys describes."""
    return build_scenario(validated(Settings, {"scenario": {"kind": kind, **options}}).scenario)


def build_scenario(settings: ScenarioSettings) -> Scenario:
    return Gaussian(settings.n, settings.complex)
