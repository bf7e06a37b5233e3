"""The types of the arrays that Python hands to a kernel."""

import numba

FLOATS_TYPE = numba.float32[::1]


def given_type(dimensions: int) -> numba.types.Array:
    return numba.types.Array(numba.float32, dimensions, "C", readonly=True)
