"""How a figure is drawn once, and becomes a PDF, a PNG and the page's pictures.

A figure is a grid of panels, each as wide as a phone or a journal's column. The files hold the grid, at most two panels
wide, so that its text keeps its size in print. The report's page holds each panel as an SVG of its own, so that they
can wrap without shrinking.
"""

import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike

from npopt.report.style import MATPLOTLIB

PANEL_WIDTH_IN, LEGEND_ROW_IN, POINTS_PER_INCH = 3.5, 0.2, 72
# Margins are fixed, since working them out would take as long as drawing.
LEFT_IN, RIGHT_IN, BOTTOM_IN, TOP_IN = 0.76, 0.15, 0.48, 0.27
# What an entry of the legend takes: its key with the gap after it, and each letter.
KEY_IN, LETTER_IN = 0.45, 0.065
PAGE_COLUMNS = 2
_SUBSCRIPT = re.compile(r"(?<=[Ptη])_(?P<name>D|FA|H0|H1|net)\b")
_GLYPHS = {"o": "●", "D": "◆", "s": "■", "^": "▲", ".": "•", "+": "+"}
_HOLLOW = str.maketrans("●◆■▲•", "○◇□△◦")


@dataclass
class Panel:
    """One pair of axes in a figure. Whatever is drawn on it with a `label` goes into the figure's legend."""

    axes: Axes
    spots: list[tuple[Any, Any, str]] = field(default_factory=list)

    def hover(self, x: ArrayLike, y: ArrayLike, texts: Sequence[str]) -> None:
        """What the page says when the pointer is at these points."""
        self.spots += zip(np.array(x, float).ravel(), np.array(y, float).ravel(), texts, strict=True)


class Chart(NamedTuple):
    """A figure yet to be drawn. `paint` gets the panels row by row. `alt` is read out in its place."""

    name: str
    title: str
    alt: str
    caption: str
    paint: Callable[[list[Panel]], None]
    columns: int = 1
    rows: int = 1
    height_in: float = 2.8
    left_in: float = LEFT_IN


class Picture(NamedTuple):
    """One panel. `spots` are (x, y, text), in the SVG's own units."""

    svg: str
    spots: list[tuple[float, float, str]]


class Key(NamedTuple):
    label: str
    glyph: str
    colour: str


class Drawn(NamedTuple):
    chart: Chart
    pictures: list[Picture]
    legend: list[Key]
    files: dict[str, bytes]


def draw(chart: Chart, formats: Sequence[str] = ("png", "pdf")) -> Drawn:
    with mpl.rc_context(MATPLOTLIB):
        figure = Figure()
        panels = [Panel(figure.add_axes((0, 0, 1, 1))) for _ in range(chart.rows * chart.columns)]
        frames = _arrange(chart, figure, panels, legend_in=0)
        chart.paint(panels)
        handles = {
            label: handle
            for panel in panels
            for handle, label in zip(*panel.axes.get_legend_handles_labels(), strict=True)
        }
        pictures = [
            _picture(figure, panel, frame, f"{chart.name}-{at}")
            for at, (panel, frame) in enumerate(zip(panels, frames, strict=True))
        ]
        longest = max(map(len, handles), default=0)
        columns = max(int(min(chart.columns, PAGE_COLUMNS) * PANEL_WIDTH_IN / (KEY_IN + LETTER_IN * longest)), 1)
        _arrange(chart, figure, panels, LEGEND_ROW_IN * math.ceil(len(handles) / columns))
        if handles:
            figure.legend(
                handles.values(), handles, loc="upper center", ncols=columns, borderaxespad=0, columnspacing=1
            )
        for text in figure.findobj(Text) if formats else ():
            _subscript(text)
        files = {f"{chart.name}.{form}": _saved(figure, form) for form in formats}
    return Drawn(
        chart._replace(paint=_painted), pictures, [_key(label, handle) for label, handle in handles.items()], files
    )


def _painted(_panels: list[Panel]) -> None:
    """Stands in for the `paint` of a chart that has been drawn, so that its data need not come back from a worker."""


def _arrange(chart: Chart, figure: Figure, panels: list[Panel], legend_in: float) -> list[Bbox]:
    """Place the panels in the figure, and return each one's frame in inches."""
    columns = min(chart.columns, PAGE_COLUMNS)
    rows = math.ceil(len(panels) / columns)
    figure.set_size_inches(columns * PANEL_WIDTH_IN, rows * chart.height_in + legend_in)
    frames, to_share = [], figure.dpi_scale_trans + figure.transFigure.inverted()
    for at, panel in enumerate(panels):
        # A wide grid of two rows is turned on its side, which keeps its pairs together.
        row, column = divmod(at, chart.columns)[::-1] if chart.rows == columns < chart.columns else divmod(at, columns)
        corner_in = column * PANEL_WIDTH_IN, (rows - 1 - row) * chart.height_in
        frames.append(frame := Bbox.from_bounds(*corner_in, PANEL_WIDTH_IN, chart.height_in))
        inner = Bbox(frame.get_points() + np.array([(chart.left_in, BOTTOM_IN), (-RIGHT_IN, -TOP_IN)]))
        panel.axes.set_position(inner.transformed(to_share))
        panel.axes.set_visible(True)
    return frames


def _subscript(text: Text) -> None:
    """Set the subscripts of P_D and its like. All else stays plain text, a user's $ too."""
    plain = text.get_text()
    if _SUBSCRIPT.search(plain) and "$" not in plain:
        text.set(text=_SUBSCRIPT.sub(r"$_{\\mathregular{\g<name>}}$", plain), parse_math=True)


def _picture(figure: Figure, panel: Panel, frame: Bbox, name: str) -> Picture:
    for axes in figure.axes:
        axes.set_visible(axes is panel.axes)
    # The salt keeps the ids of one panel apart from those of the others on the page, and the same from run to run.
    with mpl.rc_context({"svg.hashsalt": name}):
        svg = _saved(figure, "svg", bbox_inches=frame).decode()
    # Its size is left to the page, and the groups' names would be the same in every panel.
    svg = re.sub(r' (width|height)="[\d.]+pt"|(?<=<g) id="[^"]*"', "", svg[svg.index("<svg") :])
    to_inches = panel.axes.transData + figure.dpi_scale_trans.inverted()
    places_in = to_inches.transform(np.array([spot[:2] for spot in panel.spots]).reshape(-1, 2))
    spots = [
        (round((x_in - frame.x0) * POINTS_PER_INCH, 1), round((frame.y1 - y_in) * POINTS_PER_INCH, 1), text)
        for (x_in, y_in), (*_, text) in zip(places_in.tolist(), panel.spots, strict=True)
        if frame.contains(x_in, y_in)
    ]
    return Picture(svg, spots)


def _saved(figure: Figure, form: str, **options: Any) -> bytes:
    options |= {
        "png": {"dpi": 200, "pil_kwargs": {"compress_level": 1}},
        "pdf": {"dpi": 300, "metadata": {"CreationDate": None}},
        "svg": {"dpi": 200, "metadata": dict.fromkeys(("Creator", "Date", "Format", "Type"))},
    }[form]
    figure.savefig(content := io.BytesIO(), format=form, **options)
    return content.getvalue()


def _key(label: str, handle: Any) -> Key:
    """A line, or a line with error bars, as a character that wraps like any other."""
    line = handle.lines[0] if isinstance(handle, ErrorbarContainer) else handle
    glyph = _GLYPHS.get(str(line.get_marker()), "━")
    hollow = line.get_markerfacecolor() in ("none", "white")
    return Key(label, glyph.translate(_HOLLOW) if hollow else glyph, to_hex(line.get_color()))
