"""The progress bar, and the few ways in which commands print."""

import csv
import json
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, Self

from rich import box, progress
from rich.console import Console
from rich.table import Table

from npopt.core.progress import Progress

LINE_PERIOD_S = 10


def console(stderr: bool = False) -> Console:
    """Users' text is never markup, and piped output is never wrapped to a terminal that is not there."""
    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, highlight=False, emoji=False, width=None if stream.isatty() else 200)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_csv(rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        writer = csv.DictWriter(sys.stdout, dict.fromkeys(key for row in rows for key in row), lineterminator="\n")
        writer.writeheader()
        writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)


def _inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def print_table(title: str | None, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*row)
    console().print(table)


class ProgressBar(Progress):
    """A bar on standard error. Where that is not a terminal, a line every few seconds."""

    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            "left",
            console=self._console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=600,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._console.is_terminal,
        )
        self._id = self._bar.add_task("", total=None, visible=False)
        self._last_line_s = time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        # Standard output is kept for the result, whatever a user's scenario prints meanwhile.
        self._stdout, sys.stdout = sys.stdout, sys.stderr
        return self

    def __exit__(self, *_: object) -> None:
        sys.stdout = self._stdout
        if self._console.is_terminal:
            self._bar.stop()

    def plan(self, remaining: int) -> None:
        self._bar.update(self._id, total=self._bar.tasks[0].completed + remaining)

    def stage(self, doing: str, cell: str = "") -> None:
        self._bar.update(self._id, description=f"{cell}: {doing}" if cell else doing, visible=True)

    def advance(self, units: int) -> None:
        self._bar.advance(self._id, units)
        task = self._bar.tasks[0]
        due = time.monotonic() > self._last_line_s + LINE_PERIOD_S
        if due and task.time_remaining and not self._console.is_terminal:
            self._last_line_s = time.monotonic()
            self._console.print(f"{task.percentage:3.0f}%  {task.time_remaining:.0f} s left  {task.description}")

    def warn(self, message: str) -> None:
        self._console.print(f"Warning: {message}", soft_wrap=True)
