"""Print what the detector commands did."""

import math
from typing import TYPE_CHECKING, Any

from npopt.cli.terminal import print_json
from npopt.intervals import Estimate, with_interval

if TYPE_CHECKING:
    from npopt.detector.detection import Detections
    from npopt.detector.model import Facts
    from npopt.detector.recalibration import Calibrated


def _print_fields(result: object) -> None:
    fields: dict[str, Any] = {}
    for name, value in vars(result).items():
        fields |= (
            with_interval(name, value)
            if isinstance(value, Estimate)
            else {name: str(value) if name == "out" else value}
        )
    print_json(fields)


def show_export(facts: "Facts", out: str, as_json: bool) -> None:
    fields = facts.model_dump(exclude_none=True)
    if as_json:
        print_json(fields | {"out": out})
        return
    pfa, pd, delta_pd = (Estimate(fields[k], *fields[f"{k}_ci"]) for k in ("measured_pfa", "pd", "delta_pd"))
    layout = " (real parts, then imaginary parts)" if facts.is_complex else ""
    print(f"Wrote {out}, which takes float32 rows of {facts.features} values{layout}.")
    print(f"P_FA {pfa:.3g}, for a target of {facts.pfa:g}")
    print(f"P_D  {pd} at an SNR of {facts.snr_db:.2f} dB, so ΔP_D is {delta_pd}")
    cost = Estimate(fields["guard_cost"], *fields["guard_cost_ci"])
    print(f"A guard keeps P_D from falling on strong signals. At that SNR it costs {cost:.3f} of P_D.")


def show_detections(result: "Detections", as_json: bool) -> None:
    if as_json:
        _print_fields(result)
        return
    excess_db = 10 * math.log10(result.data_power.value / result.noise_power)
    print(f"{result.detections:_} detections in {result.rows:_} rows, written to {result.out}")
    print(f"Detection rate {result.detection_rate:.3g}; noise alone should give at most {result.pfa:g}")
    print(f"Data power     {result.data_power:.4g}, {excess_db:+.2f} dB against the noise's {result.noise_power:.4g}")


def show_calibration(result: "Calibrated", as_json: bool) -> None:
    if as_json:
        _print_fields(result)
        return
    print(f"Calibrated {result.out} on {result.rows:_} rows of noise with a power of {result.noise_power:.4g}.")
    print(f"P_FA is at most {result.pfa_at_most:.3g} and at least {result.pfa_at_least:.3g}, each at 95% confidence.")
