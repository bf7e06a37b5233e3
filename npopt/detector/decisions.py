"""Write scores and decisions as they come. The file appears only once it is whole."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
from numpy.lib import format as npy

from npopt.arrays import Array
from npopt.errors import InputError
from npopt.store.files import writing_whole

_ROW = np.dtype([("score", "<f4"), ("detected", "?")])


@contextmanager
def decisions_file(path: Path) -> Iterator[Callable[[Array, Array], None]]:
    as_text = path.suffix.lower() == ".csv"
    if not as_text and path.suffix.lower() != ".npy":
        raise InputError(f"--out {path}: end the name in .csv or .npy.")
    rows = 0
    with writing_whole(path) as file:

        def write_npy_header() -> None:
            """NumPy pads the header so that a longer first axis still fits in it."""
            npy.write_array_header_1_0(file, {"descr": _ROW.descr, "fortran_order": False, "shape": (rows,)})

        def write(scores: Array, detected: Array) -> None:
            nonlocal rows
            if as_text:
                columns = {
                    "row": np.arange(rows, rows + len(scores)),
                    "score": scores,
                    "detected": detected.view(np.int8),
                }
                pyarrow.csv.write_csv(pyarrow.table(columns), file, pyarrow.csv.WriteOptions(include_header=False))
            else:
                file.write(np.rec.fromarrays([scores, detected], _ROW).tobytes())
            rows += len(scores)

        if as_text:
            file.write(b"row,score,detected\n")
        else:
            write_npy_header()
        yield write
        if not as_text:
            file.seek(0)
            write_npy_header()
