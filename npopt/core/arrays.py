"""The array type of the numerical code, and how it is cut into pieces that fit the cache."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

CHUNK_VALUES = 1 << 17


def chunks(rows: int, width: int) -> Iterator[slice]:
    """Cut `rows` rows of `width` values each into consecutive slices."""
    step = max(CHUNK_VALUES // width, 16)
    for start in range(0, rows, step):
        yield slice(start, min(start + step, rows))
