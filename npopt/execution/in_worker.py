"""What runs inside a worker, local or on Ray."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any

import psutil
import torch

from npopt.core.errors import InputError
from npopt.execution.processes import call, lasting_objects, silence
from npopt.execution.workers import Hardware

LIBRARIES = ("npopt", "torch", "pytorch-lightning", "numba", "numpy", "scipy")


def preload(trains: bool, needs_kernel: bool) -> None:
    """Do once what every worker would. It must start no GPU, which a fork could not then use."""
    with lasting_objects():
        if trains:
            import npopt.training.mlp.learner
            import npopt.trials.curves
            import npopt.trials.outcomes  # noqa: F401
        if needs_kernel:
            from npopt.training.mlp.kernel import forward, steps

            forward.score_rows.load()
            steps.take_steps.load()


@cache
def _prepare() -> None:
    silence()
    torch.set_num_threads(1)
    # Saturated units make denormal gradients, which are many times slower to multiply.
    torch.set_flush_denormal(True)


def run(function: str, job: Any, device: str) -> Any:
    _prepare()
    return call(function, job, device)


def describe(_: None, device: str) -> Hardware:
    """Resolve "auto", and report what the device offers."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        memory_bytes = psutil.virtual_memory().available
        processor = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()} {_processor_name()}".strip()
    elif (torch.device(device).index or 0) < torch.cuda.device_count():
        memory_bytes, processor = torch.cuda.mem_get_info(device)[0], torch.cuda.get_device_name(device)
    else:
        raise InputError(f"--device {device}: torch finds no such GPU here; use --device cpu.")
    environment = {
        "device": device.partition(":")[0],
        "processor": processor,
        "python": platform.python_version(),
    }
    return Hardware(device, memory_bytes, environment | {name: version(name) for name in LIBRARIES})


def _processor_name() -> str:
    """The matrix library picks its kernels, and so its rounding, by the make of the processor."""
    return str(torch.cpu.get_capabilities().get("cpu_name", ""))
