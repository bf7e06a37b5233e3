"""Figures of the trials: the two objectives against each other, and against the parameters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from npopt.measurement.boundary import LARGEST_DELTA_PD
from npopt.report import wording
from npopt.report.drawing import Chart, Panel
from npopt.report.style import (
    PARAMETER_LABELS,
    ROLES,
    error_bars,
    loss_axis,
    marker,
    parameter_axis,
    rescale,
)
from npopt.settings.space import Point
from npopt.study.narrative import PICK_NAMES
from npopt.study.verdict import Pick
from npopt.theory.equations import log10_sensitivity
from npopt.trials.problem import Problem
from npopt.trials.results import Trial, pareto_front

MOST_VECTOR_POINTS = 1000
_ADAPTIVE: dict[str, Any] = {
    "color": "#909090",
    "marker": ".",
    "mew": 0,
    "alpha": 0.7,
    "label": "Trial chosen by the search",
}
_SPACE_FILLING: dict[str, Any] = {"color": "#555555", "marker": "+", "mew": 0.8, "label": "Trial chosen beforehand"}
_PICKS = "The picks show their ΔP_D on fresh seeds, with bars for its 95% interval."

Coordinate = Callable[[Trial | Pick], float | None]


@dataclass(frozen=True)
class Searched:
    """A search as far as it has come. It has picks once it is confirmed. Pruned trials are left out."""

    problem: Problem
    trials: Sequence[Trial]
    picks: Mapping[str, Pick]

    @property
    def has_theory(self) -> bool:
        return any(trial.analytic is not None for trial in self.trials)

    @property
    def has_formula(self) -> bool:
        """Whether the objective can be drawn between the trials. A report runs no user's code, so theirs cannot."""
        settings = self.problem.settings
        return self.has_theory and settings.strategies.is_paper and not settings.space.minkowski_r

    @property
    def analytic_label(self) -> str:
        return f"Predicted: {self.problem.settings.strategies.label}"

    @property
    def parameters(self) -> list[str]:
        """The paper's parameters that are searched, with the two targets as their span."""
        searched = set(self.problem.settings.space.searched())
        searched |= {"span"} if searched & {"t_h0", "t_h1"} else set()
        return [name for name in ("tsnr_db", "p_h1", "span") if name in searched] or ["tsnr_db"]


def search_charts(search: Searched) -> Iterator[Chart]:
    names, count = search.parameters, len(search.trials)
    against = ", ".join(PARAMETER_LABELS[name] for name in names)
    line = " The green lines show how the paper's objective changes as one setting leaves the textbook point."
    line *= search.has_formula
    pilots = " Trials that stopped after their pilots are drawn further down." * bool(
        search.problem.settings.search.pilot
    )
    yield Chart(
        "objectives",
        "Every trial, parameter by parameter",
        f"Scatter plots of {'both objectives' if search.has_theory else 'ΔP_D'} of {count} trials against {against}",
        f"Lower is better. The scales of ΔP_D and P(H1) are roughly logarithmic where they span a wide range. In each "
        f"panel the other parameters vary from trial to trial.{line}{pilots} {_PICKS}",
        partial(_objectives, search),
        columns=len(names),
        rows=1 + search.has_theory,
    )
    if search.has_theory:
        yield Chart(
            "pareto",
            "Prediction against measurement",
            f"Scatter plot of measured ΔP_D against the analytic objective for {count} trials, with the Pareto front",
            "If the strategy ranked the settings perfectly, the trials would rise from the lower left. The Pareto "
            f"front joins the trials that no other beats on both axes, which may all lie in one corner. {_PICKS}",
            partial(_pareto, search),
        )


def coordinate(point: Point, name: str) -> float:
    return point.span if name == "span" else float(point.parameters()[name])


def parameter(name: str) -> Coordinate:
    return lambda subject: coordinate(subject.point, name)


def _analytic(subject: Trial | Pick) -> float | None:
    return subject.analytic


def _measured(subject: Trial | Pick) -> float:
    return subject.delta_pd.value


def plot_trials(
    panel: Panel, trials: Sequence[Trial], x: Coordinate, y: Coordinate, size_pt: float = 3.5, **changes: Any
) -> None:
    for style, adaptive in ((_SPACE_FILLING, False), (_ADAPTIVE, True)):
        if group := [trial for trial in trials if (trial.origin == "adaptive") == adaptive]:
            xs, ys = np.array([(x(trial), y(trial)) for trial in group], dtype=float).T
            panel.axes.plot(
                xs,
                ys,
                ls="",
                ms=(2 if adaptive else 1.4) * size_pt,
                rasterized=len(trials) > MOST_VECTOR_POINTS,
                **style | changes,
            )
            panel.hover(xs, ys, list(map(wording.trial_tip, group)))


