"""The look that every figure shares, and how a figure becomes files."""

import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from npopt.core.intervals import Estimate

# Colours that stay apart for colour-blind readers; each role has its own marker too.
ROLES: dict[str, dict[str, Any]] = {
    "measured": {"color": "#0072B2", "marker": "o", "label": "Measured pick"},
    "theory": {"color": "#D55E00", "marker": "D", "label": "Theory's pick"},
    "textbook": {"color": "#009E73", "marker": "s", "label": "Textbook point"},
    "classical": {"color": "#CC79A7", "marker": "^", "label": "Classical detector"},
    "optimal": {"color": "#222222", "marker": "", "label": "Optimal detector"},
}
ANALYTIC, MEASURED = "log₁₀ |∂P_FA/∂η_net|", "ΔP_D"
PARAMETER_LABELS = {
    "tsnr_db": "TSNR (dB)",
    "p_h1": "P(H1)",
    "span": "t_H1 − t_H0",
    "t_h0": "t_H0",
    "t_h1": "t_H1",
}

_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    # Labels are plain text, so a user's $ is never read as mathematics; it also draws faster.
    "text.parse_math": False,
}


class Drawn(NamedTuple):
    name: str
    caption: str
    png: bytes
    pdf: bytes


def draw(name: str, caption: str, size_in: tuple[float, float], paint: Callable[[Figure], None]) -> Drawn:
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=size_in, layout="constrained")
        paint(figure)
        png, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=200, pil_kwargs={"compress_level": 3})
        figure.set_layout_engine(None)
        figure.savefig(pdf, format="pdf", dpi=300, metadata={"CreationDate": None})
    return Drawn(name, caption, png.getvalue(), pdf.getvalue())


def rescale(axes: Axes, which: str, scale: str, **options: Any) -> None:
    """A log, symlog or logit axis, labelled with plain numbers."""
    getattr(axes, f"set_{which}scale")(scale, **options)
    axis = getattr(axes, f"{which}axis")
    if scale == "logit":
        axis.set_major_locator(FixedLocator([1e-6, 1e-5, 1e-4, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}".replace("e-0", "e-").replace("-", "−")))
    axis.set_minor_locator(NullLocator())


def loss_axis(axes: Axes, which: str) -> None:
    """ΔP_D can span decades, yet a near-optimal network can measure below zero. Call it after plotting."""
    low, high = getattr(axes.dataLim, f"interval{which}")
    if high < 6 * max(low, 0.005):
        return
    rescale(axes, which, "symlog", linthresh=0.01, linscale=0.4)
    getattr(axes, f"set_{which}lim")(low - 0.15 * abs(low) - 0.001, 1.15 * high)
    ticks = [-0.01, 0, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5, 1]
    getattr(axes, f"{which}axis").set_major_locator(FixedLocator(ticks))


def error_bars(estimates: Sequence[Estimate]) -> Any:
    value, low, high = np.array(estimates).reshape(-1, 3).T
    return np.maximum([value - low, high - value], 0)


def shared_legend(figure: Figure, axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=min(len(labels), 6))
