"""Progress on standard error."""

import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from npopt.core.progress import Progress

# Work that ends before the first look shows nothing.
FIRST_BAR_S, BAR_PERIOD_S = 0.5, 0.25
FIRST_LINE_S, LINE_PERIOD_S = 3, 10
BAR_COLUMNS = 40
# First-use costs distort the pace, so it is judged on this long or on a hundredth of the work.
SETTLING_S = 3


def console(stderr: bool = False) -> Console:
    """Users' text is never markup, and piped output is never wrapped to a terminal that is not there."""
    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, highlight=False, emoji=False, width=None if stream.isatty() else 200)


@dataclass
class _Tally:
    """The pace is taken from the first news on, since starting workers says nothing about it."""

    total: float = 0.0
    done: float = 0.0
    first: tuple[float, float] | None = None
    """The time of that news in seconds, and what was then done."""

    def reach(self, done: float, now_s: float) -> None:
        self.done = done
        if self.first is None or done < self.first[1]:
            self.first = now_s, done

    def left_s(self, now_s: float) -> float | None:
        if self.first is None or not self.first[1] < self.done < self.total:
            return None
        elapsed_s, gained = now_s - self.first[0], self.done - self.first[1]
        if elapsed_s < SETTLING_S and gained < self.total / 100:
            return None
        return (self.total - self.done) * elapsed_s / gained


class Bar(Progress):
    """A bar on a terminal, and elsewhere a line every few seconds. A thread shows it, however busy the caller is."""

    def __init__(self, clock_s: Callable[[], float] = time.monotonic) -> None:
        self._console, self._clock_s, self._doing = console(stderr=True), clock_s, ""
        self._shown = self._units = _Tally()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._draw if self._console.is_terminal else self._print, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def plan(self, remaining: int) -> None:
        # Another plan's units may take another time.
        self._shown = self._units = _Tally(self._units.done + remaining, self._units.done)

    def stage(self, doing: str, cell: str = "") -> None:
        self._doing, self._shown = f"{cell}: {doing}" if cell else doing, self._units

    def advance(self, units: float) -> None:
        self._units.reach(self._units.done + units, self._clock_s())

    def reach(self, share: float) -> None:
        if self._shown is self._units:
            self._shown = _Tally(total=1.0)
        self._shown.reach(share, self._clock_s())

    def line(self) -> str:
        return f"{self._figures()}  {self._doing}".strip()

    def _figures(self) -> str:
        tally = self._shown
        if not 0 < tally.done < tally.total:
            return ""
        left_s = tally.left_s(self._clock_s())
        figures = f"{int(100 * tally.done / tally.total):3d}%"
        if left_s is None:
            return figures
        return f"{figures}  {left_s:.0f} s left{'' if tally is self._units else ' in this stage'}"

    def _print(self) -> None:
        wait_s = FIRST_LINE_S
        while not self._ended.wait(wait_s):
            # A command that only looks at finished work plans none, and leaves a log empty.
            if self._shown.total:
                self._console.print(self.line())
                wait_s = LINE_PERIOD_S

    def _row(self) -> RenderableType:
        tally, figures, row = self._shown, self._figures(), Table.grid(padding=(0, 1))
        if self._doing:
            row.add_row(self._doing, ProgressBar(tally.total if figures else None, tally.done, BAR_COLUMNS), figures)
        return row

    def _draw(self) -> None:
        if self._ended.wait(FIRST_BAR_S):
            return
        with Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        ) as live:
            while not self._ended.wait(BAR_PERIOD_S):
                live.update(self._row(), refresh=True)
