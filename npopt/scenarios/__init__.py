"""Signal and noise models."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from npopt.scenarios.base import Scenario
from npopt.scenarios.clutter import Clutter
from npopt.scenarios.custom import load_custom
from npopt.scenarios.gaussian import Gaussian
from npopt.scenarios.known_signal import KnownSignal
from npopt.scenarios.swerling import Swerling
from npopt.settings.messages import validated
from npopt.settings.reading import with_source
from npopt.settings.scenario import ScenarioSettings
from npopt.settings.study import Settings


def make_scenario(kind: str = "gaussian", **options: Any) -> Scenario:
    """The scenario that a `[scenario]` table with these keys describes.

    Args:
        kind: "gaussian", "swerling", "known-signal", "clutter" or "custom".
        **options: That kind's keys, which docs/scenarios.md lists.

    Example:
        >>> make_scenario("clutter", n=8, clutter="k", shape=0.5).features
        16
    """
    plain = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in options.items()}
    return build_scenario(validated(Settings, {"scenario": with_source({"kind": kind, **plain}, Path())}).scenario)


@lru_cache(maxsize=8)
def build_scenario(settings: ScenarioSettings) -> Scenario:
    match settings.kind:
        case "gaussian":
            return Gaussian(settings.n, settings.complex)
        case "swerling":
            return Gaussian(settings.n, complex=True) if settings.case == 2 else Swerling(settings.n, settings.case)
        case "known-signal":
            return KnownSignal(settings)
        case "clutter":
            return Clutter(settings)
        case "custom":
            return load_custom(settings)
