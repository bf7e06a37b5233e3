"""Figures of the confirmed picks, and of a whole sweep."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from npopt.report.style import (
    MEASURED,
    PARAMETER_LABELS,
    ROLES,
    Drawn,
    draw,
    error_bars,
    loss_axis,
    rescale,
    shared_legend,
)
from npopt.study.narrative import PICK_NAMES
from npopt.study.result import StudyResult
from npopt.study.sweep_summary import compared_parameter
from npopt.trials.problem import Problem


def pick_figures(problem: Problem, result: StudyResult) -> Iterator[Drawn]:
    yield draw(
        "confirmation",
        "Every network of the final stage, collapsed ones included, with each median and its 95% interval.",
        (9, 3.2),
        partial(_seeds, result),
    )
    yield draw(
        "detection",
        f"The median network of each pick: its ROC at the test SNR of {problem.snr_db:.2f} dB, and its P_D "
        f"against SNR at P_FA = {result.settings.operating_point.pfa:g}. Bands are 95% intervals.",
        (9, 3.8),
        partial(_detection, problem, result),
    )
    yield draw(
        "noise-power",
        "The true P_FA when the noise is stronger or weaker than the threshold was set for, with 95% intervals.",
        (9, 3.2),
        partial(_noise_power, result),
    )


def _seeds(result: StudyResult, figure: Figure) -> None:
    axes, picks = figure.subplots(), result.findings.picks
    rows = [(name, ROLES[role]["color"], picks[role]) for role, name in PICK_NAMES.items() if role in picks]
    for pick in result.findings.ridge:
        rows.append((f"Ridge: {pick.point.tsnr_db:.1f} dB, P(H1) = {pick.point.p_h1:.2g}", "#777777", pick))
    for row, (_, colour, pick) in enumerate(rows):
        heights = row + np.linspace(-0.25, 0.25, len(pick.seed_delta_pds))
        axes.scatter(pick.seed_delta_pds, heights, s=10, color=colour, alpha=0.55, lw=0)
        axes.errorbar(pick.delta_pd.value, row, xerr=error_bars([pick.delta_pd]), fmt="|", color="black", ms=12)
    axes.set_yticks(range(len(rows)), [name for name, _, _ in rows])
    axes.invert_yaxis()
    loss_axis(axes, "x")
    axes.set_xlabel(MEASURED)


def _curves(axes: Axes, result: StudyResult, field: str) -> None:
    for role, curves in result.confirmation.curves.items():
        if points := [(x, *estimate) for x, estimate in getattr(curves, field)]:
            x, value, low, high = np.array(points).T
            style: dict[str, Any] = ROLES[role] | (
                {"label": result.confirmation.classical_name.capitalize()} if role == "classical" else {}
            )
            axes.plot(x, np.where(value > 0, value, np.nan), markersize=3, lw=1.1, **style)
            axes.fill_between(x, low, high, color=style["color"], alpha=0.18, lw=0)


def _detection(problem: Problem, result: StudyResult, figure: Figure) -> None:
    left, right = figure.subplots(1, 2, sharey=True)
    _curves(left, result, "roc")
    _curves(right, result, "pd_by_snr_db")
    rescale(left, "x", "log")
    left.axvline(result.settings.operating_point.pfa, color="#888888", lw=0.8, ls=":")
    right.axvline(problem.snr_db, color="#888888", lw=0.8, ls=":")
    left.set(xlabel="P_FA", ylabel="P_D", ylim=(0, 1.01))
    right.set_xlabel("SNR (dB)")
    shared_legend(figure, left)


def _noise_power(result: StudyResult, figure: Figure) -> None:
    axes, pfa = figure.subplots(), result.settings.operating_point.pfa
    _curves(axes, result, "pfa_by_noise_error_db")
    axes.axhline(pfa, color="#888888", lw=0.8, ls=":")
    rescale(axes, "y", "log")
    axes.set(xlabel="Noise power above the assumed one (dB)", ylabel="True P_FA")
    axes.set_ylim(bottom=pfa / 1e4)
    shared_legend(figure, axes)


def sweep_figure(results: Sequence[StudyResult]) -> Drawn:
    name = compared_parameter(results)

    def paint(figure: Figure) -> None:
        left, right = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
        for row, result in enumerate(results):
            if close_db := result.findings.tsnr_range_db:
                label = None if row else "As good as the measured pick"
                left.plot(close_db, [row - 0.15] * 2, color=ROLES["measured"]["color"], lw=5, alpha=0.3, label=label)
            for role, height in (("measured", row - 0.15), ("theory", row + 0.15)):
                pick = result.findings.picks.get(role)
                if pick and not result.failed:
                    style = ROLES[role] | {"linestyle": "", "markersize": 5} | ({"label": None} if row else {})
                    left.plot(getattr(pick.point, name), height, **style)
                    right.errorbar(pick.delta_pd.value, height, xerr=error_bars([pick.delta_pd]), **style)
        left.set_yticks(range(len(results)), [result.label[:70] for result in results])
        left.set(xlabel=f"Best {PARAMETER_LABELS[name]}", ylim=(len(results) - 0.5, -0.5))
        if name == "p_h1":
            rescale(left, "x", "logit")
        loss_axis(right, "x")
        right.tick_params(axis="x", labelrotation=90)
        right.set_xlabel(MEASURED)
        shared_legend(figure, left)

    return draw(
        "sweep",
        "The predicted against the measured best. A band spans the TSNRs that are not shown to be worse than the "
        "measured pick by the margin. On the right, what each pick loses, with 95% intervals.",
        (9, min(1.8 + 0.25 * len(results), 150)),
        paint,
    )
