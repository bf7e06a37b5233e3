"""The `[scenario]` table: one model for each kind."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from npopt.settings.fields import Table, Whole, between

Samples = Annotated[Whole, between(1, 4096)]


class GaussianSettings(Table):
    kind: Literal["gaussian"] = "gaussian"
    n: Samples = 16
    complex: bool = False


def _default_kind(table: Any) -> Any:
    return {"kind": "gaussian"} | table if isinstance(table, dict) else table


ScenarioSettings = Annotated[GaussianSettings, Field(discriminator="kind"), BeforeValidator(_default_kind)]
