"""The `[scenario]` table: one model for each kind."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, SerializerFunctionWrapHandler, model_serializer, model_validator

from npopt.settings.fields import ClassPath, OpenTable, Real, Whole, between

MAX_SLOW_PULSES = 512

Samples = Annotated[Whole, between(1, 4096)]


class PowerSettings(OpenTable):
    """The keys that every kind has."""

    noise_power: Literal["known", "unknown"] = "known"
    reference: Annotated[Whole, between(0, 1024)] = 0
    interferer_probability: Annotated[Real, between(0, 0.4)] = 0.0
    interferer_ratio_db: Annotated[Real, between(-20, 60)] = 20.0

    @model_validator(mode="after")
    def _reference_has_a_use(self) -> Self:
        if self.reference and self.noise_power == "known":
            raise ValueError('reference cells tell nothing when the noise power is known; set noise_power = "unknown"')
        if self.interferer_probability and not self.reference:
            raise ValueError("interferers lie in reference cells; give some, as in reference = 16")
        return self

    @model_serializer(mode="wrap")
    def _without_unused(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = PowerSettings.model_fields if self.noise_power == "known" else ()
        return {key: value for key, value in serialise(self).items() if key not in unused}

    def shown(self) -> dict[str, Any]:
        """What describes the problem, with nothing of the user's files but their names."""
        return self.model_dump(mode="json", by_alias=True, exclude={"source", "folder"}, exclude_none=True)

    def of_one_cell(self) -> Self:
        """The same problem with the noise power known."""
        return self.model_copy(update={name: field.default for name, field in PowerSettings.model_fields.items()})


class GaussianSettings(PowerSettings):
    kind: Literal["gaussian"] = "gaussian"
    n: Samples = 16
    complex: bool = False


class SwerlingSettings(PowerSettings):
    kind: Literal["swerling"] = "swerling"
    n: Samples = 16
    case: Annotated[Whole, between(0, 4)] = 1

    @model_validator(mode="after")
    def _quadrature_is_affordable(self) -> Self:
        if self.case in (1, 3) and self.n > MAX_SLOW_PULSES:
            raise ValueError(f"n = {self.n} is over the limit of {MAX_SLOW_PULSES} pulses for cases 1 and 3")
        return self


class KnownSignalSettings(PowerSettings):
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


class ClutterSettings(PowerSettings):
    kind: Literal["clutter"] = "clutter"
    n: Annotated[Whole, between(1, 256)] = 8
    doppler: Annotated[float | Literal["unknown"], BeforeValidator(_cycles_or_unknown)] = 0.25
    clutter: Literal["gaussian", "k"] = "gaussian"
    shape: Annotated[Real, between(0.1, 100)] = 1.0
    correlation: Annotated[Real, between(0, 0.9999)] = 0.9
    cnr_db: Annotated[Real, between(-20, 50)] = 20.0


class CustomSettings(PowerSettings):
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
