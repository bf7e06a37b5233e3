"""The vector registers of the processor that numba compiles for. NUMBA_CPU_FEATURES can hold it to fewer."""

import platform

from numba.core import codegen, config

FEATURES: str = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES  # type: ignore[attr-defined]


def _lanes_and_registers() -> tuple[int, int]:
    present = FEATURES.split(",")
    if "+avx512f" in present:
        return 16, 32
    if "+avx" in present:
        return 8, 16
    return 4, 32 if platform.machine().lower() in ("aarch64", "arm64") else 16


LANES, REGISTERS = _lanes_and_registers()
"""The float32 values in a vector register, and how many such registers there are."""
