"""The arrays that Python hands to a kernel."""

import numba
import numpy as np

from npopt.core.arrays import Array

LINE_VALUES = 16
"""The float32 values in a cache line, which is a whole number of vectors."""
FLOATS_TYPE = numba.float32[::1]


def given_type(dimensions: int) -> numba.types.Array:
    return numba.types.Array(numba.float32, dimensions, "C", readonly=True)


def aligned_zeros(count: int) -> Array:
    """A vector that straddles two cache lines takes twice as long to load."""
    spare = np.zeros(count + LINE_VALUES, np.float32)
    return spare[-spare.ctypes.data // spare.itemsize % LINE_VALUES :][:count]
