"""Read the grids of `npopt curves`, and print its rows."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from npopt.cli.terminal import print_csv, print_json, print_table
from npopt.core.errors import InputError
from npopt.trials.grid_curves import MOST_POINTS

_LATEX_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {c: "\\" + c for c in "&%$#_{}"}
)


def parse_grid(option: str, texts: Sequence[str] | None) -> list[float] | None:
    """Numbers with commas between them, or START:STOP:STEP with its end included."""
    if not texts:
        return None
    values: list[float] = []
    for piece in ",".join(texts).replace(",", " ").split():
        try:
            parts = [float(part) for part in piece.split(":")]
            start, stop, step = parts + [1.0] * (len(parts) == 2) if len(parts) > 1 else (parts[0], parts[0], 1.0)
            count = math.floor((stop - start) / step + 1e-9) + 1
        except (ValueError, ZeroDivisionError, OverflowError):
            count = 0
        if not 1 <= count <= MOST_POINTS:
            raise InputError(f"{option} {piece}: give up to {MOST_POINTS} numbers, as 1,2,4 or as START:STOP:STEP.")
        values += [float(f"{start + step * at:.12g}") for at in range(count)]
    return values


def _tables(rows: list[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any], list[str], list[list[Any]]]]:
    """For each curve: its name, one of its rows, the detectors, and lines of x and each detector's P_D."""
    for curve, x in (("roc", "pfa"), ("pd_by_snr", "snr_db")):
        own = [row for row in rows if row["curve"] == curve]
        columns = {name: list(group) for name, group in groupby(own, lambda row: row["detector"])}
        lines = [
            [line[0][x], *("{pd:.3f} [{pd_low:.3f}, {pd_high:.3f}]".format(**row) for row in line)]
            for line in zip(*columns.values(), strict=True)
        ]
        if own:
            yield curve, own[0], list(columns), lines


def _power_of_ten(value: float) -> str:
    digits, _, power = f"{value:.3e}".partition("e")
    return (f"{float(digits):g} \\times " if float(digits) != 1 else "") + f"10^{{{int(power)}}}"


def _print_latex(rows: list[dict[str, Any]], names: dict[str, str]) -> None:
    for curve, first, detectors, lines in _tables(rows):
        is_roc = curve == "roc"
        held = f"an SNR of ${first['snr_db']:.2f}$ dB" if is_roc else f"$P_{{FA}} = {_power_of_ten(first['pfa'])}$"
        header = ["$P_{FA}$" if is_roc else "SNR (dB)", *(names[each].translate(_LATEX_ESCAPES) for each in detectors)]
        print(f"\\begin{{table}}\n\\centering\n\\caption{{$P_D$ at {held}, with 95\\% intervals.}}")
        print(f"\\begin{{tabular}}{{r{'c' * len(detectors)}}}\n\\hline\n{' & '.join(header)} \\\\\n\\hline")
        for x, *cells in lines:
            print(" & ".join([f"${_power_of_ten(x) if is_roc else format(x, 'g')}$", *cells]), "\\\\")
        print("\\hline\n\\end{tabular}\n\\end{table}")


def show(rows: list[dict[str, Any]], names: dict[str, str], form: str) -> None:
    if form == "json":
        print_json(rows)
    elif form == "csv":
        print_csv(rows)
    elif form == "latex":
        _print_latex(rows, names)
    else:
        for curve, first, detectors, lines in _tables(rows):
            held = f"an SNR of {first['snr_db']:.2f} dB" if curve == "roc" else f"P_FA = {first['pfa']:g}"
            header = ["P_FA" if curve == "roc" else "SNR, dB", *(names[each] for each in detectors)]
            print_table(f"P_D at {held}, with 95% intervals", header, ([f"{x:g}", *cells] for x, *cells in lines))
