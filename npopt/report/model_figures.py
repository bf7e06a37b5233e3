"""Figures of a model that is fitted to the trials: the maps, and which parameters matter."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.colors import AsinhNorm

from npopt.core.arrays import Array
from npopt.report.drawing import Chart, Panel
from npopt.report.search_figures import Searched, parameter, plot_picks, plot_trials
from npopt.report.style import (
    MEASURED,
    PARAMETER_LABELS,
    error_bars,
    marker,
    named_rows,
    parameter_axis,
)
from npopt.report.surrogate import LINEAR_DELTA_PD, Surrogate, compressed, expanded, total_effects
from npopt.settings.search_space import from_unit, to_unit
from npopt.settings.space import Space
from npopt.theory.equations import log10_sensitivity

FEWEST_TRIALS_TO_MODEL = 8
MAP_CELLS = 60
MAPPED = ("tsnr_db", "p_h1")


def is_modelled(space: Space, trials: int) -> bool:
    return len(space.searched()) >= 2 and trials >= FEWEST_TRIALS_TO_MODEL


def model_charts(search: Searched) -> Iterator[Chart]:
    space = search.problem.settings.space
    searched = space.searched()
    if not is_modelled(space, len(search.trials)):
        return
    surrogate = Surrogate(space, search.trials)
    yield Chart(
        "importances",
        "Which parameters matter",
        f"The share of the variation that is due to each of {', '.join(searched)}",
        "How much each parameter matters, as a share of them all. A regression was fitted to the trials' ΔP_D, on a "
        "roughly logarithmic scale, and a measured share is how much of its variation is due to that parameter. Bars "
        "are 95% intervals."
        + " A predicted share is found in the same way, with the paper's objective in place of ΔP_D."
        * search.has_formula,
        partial(_importances, search, surrogate),
        height_in=1 + 0.45 * len(searched),
        left_in=0.2,
    )
    if {*MAPPED} <= {*searched} - {*space.given}:
        pick = search.picks["measured"].point
        yield Chart(
            "maps",
            "Maps of TSNR and prior",
            "Contour maps of quality over TSNR and P(H1), with the trials and the picks marked",
            f"Bright is better. The maps hold the other parameters at the measured pick's, with targets "
            f"({pick.t_h0:.3g}, {pick.t_h1:.3g}). The measured map is a regression on the trials, and is a guess "
            "where they are few, so it can disagree with the tables, which are measured directly. "
            "The picks' markers may have other targets, so read their losses from the tables and not from the colours.",
            partial(_maps, search, surrogate),
            columns=1 + search.has_formula,
            height_in=3.4,
        )


def _maps(search: Searched, surrogate: Surrogate, panels: list[Panel]) -> None:
    space, pick = search.problem.settings.space, search.picks["measured"].point
    shares, place = np.linspace(0, 1, MAP_CELLS), (parameter("tsnr_db"), parameter("p_h1"))
    diagonal = [from_unit(space, dict.fromkeys(MAPPED, share)) for share in shares]
    tsnr_db, p_h1 = np.meshgrid([p.tsnr_db for p in diagonal], [p.p_h1 for p in diagonal])
    unit = np.tile(list(to_unit(space, pick).values()), (MAP_CELLS**2, 1))
    unit[:, list(map(space.searched().index, MAPPED))] = np.stack(np.meshgrid(shares, shares), axis=-1).reshape(-1, 2)

    def paint(panel: Panel, title: str, values: Array, levels: Array, **options: Any) -> None:
        axes = panel.axes
        drawn = axes.contourf(tsnr_db, p_h1, values, levels, cmap="viridis_r", **options)
        # The top of the panel is kept for the colour bar.
        axes.set_box_aspect(0.85)
        axes.set_anchor("S")
        bar = axes.inset_axes((0, 1.05, 1, 0.04))
        axes.figure.colorbar(drawn, bar, location="top", format="{x:.2g}", ticks=levels[1::3], label=title)
        bar.minorticks_off()
        plot_picks(panel, search.picks, *place, clip_on=False, mfc=None, mec="white", mew=1)
        parameter_axis(axes, "x", "tsnr_db")
        parameter_axis(axes, "y", "p_h1")
        axes.set(xlim=space.tsnr_db, ylim=space.p_h1)
        axes.grid(visible=False)

    if search.has_formula:
        predicted = log10_sensitivity(search.problem.optimum_at(pick), tsnr_db, p_h1, pick.span)
        floor = min(predicted[np.isfinite(predicted)], default=0.0)
        paint(panels[0], search.analytic_label, predicted, np.linspace(floor, floor + 6, 13), extend="max")
    measured = surrogate.delta_pd(unit).reshape(tsnr_db.shape)
    plot_trials(panels[-1], search.trials, *place, size_pt=2.8, color="#b0b0b0")
    levels = expanded(np.linspace(compressed(measured.min() - 1e-6), compressed(measured.max() + 1e-6), 13))
    paint(panels[-1], MEASURED, measured, levels, norm=AsinhNorm(LINEAR_DELTA_PD))


def _importances(search: Searched, surrogate: Surrogate, panels: list[Panel]) -> None:
    space, (panel,) = search.problem.settings.space, panels
    names = space.searched()
    labels, rows = [PARAMETER_LABELS.get(name, name) for name in names], np.arange(len(names))

    def analytic(unit: Array) -> Array:
        points = [from_unit(space, dict(zip(names, row, strict=True))) for row in unit]
        optimum = search.problem.optimum_at(search.picks["measured"].point)
        return log10_sensitivity(optimum, *np.array([(p.tsnr_db, p.p_h1, p.span) for p in points]).T)

    if search.has_formula:
        predicted = total_effects(analytic, len(names))
        panel.axes.errorbar(
            predicted, rows - 0.1, **marker("theory", label="Predicted", marker="^", color="#CC79A7", markersize=5)
        )
        panel.hover(predicted, rows - 0.1, [f"Predicted share {share:.2f}" for share in predicted])
    measured = surrogate.importances(len(names))
    shares = [share.value for share in measured]
    style = marker("measured", label="Measured", marker=".", color="#222222", mfc=None, capsize=4)
    panel.axes.errorbar(shares, rows + 0.15, xerr=error_bars(measured), **style)
    panel.hover(shares, rows + 0.15, [f"Measured share {share:.2f}" for share in measured])
    named_rows(panel.axes, labels)
    panel.axes.set(xlim=(-0.03, 1.03), xlabel="Share of the variation")
