"""Stream a recording as blocks of rows in a detector's layout, in bounded memory."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from npopt.arrays import Array
from npopt.detector.model import Facts
from npopt.detector.spreadsheet import Spreadsheet
from npopt.errors import InputError
from npopt.progress import Progress

BLOCK_VALUES = 1 << 20
SMALLEST_REAL_VALUE = 1e-30
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
RAW_SUFFIXES = (".cf32", ".fc32", ".c64", ".cfile", ".iq", ".bin", ".dat", ".raw")


class Recording:
    """`is_complex` is known once the first block has been read."""

    def __init__(self, path: Path, facts: Facts, progress: Progress) -> None:
        if not path.is_file():
            raise InputError(f"There is no recording {path}.")
        if path.suffix.lower() not in (".npy", *TEXT_SUFFIXES, *RAW_SUFFIXES):
            raise InputError(
                f"{path}: name it .npy for NumPy, {' '.join(TEXT_SUFFIXES)} for text, or "
                f"{' '.join(RAW_SUFFIXES)} for raw complex64 I/Q."
            )
        self.path, self.facts, self.progress = path, facts, progress
        self.is_complex = facts.is_complex

    @property
    def features_per_sample(self) -> int:
        return 2 if self.is_complex else 1

    def blocks(self, doing: str) -> Iterator[Array]:
        self.progress.plan(self.path.stat().st_size)
        self.progress.stage(doing)
        rows = 0
        for block in self._text() if self.path.suffix.lower() in TEXT_SUFFIXES else self._binary():
            rows += len(block)
            yield block
        if not rows:
            raise InputError(f"{self.path} holds no rows of numbers.")

    def _width(self, is_complex: bool) -> int:
        """The values in one row. White Gaussian noise is the same whether its features are I, Q or real."""
        facts = self.facts
        self.is_complex = is_complex or facts.is_complex
        if not is_complex:
            return facts.features
        if facts.is_complex or (facts.scenario["kind"] == "gaussian" and facts.features % 2 == 0):
            return facts.features // 2
        raise InputError(f"{self.path} holds complex samples, but the detector takes {facts.features} real ones.")

    def _wrong_width(self, where: str, found: int, is_complex: bool) -> InputError:
        wanted, kind = self._width(is_complex), "complex" if is_complex else "real"
        hint = " If the first column is an index or a time, remove it." if found == wanted + 1 else ""
        if found == 2 and not is_complex:
            hint += " Save I and Q as one complex array, in .npy or raw complex64."
        elif self.facts.is_complex and not is_complex:
            hint += f" That is {wanted // 2} real parts, then {wanted // 2} imaginary parts."
        return InputError(f"{self.path}, {where}: {found} {kind} values, but the detector takes {wanted}.{hint}")

    def _features(self, values: Array) -> tuple[Array, int | None]:
        """The block as real features, and the first of its rows that is not finite."""
        if np.iscomplexobj(values):
            values = np.concatenate([values.real, values.imag], axis=1)
        values = np.array(values, dtype=np.result_type(values.dtype.newbyteorder("="), np.float32), order="C")
        finite = np.isfinite(values)
        return values, None if finite.all() else int(np.argmin(finite.all(axis=1)))

    def _text(self) -> Iterator[Array]:
        for values, lines in Spreadsheet(self.path, self.progress.advance).blocks():
            if values.shape[1] != self._width(np.iscomplexobj(values)):
                raise self._wrong_width(f"line {lines[0]}", values.shape[1], np.iscomplexobj(values))
            block, bad = self._features(values)
            if bad is not None:
                raise InputError(f"{self.path}, line {lines[bad]}: a value is NaN or infinite.")
            yield block

    def _header(self) -> tuple[tuple[int, ...], bool, np.dtype[np.generic], int]:
        """The shape, whether columns come first, the type, and where the values start."""
        with self.path.open("rb") as file:
            if not file.peek(6).startswith(npy.MAGIC_PREFIX) and self.path.suffix.lower() != ".npy":
                return (-(-self.path.stat().st_size // 8),), False, np.dtype("<c8"), 0
            try:
                read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
                return *read(file), file.tell()
            except ValueError as refusal:
                raise InputError(f"{self.path} is not a whole .npy file: {refusal}.") from None

    def _binary(self) -> Iterator[Array]:
        shape, by_column, dtype, offset = self._header()
        if dtype.kind not in "fciu" or len(shape) not in (1, 2):
            raise InputError(f"{self.path} holds {dtype} of shape {shape}; it must be numbers, [rows, samples].")
        width = self._width(dtype.kind == "c")
        shape = shape[:1] if shape[1:] == (1,) else shape
        if len(shape) == 2 and shape[1] != width:
            where = "row 0 (it may need transposing)" if shape[0] == width else "row 0"
            raise self._wrong_width(where, shape[1], dtype.kind == "c")
        if len(shape) == 1 and self.facts.is_complex and dtype.kind != "c" and shape != (width,):
            raise InputError(f"{self.path} is a stream of real values, but the detector takes complex samples.")
        present = min((self.path.stat().st_size - offset) // dtype.itemsize, math.prod(shape))
        rows = present // width
        if rows * width < math.prod(shape):
            raise InputError(
                f"{self.path} is cut short at row {rows} (counting from 0), which has {present % width} of its "
                f"{width} values. Keep the {rows} whole rows, or copy the file again."
            )
        step = max(BLOCK_VALUES // self.facts.features, 1)
        for start in range(0, rows, step):
            # Mapped afresh for each block, because pages count as this process's memory until unmapped.
            mapped = np.memmap(self.path, dtype, "r", offset, (rows, width), "F" if by_column else "C")
            block, bad = self._features(mapped[start : start + step])
            del mapped
            # Integers read as float32 come out as NaN, or smaller than any real recording's values.
            raw = "" if offset else " It is read as complex64; convert integer or double samples to that, or to .npy."
            if bad is not None:
                raise InputError(f"{self.path}, row {start + bad} (counting from 0): a value is NaN or infinite.{raw}")
            if raw and not start and np.mean((block != 0) & (np.abs(block) < SMALLEST_REAL_VALUE)) > 0.01:
                raise InputError(f"{self.path} holds values below {SMALLEST_REAL_VALUE:g}.{raw}")
            yield block
            self.progress.advance(len(block) * width * dtype.itemsize)
