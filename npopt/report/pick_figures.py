"""Figures of the final stage: its networks, and how the picks behave away from the operating point."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from npopt.report import wording
from npopt.report.drawing import Chart, Panel
from npopt.report.style import GUIDE, OTHER_COLOURS, ROLES, error_bars, loss_axis, named_rows, rescale
from npopt.settings.space import Point
from npopt.study.narrative import PICK_NAMES, role_name
from npopt.study.result import StudyResult
from npopt.trials.methods.robustness import EDGE_DB
from npopt.trials.problem import Problem

# Just past the last of the finely spaced SNRs.
NEAR_DB = 8.5
_NOISES = (
    ("pfa_by_noise_error_db", "No interferers", "Noise power above the assumed (dB)"),
    ("pfa_among_interferers", "Among interferers", "Noise power above the assumed (dB)"),
    ("pfa_at_edge", "At a clutter edge", "Reference cells past the edge"),
)
_BANDS = "Bands are 95% intervals, and may be thinner than the line."


def pick_charts(problem: Problem, result: StudyResult) -> Iterator[Chart]:
    points, pfa = _final_points(result), result.settings.operating_point.pfa
    where = f"trained on a fresh seed at one of {len(points)} points" if len(points) > 1 else "on a seed of its own"
    yield Chart(
        "confirmation",
        "The picks and their rivals, network by network" if len(points) > 1 else "Network by network",
        "ΔP_D of each network that was trained on a fresh seed, with medians and intervals",
        f"Each dot is one network, {where}. Black bars are medians with their 95% intervals."
        + " Only the measured pick is advice; the other points were trained to compare with it." * (len(points) > 1),
        partial(_seeds, result),
        columns=min(len(points), 2),
        height_in=1 + 0.4 * math.ceil(len(points) / 2),
        left_in=0.2,
    )
    near_db = problem.snr_db + NEAR_DB
    reach_db = max((x for curves in result.confirmation.curves.values() for x, _ in curves.pd_by_snr_db), default=0)
    # Studies from before 0.4.0 measured no further.
    has_strong = bool(reach_db > near_db)
    yield Chart(
        "detection",
        "How the picks detect",
        "Curves of P_D against P_FA and against SNR, for the picks and the detectors that they are set against",
        f"These are the ROC at the test SNR of {problem.snr_db:.2f} dB, and P_D at P_FA = {pfa:g} for SNRs up to "
        f"{reach_db:.0f} dB; dotted lines mark those two values. Each pick is shown by one typical network, and a "
        "curve may lie on top of another. A network's P_D can fall again at SNRs far above those of its training. The "
        f"exported detector adds a backstop, a plain amplitude detector, to prevent that. {_BANDS}",
        partial(_detection, problem, result, near_db),
        columns=2 + has_strong,
    )
    measured = result.confirmation.curves.get("measured") or result.confirmation.curves["classical"]
    if views := [view for view in _NOISES if getattr(measured, view[0])]:
        both = " An exported threshold is raised until it holds with interferers and without." * (len(views) > 1)
        edge = f" At the edge, some reference cells are {EDGE_DB} dB quieter than the rest." * (len(views) > 1)
        yield Chart(
            "noise-power",
            "If the noise power is wrong",
            "Curves of the true P_FA against the error in the noise power, for the picks and the classical detector",
            f"The true P_FA when the noise is not what the threshold was set for.{edge}{both} {_BANDS}",
            partial(_noise_power, result, views),
            columns=len(views),
        )


def _final_points(result: StudyResult) -> list[list[str]]:
    """The roles of each point, since one point can have several. The picks come first."""
    roles: dict[Point, list[str]] = {}
    for role in sorted(result.findings.picks, key=lambda role: role not in PICK_NAMES):
        roles.setdefault(result.findings.picks[role].point, []).append(role)
    return list(roles.values())


def _seeds(result: StudyResult, panels: list[Panel]) -> None:
    points, picks = _final_points(result), result.findings.picks
    half = math.ceil(len(points) / 2)
    ends = [end for pick in picks.values() for end in (*pick.seed_delta_pds, *pick.delta_pd)]
    for panel, part in zip(panels, (points[:half], points[half:]), strict=False):
        names = []
        for row, roles in enumerate(part):
            pick, colour = picks[roles[0]], ROLES.get(roles[0], {"color": "#777777"})["color"]
            heights = row + np.linspace(-0.18, 0.18, len(pick.seed_delta_pds))
            panel.axes.plot(pick.seed_delta_pds, heights, "o", ms=3, mew=0, color=colour, alpha=0.55)
            bars = error_bars([pick.delta_pd])
            panel.axes.errorbar(pick.delta_pd.value, row, xerr=bars, fmt="|", color="black", ms=12, capsize=3, lw=1)
            titles = [role_name(role, result.settings) for role in roles]
            panel.hover(pick.delta_pd.value, row, [wording.pick_tip("; ".join(titles), pick)])
            names.append(f"{titles[0]}: {pick.point.tsnr_db:.1f} dB, P(H1) {pick.point.p_h1:.2g}")
        # Both halves have the same scale.
        panel.axes.update_datalim([(min(ends), 0), (max(ends), 0)])
        panel.axes.autoscale_view()
        loss_axis(panel.axes, "x")
        named_rows(panel.axes, names, half)


def plot_curves(panel: Panel, result: StudyResult, field: str, x_name: str, y_name: str, up_to: float = np.inf) -> None:
    """Plot one field of `Curves` for every detector that has it."""
    names, colours = result.detector_names, cycle(OTHER_COLOURS)
    for role, curves in result.confirmation.curves.items():
        style: dict[str, Any] = (ROLES.get(role) or {"color": next(colours), "marker": "."}) | {"label": names[role]}
        if points := [(x, estimate) for x, estimate in getattr(curves, field) if x <= up_to]:
            x, value, low, high = np.array([(x, *estimate) for x, estimate in points]).T
            panel.axes.plot(x, value, markersize=2.5, mfc="none", mew=0.6, lw=1, **style)
            panel.axes.fill_between(x, low, high, color=style["color"], alpha=0.25, lw=0)
            panel.hover(x, value, [f"{style['label']}\n{x_name}: {at:.3g}\n{y_name}: {y:.3g}" for at, y in points])
    panel.axes.set(xlabel=x_name, ylabel=y_name)


def _detection(problem: Problem, result: StudyResult, near_db: float, panels: list[Panel]) -> None:
    roc, *by_snr = panels
    plot_curves(roc, result, "roc", "P_FA", "P_D")
    rescale(roc.axes, "x", "log")
    roc.axes.axvline(result.settings.operating_point.pfa, **GUIDE)
    roc.axes.set(title="ROC", ylim=(-0.02, 1.02))
    views = ("Near the test SNR", near_db), ("On to strong signals", np.inf)
    for panel, (title, up_to_db) in zip(by_snr, views, strict=False):
        plot_curves(panel, result, "pd_by_snr_db", "SNR (dB)", "P_D", up_to_db)
        panel.axes.axvline(problem.snr_db, **GUIDE)
        panel.axes.set(title=title, ylim=(-0.02, 1.02))


def _noise_power(result: StudyResult, views: list[tuple[str, str, str]], panels: list[Panel]) -> None:
    pfa = result.settings.operating_point.pfa
    for panel, (field, title, x_name) in zip(panels, views, strict=True):
        plot_curves(panel, result, field, x_name, "True P_FA")
        panel.axes.axhline(pfa, **GUIDE)
        rescale(panel.axes, "y", "log")
        panel.axes.set(title=title * (len(views) > 1), ylim=(pfa / 1e4, None))
