"""Read rows of numbers from CSV as spreadsheets and scripts save it."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from npopt.arrays import Array
from npopt.errors import InputError

BLOCK_CELLS = 200_000
PREAMBLE_LINES = 50
DELIMITERS = ("\t", ";", "|", ",", " ")
_DIGITS = r"(?:\d[\d.,]*|[.,]\d+)(?:e[-+]?\d+)?"
_NUMBER = re.compile(
    rf"\(?[-+−]?(?:{_DIGITS}[ij]?(?:\s*[-+]\s*{_DIGITS}[ij])?|nan|inf|n/?a|#[A-Z/0]+[!?]|#N/A)\)?", re.IGNORECASE
)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")
# A spreadsheet's #N/A or #DIV/0! is a missing value, never a comment.
_COMMENT = re.compile(r"\s*#(?![A-Z#])")
_IMAGINARY_TITLE = re.compile(r"(q|im|imag|imaginary)[\W_]*\d*|.*[\W_](q|im|imag)", re.IGNORECASE)

Line = tuple[int, list[str]]


def _cells(lines: Iterable[str], delimiter: str) -> Iterator[Line]:
    """Each line that holds something, with its number, less any empty cells at its end."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    gap, after_numbers = None, False
    for cells in reader:
        separated = len(cells) > 1 and delimiter != " "
        while cells and not cells[-1].strip():
            cells.pop()
        if cells and not _COMMENT.match(cells[0]):
            if gap:
                # Bare separators between rows of data are a row of missing values, not padding.
                yield gap, [""] * len(cells)
            yield reader.line_num, cells
            gap, after_numbers = None, after_numbers or not _is_heading(cells)
        elif separated and after_numbers and not cells:
            gap = gap or reader.line_num


def _numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in cells)


def _delimiter(opening: list[str]) -> str:
    """The one that best cuts the last opening line into numbers; the rarer one on a tie."""

    def fit(delimiter: str) -> float:
        _, cells = [(0, [""]), *_cells(opening, delimiter)][-1]
        # Any delimiter can read "1,2" as one number with a decimal comma, so a real split counts for more.
        return _numbers(cells) / len(cells) + 0.6 * (len(cells) > 1)

    return max(DELIMITERS, key=fit)


def _is_heading(cells: list[str]) -> bool:
    """Words, or the column numbers that pandas and spreadsheets write."""
    named = [cell.strip() for cell in cells if cell.strip()]
    counting = len(named) > 2 and any(named == [str(k + first) for k in range(len(named))] for first in (0, 1))
    return counting or 2 * _numbers(cells) < len(named)


class Spreadsheet:
    def __init__(self, path: Path, advance: Callable[[int], None]) -> None:
        self.path, self._advance = path, advance
        self._decimal_comma = False

    def blocks(self) -> Iterator[tuple[Array, list[int]]]:
        """Blocks of equally long rows, each with the line numbers of its rows."""
        try:
            with self.path.open("rb") as raw, io.TextIOWrapper(raw, "utf-8-sig", newline="") as file:
                opening = list(itertools.islice(file, PREAMBLE_LINES))
                delimiter = _delimiter(opening)
                lines = self._data(_cells(itertools.chain(opening, file), delimiter))
                read_bytes = 0
                for first in lines:
                    block = [first, *itertools.islice(lines, BLOCK_CELLS // len(first[1]))]
                    if delimiter in ";\t" and not read_bytes:
                        self._has_decimal_mark(".", block)
                    yield self._parse(block), [number for number, _ in block]
                    position = raw.tell()
                    self._advance(position - read_bytes)
                    read_bytes = position
        except UnicodeDecodeError:
            raise InputError(f"{self.path} is not UTF-8 text; save it as CSV UTF-8.") from None
        except csv.Error as refusal:
            raise InputError(f"{self.path} is not readable as CSV: {refusal}.") from None

    def _data(self, lines: Iterator[Line]) -> Iterator[Line]:
        for number, cells in lines:
            if not _is_heading(cells):
                return itertools.chain([(number, cells)], lines)
            if len(cells) > 1 and not cells[0].strip() and all(cell.strip() for cell in cells[1:]):
                raise InputError(
                    f"{self.path}, line {number}: the first column has no heading, so it is an index. "
                    "Save the file without it (in pandas, index=False)."
                )
            if len(cells) > 2 and _IMAGINARY_TITLE.fullmatch(cells[1].strip()):
                raise InputError(
                    f"{self.path}, line {number}: the columns alternate between real and imaginary parts. "
                    "Put all the real parts first, then all the imaginary parts."
                )
        return iter(())

    def _parse(self, block: list[Line]) -> Array:
        try:
            if not self._decimal_comma:
                return np.array([cells for _, cells in block], dtype=float)
        except ValueError:
            pass
        widths = [len(cells) for _, cells in block]
        usual = max(set(widths), key=widths.count)
        for (number, _), width in zip(block, widths, strict=True):
            if width != usual:
                raise InputError(f"{self.path}, line {number}: {width} values, where other lines have {usual}.")
        self._decimal_comma = self._decimal_comma or self._has_decimal_mark(",", block)
        return np.array([[self._value(number, cell) for cell in cells] for number, cells in block])

    def _has_decimal_mark(self, mark: str, block: list[Line]) -> bool:
        """Whether the block uses this decimal mark. It is refused if each use could be a thousands separator."""
        marked = [(number, cell.strip()) for number, cells in block for cell in cells if mark in cell]
        if marked and all(_THOUSANDS.fullmatch(cell) for _, cell in marked):
            number, cell = marked[0]
            raise InputError(
                f"{self.path}, line {number}: the {mark!r} in {cell} may be a decimal mark or a thousands "
                "separator. Save the file with commas between values, decimal points and no separators."
            )
        return bool(marked)

    def _value(self, line: int, cell: str) -> float | complex:
        text = cell.strip().replace("−", "-")
        if self._decimal_comma and "." in text:
            raise InputError(f"{self.path}, line {line}: {cell} has a point, but other numbers have a comma.")
        text = text.replace(",", ".")
        try:
            if text.rstrip(")").endswith(("i", "j")):
                return complex(text.replace(" ", "").replace("i", "j"))
            return float(text)
        except ValueError:
            what = f"{cell[:40]!r} is not a number" if text else "a cell is empty"
            raise InputError(f"{self.path}, line {line}: {what}.") from None
