"""Figures of the search: the two objectives over the space, and against each other."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from npopt.core.arrays import Array
from npopt.report.style import (
    ANALYTIC,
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
from npopt.report.surrogate import Surrogate, total_effects
from npopt.study.narrative import PICK_NAMES
from npopt.study.result import StudyResult
from npopt.study.search_space import from_unit, to_unit
from npopt.study.verdict import Pick
from npopt.theory.objective import log10_sensitivity
from npopt.trials.problem import Problem

FEWEST_TRIALS_TO_MODEL = 8
MAP_CELLS = 60
_PICK = {"markersize": 7, "markeredgecolor": "white", "linestyle": "", "zorder": 5}


def search_figures(problem: Problem, result: StudyResult) -> Iterator[Drawn]:
    searched = result.settings.space.searched()
    axes = [name for name in ("tsnr_db", "p_h1") if name in searched] + ["span"] * bool({"t_h0", "t_h1"} & {*searched})
    yield draw(
        "objectives",
        "Both objectives for every trial; lower is better. The other parameters vary from trial to trial. "
        "The line is the analytic objective with them held at the textbook point. Picks show their confirmed "
        "ΔP_D with a 95% interval.",
        (9, 5.4),
        partial(_objectives, problem, result, axes or ["tsnr_db"]),
    )
    surrogate = None
    if searched and len(result.trials) >= FEWEST_TRIALS_TO_MODEL:
        surrogate = Surrogate(result.settings.space, result.trials)
    if surrogate and {"tsnr_db", "p_h1"} <= {*searched}:
        yield draw(
            "maps",
            "Predicted and measured quality over TSNR and P(H1), with the other parameters at the measured "
            "pick; bright is better. The right map is a tree model of the trials, which are the dots.",
            (9, 4),
            partial(_maps, problem, result, surrogate),
        )
    yield draw(
        "pareto",
        "The objectives against each other. If theory ranked networks perfectly, the front would be one point "
        "at the lower left. Bars on the front are measurement error alone.",
        (9, 4),
        partial(_pareto, result),
    )
    if surrogate and len(searched) > 1:
        yield draw(
            "importances",
            "Each parameter's share of the variation of each objective over the space, on log scales. The "
            "measured shares come from a tree model, with 95% bootstrap intervals.",
            (9, 1.4 + 0.4 * len(searched)),
            partial(_importances, problem, surrogate),
        )


def _picks(result: StudyResult) -> list[tuple[dict[str, Any], Pick]]:
    return [(ROLES[role] | _PICK, pick) for role, pick in result.findings.picks.items() if role in PICK_NAMES]


def _scatter_trials(axes: Axes, result: StudyResult, x: list[Any], y: list[Any]) -> None:
    adaptive = np.array([trial.origin == "adaptive" for trial in result.trials])
    xs, ys = np.array(x, dtype=float), np.array(y, dtype=float)
    common: dict[str, Any] = {"s": 12, "rasterized": len(x) > 1000}
    axes.scatter(xs[~adaptive], ys[~adaptive], fc="none", ec="#555555", lw=0.7, label="Space-filling", **common)
    axes.scatter(xs[adaptive], ys[adaptive], c="#aaaaaa", lw=0, alpha=0.8, label="Adaptive", **common)


def _objectives(problem: Problem, result: StudyResult, names: list[str], figure: Figure) -> None:
    grid = figure.subplots(2, len(names), sharex="col", sharey="row", squeeze=False)
    textbook = result.findings.picks["textbook"].point
    for name, top, bottom in zip(names, *grid, strict=True):
        x = [getattr(trial.point, name) for trial in result.trials]
        _scatter_trials(top, result, x, [trial.log10_sensitivity for trial in result.trials])
        _scatter_trials(bottom, result, x, [trial.delta_pd.value for trial in result.trials])
        line = np.union1d(np.linspace(min(x), max(x), 400), x)
        held: dict[str, Any] = {key: getattr(textbook, key) for key in ("tsnr_db", "p_h1", "span")} | {name: line}
        top.plot(line, log10_sensitivity(problem.optimum, **held), color=ROLES["textbook"]["color"], lw=1)
        for style, pick in _picks(result):
            at = getattr(pick.point, name)
            top.plot(at, np.nan if pick.log10_sensitivity is None else pick.log10_sensitivity, **style)
            bottom.errorbar(at, pick.delta_pd.value, error_bars([pick.delta_pd]), elinewidth=1.2, **style)
        if name == "p_h1":
            rescale(bottom, "x", "logit")
        bottom.set_xlabel(PARAMETER_LABELS[name])
    _tame(grid[0, 0], "y", result)
    loss_axis(grid[1, 0], "y")
    grid[0, 0].set_ylabel(f"Predicted: {ANALYTIC}")
    grid[1, 0].set_ylabel(f"Measured: {MEASURED}")
    shared_legend(figure, grid[0, 0])


def _tame(axes: Axes, which: str, result: StudyResult) -> None:
    """Past its best TSNR the analytic objective can grow by hundreds of decades, which would hide the rest."""
    if max((trial.log10_sensitivity or 0 for trial in result.trials), default=0) > 20:
        rescale(axes, which, "symlog", linthresh=10, linscale=2)


def _maps(problem: Problem, result: StudyResult, surrogate: Surrogate, figure: Figure) -> None:
    space, pick = result.settings.space, result.measured_pick.point
    shares = np.linspace(0, 1, MAP_CELLS)
    diagonal = [from_unit(space, {"tsnr_db": share, "p_h1": share}) for share in shares]
    tsnr_db, p_h1 = np.meshgrid([p.tsnr_db for p in diagonal], [p.p_h1 for p in diagonal])
    unit = np.tile(list(to_unit(space, pick).values()), (MAP_CELLS**2, 1))
    unit[:, :2] = np.stack(np.meshgrid(shares, shares), axis=-1).reshape(-1, 2)
    measured = np.maximum(surrogate.delta_pd(unit), 0.001).reshape(tsnr_db.shape)
    predicted = log10_sensitivity(problem.optimum, tsnr_db, p_h1, pick.span)
    floor = min(predicted[np.isfinite(predicted)], default=0.0)

    left, right = figure.subplots(1, 2, sharey=True)
    levels = np.geomspace(measured.min(), measured.max() * 1.001, 13)
    maps = (
        left.contourf(tsnr_db, p_h1, predicted, np.linspace(floor, floor + 6, 13), cmap="viridis_r", extend="max"),
        right.contourf(tsnr_db, p_h1, measured, levels, cmap="viridis_r", norm=LogNorm()),
    )
    trials = np.array([(trial.point.tsnr_db, trial.point.p_h1) for trial in result.trials])
    right.scatter(*trials.T, s=5, c="white", ec="#333333", lw=0.3, rasterized=len(trials) > 1000)
    titles = (f"Predicted: {ANALYTIC}", f"Measured: {MEASURED}")
    for axes, drawn, title in zip((left, right), maps, titles, strict=True):
        figure.colorbar(drawn, ax=axes, format="{x:.2g}", ticks=drawn.levels[::2]).minorticks_off()
        for style, each in _picks(result):
            axes.plot(each.point.tsnr_db, each.point.p_h1, clip_on=False, **style)
        rescale(axes, "y", "logit")
        axes.set_title(title, pad=10)
        axes.set(xlabel=PARAMETER_LABELS["tsnr_db"], xlim=space.tsnr_db, ylim=space.p_h1)
        axes.grid(visible=False)
    left.set_ylabel(PARAMETER_LABELS["p_h1"])
    shared_legend(figure, left)


def _pareto(result: StudyResult, figure: Figure) -> None:
    axes, trials, front = figure.subplots(), result.trials, result.pareto_front
    _scatter_trials(axes, result, [t.log10_sensitivity for t in trials], [t.delta_pd.value for t in trials])
    if front:
        losses = [trial.delta_pd for trial in front]
        x, y = np.array([t.log10_sensitivity for t in front]), [loss.value for loss in losses]
        style: dict[str, Any] = {"color": "#222222", "marker": ".", "lw": 1, "drawstyle": "steps-post"}
        axes.errorbar(x, y, error_bars(losses), elinewidth=0.6, label="Pareto front", **style)
    for style, pick in _picks(result):
        if pick.log10_sensitivity is not None:
            axes.errorbar(pick.log10_sensitivity, pick.delta_pd.value, error_bars([pick.delta_pd]), **style)
    _tame(axes, "x", result)
    loss_axis(axes, "y")
    axes.set(xlabel=f"Predicted: {ANALYTIC}", ylabel=f"Measured: {MEASURED}")
    shared_legend(figure, axes)


def _importances(problem: Problem, surrogate: Surrogate, figure: Figure) -> None:
    space = problem.settings.space
    names = space.searched()

    def analytic(unit: Array) -> Array:
        points = [from_unit(space, dict(zip(names, row, strict=True))) for row in unit]
        return log10_sensitivity(problem.optimum, *np.array([(p.tsnr_db, p.p_h1, p.span) for p in points]).T)

    axes, rows, measured = figure.subplots(), np.arange(len(names)), surrogate.importances(len(names))
    axes.barh(
        rows - 0.2,
        total_effects(analytic, len(names)),
        0.38,
        color=ROLES["theory"]["color"],
        label="Predicted",
    )
    shares = [share.value for share in measured]
    axes.barh(
        rows + 0.2,
        shares,
        0.38,
        xerr=error_bars(measured),
        color=ROLES["measured"]["color"],
        label="Measured",
    )
    axes.set_yticks(rows, [PARAMETER_LABELS.get(name, name) for name in names])
    axes.set(xlim=(0, 1), xlabel="Share of the variation")
    axes.invert_yaxis()
    shared_legend(figure, axes)
