"""Choose the training SNR, prior and targets of a neural Neyman-Pearson detector."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npopt.api import run_study
    from npopt.errors import InputError, NpoptError
    from npopt.measurement.evaluation import Measurement, evaluate
    from npopt.scenarios import make_scenario
    from npopt.scenarios.base import Scenario

__all__ = ["InputError", "Measurement", "NpoptError", "Scenario", "evaluate", "make_scenario", "run_study"]

# Names load on first use, so that `npopt --help` and `npopt theory` never wait for torch.
_HOMES = {
    "InputError": "errors",
    "Measurement": "measurement.evaluation",
    "NpoptError": "errors",
    "Scenario": "scenarios.base",
    "evaluate": "measurement.evaluation",
    "make_scenario": "scenarios",
    "run_study": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'npopt' has no attribute {name!r}")
    return getattr(import_module(f"npopt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
