"""The look that every figure shares: names, colours, markers and scales."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from npopt.core.intervals import Estimate
from npopt.study.narrative import PICK_COLOURS, PICK_NAMES

# Each role has its own marker too, for readers who cannot tell the colours apart.
ROLES: dict[str, dict[str, Any]] = {
    **{
        role: {"color": PICK_COLOURS[role], "marker": marker, "label": PICK_NAMES[role]}
        for role, marker in (("measured", "o"), ("theory", "D"), ("textbook", "s"))
    },
    "classical": {"color": "#CC79A7", "marker": "^", "label": "Classical detector"},
    "optimal": {"color": "#222222", "marker": "", "label": "Optimal detector"},
    "known-power": {"color": "#222222", "marker": "", "ls": "--"},
    "fixed-threshold": {"color": "#888888", "marker": "", "ls": "--"},
}
# For the classical detectors that are not the best, in turn.
OTHER_COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#8C6D31", "#7B68AE", "#A0A000")
LONGEST_ROW_NAME = 48
GUIDE: dict[str, Any] = {"color": "#888888", "lw": 0.8, "ls": ":"}
MEASURED = "Measured: ΔP_D"
PARAMETER_LABELS = {
    "tsnr_db": "TSNR (dB)",
    "p_h1": "P(H1)",
    "span": "t_H1 − t_H0",
    "t_h0": "t_H0",
    "t_h1": "t_H1",
}

MATPLOTLIB: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 9,
    "axes.titley": 1.02,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    # Labels are plain text, so a user's $ is never read as mathematics; it also draws faster.
    "text.parse_math": False,
}


def marker(role: str, **changes: Any) -> dict[str, Any]:
    """A role's options for `errorbar`. The marker is hollow, since a filled one would hide a short interval."""
    hollow = {"linestyle": "", "markersize": 7, "mfc": "none", "mew": 1.4, "capsize": 7, "zorder": 5}
    return {**ROLES[role], **hollow, **changes}


def _tick(value: float) -> str:
    return (f"{value:.0e}" if 0 < abs(value) < 1e-3 else f"{value:g}").replace("e-0", "e-").replace("-", "−")


def rescale(axes: Axes, which: str, scale: str, **options: Any) -> None:
    """A log, symlog or logit axis, labelled with plain numbers."""
    getattr(axes, f"set_{which}scale")(scale, **options)
    axis = getattr(axes, f"{which}axis")
    if scale == "logit":
        axis.set_major_locator(FixedLocator([1e-6, 1e-5, 1e-4, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: _tick(value)))
    axis.set_minor_locator(NullLocator())


def loss_axis(axes: Axes, which: str) -> None:
    """Scale an axis of ΔP_D, which can span decades and also lie below zero. Call it after plotting."""
    low, high = getattr(axes.dataLim, f"interval{which}")
    axis = getattr(axes, f"{which}axis")
    axis.set_label_text(MEASURED)
    if high < 6 * max(low, 0.005) or low < -0.03:
        axes.locator_params(which, nbins=4)  # type: ignore[arg-type]
        return
    rescale(axes, which, "symlog", linthresh=0.01, linscale=0.4)
    getattr(axes, f"set_{which}lim")(low - 0.15 * abs(low) - 0.001, 1.15 * high)
    # Labels side by side need more room than labels above one another.
    between = [0.02, 0.05, 0.2, 0.5] if which == "y" or low > 0.02 else [0.03, 0.3]
    axis.set_major_locator(FixedLocator(sorted([-0.01, 0, 0.01, 0.1, 1, *between])))


def parameter_axis(axes: Axes, which: str, name: str) -> None:
    getattr(axes, f"set_{which}label")(PARAMETER_LABELS[name])
    if name == "p_h1":
        rescale(axes, which, "logit")


def named_rows(axes: Axes, names: Sequence[str], rows: int = 0) -> None:
    """Name the rows of a plot, where row k lies at y = k. Names go above their rows, to fit on a phone."""
    for row, name in enumerate(names):
        text = name if len(name) <= LONGEST_ROW_NAME else f"{name[: LONGEST_ROW_NAME - 1]}…"
        axes.text(0.01, row - 0.24, text, transform=axes.get_yaxis_transform(), size=8, va="bottom")
    axes.hlines(np.arange(1, len(names)) - 0.62, 0, 1, "#cccccc", lw=0.5, transform=axes.get_yaxis_transform())
    axes.set(yticks=[], ylim=(max(rows, len(names)) - 0.6, -0.7))
    axes.spines["left"].set_visible(False)


def error_bars(estimates: Sequence[Estimate]) -> Any:
    value, low, high = np.array(estimates).reshape(-1, 3).T
    return np.maximum([value - low, high - value], 0)
