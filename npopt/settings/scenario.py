"""The `[scenario]` table: one model for each kind."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from npopt.settings.fields import ClassPath, OpenTable, Real, Table, Whole, between

MAX_SLOW_PULSES = 512

Samples = Annotated[Whole, between(1, 4096)]


class GaussianSettings(Table):
    kind: Literal["gaussian"] = "gaussian"
    n: Samples = 16
    complex: bool = False


class SwerlingSettings(Table):
    kind: Literal["swerling"] = "swerling"
    n: Samples = 16
    case: Annotated[Whole, between(0, 4)] = 1

    @model_validator(mode="after")
    def _quadrature_is_affordable(self) -> Self:
        if self.case in (1, 3) and self.n > MAX_SLOW_PULSES:
            raise ValueError(f"n = {self.n} is over the limit of {MAX_SLOW_PULSES} pulses for cases 1 and 3")
        return self


class KnownSignalSettings(Table):
    kind: Literal["known-signal"] = "known-signal"
    n: Samples = 16
    complex: bool = False
    waveform: Annotated[tuple[Real | tuple[Real, Real], ...], Field(max_length=4096)] | None = None
    noise: Literal["gaussian", "laplace", "student-t", "mixture"] = "gaussian"
    dof: Annotated[Real, Field(gt=2, le=1000)] = 3.0
    impulse_probability: Annotated[Real, between(1e-6, 0.5)] = 0.1
    impulse_ratio_db: Annotated[Real, between(0, 60)] = 20.0

    @model_validator(mode="before")
    @classmethod
    def _length_of_waveform(cls, table: Any) -> Any:
        waveform = table.get("waveform")
        return {"n": len(waveform)} | table if isinstance(waveform, list | tuple) and waveform else table

    @model_validator(mode="after")
    def _waveform_fits(self) -> Self:
        if self.waveform is None:
            return self
        if len(self.waveform) != self.n:
            raise ValueError(
                f"waveform has {len(self.waveform)} samples but n = {self.n}; set scenario.n = {len(self.waveform)}"
            )
        if not self.complex and any(isinstance(sample, tuple) for sample in self.waveform):
            raise ValueError("waveform holds [real, imaginary] pairs; set complex = true")
        if all(sample in (0, (0, 0)) for sample in self.waveform):
            raise ValueError("waveform is all zeros; give it some energy")
        return self


def _cycles_or_unknown(value: Any) -> Any:
    if value != "unknown" and not (type(value) in (int, float) and abs(value) <= 0.5):
        raise ValueError('use cycles per pulse from -0.5 to 0.5, or "unknown"')
    return value


class ClutterSettings(Table):
    kind: Literal["clutter"] = "clutter"
    n: Annotated[Whole, between(1, 256)] = 8
    doppler: Annotated[float | Literal["unknown"], BeforeValidator(_cycles_or_unknown)] = 0.25
    clutter: Literal["gaussian", "k"] = "gaussian"
    shape: Annotated[Real, between(0.1, 100)] = 1.0
    correlation: Annotated[Real, between(0, 0.9999)] = 0.9
    cnr_db: Annotated[Real, between(-20, 50)] = 20.0


class CustomSettings(OpenTable):
    """`source` is filled in from the class's file, when that lies beside the study file."""

    kind: Literal["custom"] = "custom"
    class_path: ClassPath = Field(alias="class")
    options: dict[str, JsonValue] = Field(default_factory=dict)
    source: str | None = None


def _default_kind(table: Any) -> Any:
    if isinstance(table, dict):
        return {"kind": "custom" if "class" in table else "gaussian"} | table
    return table


ScenarioSettings = Annotated[
    GaussianSettings | SwerlingSettings | KnownSignalSettings | ClutterSettings | CustomSettings,
    Field(discriminator="kind"),
    BeforeValidator(_default_kind),
]
