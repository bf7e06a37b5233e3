"""The kernel's cache, on a copy of the package that cannot be written to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import npopt

# It stands for the kernel, which takes seconds to compile: a function that Python calls, and one in another file.
INNER = """
from npopt.simd.compiling import compiled
@compiled
def gain():
    return {}
"""
OUTER = """
import numba
from npopt.simd.compiling import entry
from npopt.training.mlp.kernel.inner import gain
@entry(numba.intp)
def amplified(x):
    print(gain() * x)
"""
CALLER = """
from numba.core import event
from npopt.training.mlp.kernel.outer import amplified
with event.install_recorder("numba:run_pass") as passes:
    amplified(7)
print("compiled" if passes.buffer else "loaded")
"""


@pytest.fixture
def kernel(tmp_path):
    shutil.copytree(Path(npopt.__file__).parent, tmp_path / "npopt", ignore=shutil.ignore_patterns("__pycache__"))
    folder = tmp_path / "npopt/training/mlp/kernel"
    (folder / "inner.py").write_text(INNER.format(2))
    (folder / "outer.py").write_text(OUTER)
    # A file where the folder would go stops root too, as permissions would not.
    (folder / "__pycache__").touch()
    return folder


def answers(folder, processes=1):
    variables = os.environ | {"HOME": str(folder / "home"), "XDG_CACHE_HOME": str(folder / "home/cache")}
    variables.pop("NUMBA_CACHE_DIR", None)
    options = {"cwd": folder, "env": variables, "stdout": subprocess.PIPE, "text": True}
    started = [subprocess.Popen([sys.executable, "-c", CALLER], **options) for _ in range(processes)]
    return {" ".join(process.communicate()[0].split()) for process in started}


def test_the_cache_is_shared_mended_and_never_stale(kernel, tmp_path):
    assert answers(tmp_path, processes=2) - {"14 loaded"} == {"14 compiled"}
    (code,) = (tmp_path / "home").rglob("*.nbc")
    code.write_bytes(code.read_bytes()[:100])
    assert answers(tmp_path) == {"14 compiled"}
    assert answers(tmp_path) == {"14 loaded"}
    (kernel / "inner.py").write_text(INNER.format(3))
    assert answers(tmp_path) == {"21 compiled"}


def test_the_kernel_runs_with_nowhere_to_keep_it(kernel, tmp_path):
    (tmp_path / "home").touch()
    assert answers(tmp_path) == {"14 compiled"}