def plot_picks(panel: Panel, picks: Mapping[str, Pick], x: Coordinate, y: Coordinate, **style: Any) -> None:
    for role, name in PICK_NAMES.items():
        if pick := picks.get(role):
            xs, ys = np.array([[x(pick)], [y(pick)]], dtype=float)
            bars = error_bars([pick.delta_pd]) if y is _measured else None
            panel.axes.errorbar(xs, ys, bars, **marker(role, **style))
            panel.hover(xs, ys, [wording.pick_tip(name, pick)])


def _scatter(panel: Panel, search: Searched, x: Coordinate, y: Coordinate) -> None:
    plot_trials(panel, search.trials, x, y)
    plot_picks(panel, search.picks, x, y)


def _objectives(search: Searched, panels: list[Panel]) -> None:
    names = search.parameters
    for name, panel in zip(names, panels[-len(names) :], strict=True):
        _scatter(panel, search, parameter(name), _measured)
        loss_axis(panel.axes, "y")
        parameter_axis(panel.axes, "x", name)
    for name, panel in zip(names, panels[: -len(names)], strict=False):
        _scatter(panel, search, parameter(name), _analytic)
        if search.has_formula and (textbook := search.picks.get("textbook")):
            x = [coordinate(trial.point, name) for trial in search.trials]
            line = np.union1d(np.linspace(min(x), max(x), 400), x)
            held: dict[str, Any] = {key: coordinate(textbook.point, key) for key in ("tsnr_db", "p_h1", "span")}
            predicted = log10_sensitivity(search.problem.optimum_at(textbook.point), **held | {name: line})
            panel.axes.plot(line, predicted, color=ROLES["textbook"]["color"], lw=1)
        _analytic_axis(panel, "y", search)
        parameter_axis(panel.axes, "x", name)


def _analytic_axis(panel: Panel, which: str, search: Searched) -> None:
    """Label the analytic objective's axis, and compress it where hundreds of decades would hide the rest."""
    getattr(panel.axes, f"set_{which}label")(search.analytic_label)
    if max(trial.analytic or 0 for trial in search.trials) > 20:
        rescale(panel.axes, which, "symlog", linthresh=10, linscale=2)


def _pareto(search: Searched, panels: list[Panel]) -> None:
    (panel,) = panels
    _scatter(panel, search, _analytic, _measured)
    front = np.array([(_analytic(trial), _measured(trial)) for trial in pareto_front(search.trials)]).reshape(-1, 2)
    panel.axes.plot(*front.T, color="#CC79A7", lw=2, zorder=6, drawstyle="steps-post", label="Pareto front")
    _analytic_axis(panel, "x", search)
    loss_axis(panel.axes, "y")


def law_charts(search: Searched) -> Iterator[Chart]:
    if (count := sum(_predicted(trial) is not None for trial in search.trials)) and search.has_theory:
        yield Chart(
            "why",
            "What predicts the loss",
            "Scatter plots of the measured ΔP_D of the trials, against the strategy's objective and against the loss "
            "that roughness and slope predict",
            "Each mark is a trial, and the panels may have different scales. "
            "The first panel sets its measured loss against the strategy's objective. The second "
            "sets it against the loss that the law gives, and a perfect prediction lies on the line. It has "
            f"{count} of the {len(search.trials)} trials. The others lie outside the law's range: it would give "
            f"them a loss above {LARGEST_DELTA_PD:g}, or their output is far off on only a small part of the "
            "boundary.",
            partial(_law, search),
            columns=2,
        )


def _predicted(subject: Trial | Pick) -> float | None:
    found = subject.shape.predicted_delta_pd if isinstance(subject, Pick) else subject.measured()["predicted_delta_pd"]
    return found.value if found else None


def _law(search: Searched, panels: list[Panel]) -> None:
    for panel, x in zip(panels, (_analytic, _predicted), strict=True):
        plot_trials(panel, search.trials, x, _measured)
        loss_axis(panel.axes, "y")
    _analytic_axis(panels[0], "x", search)
    predicted = [_predicted(trial) or 0 for trial in search.trials if _predicted(trial) is not None]
    line = np.linspace(min(predicted), max(predicted), 100)
    panels[1].axes.plot(line, line, color="#222222", lw=1, label="Prediction equals measurement")
    loss_axis(panels[1].axes, "x")
    panels[1].axes.set_xlabel("ΔP_D from roughness and slope")
