"""What runs inside a worker, local or on Ray."""

import platform
import threading
from functools import cache
from importlib.metadata import version
from typing import Any

import psutil
import torch
from tqdm import tqdm

from npopt.execution.processes import call, lasting_objects, silence
from npopt.execution.workers import Hardware
from npopt.scenarios import build_scenario
from npopt.settings.scenario import ScenarioSettings

LIBRARIES = ("npopt", "torch", "pytorch-lightning", "numba", "numpy", "scipy")


def preload(trains: bool, needs_kernel: bool, recorded: ScenarioSettings | None = None) -> None:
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
        if recorded:
            # The forks then share one copy of its samples.
            build_scenario(recorded)


@cache
def _prepare() -> None:
    silence()
    torch.set_num_threads(1)
    # Its own lock is a named semaphore, which a killed worker would leave behind, with a warning.
    tqdm.set_lock(threading.RLock())
    # Saturated units make denormal gradients, which are many times slower to multiply.
    torch.set_flush_denormal(True)


def run(function: str, job: Any, device: str) -> Any:
    _prepare()
    if device.startswith("cuda:"):
        # Or whatever names no GPU, in torch or in a user's module, would open the first.
        torch.cuda.set_device(device)
    return call(function, job, device)


def count_gpus(_: None, _device: str) -> int:
    return torch.cuda.device_count()


def _fault(device: str) -> str | None:
    """torch counts GPUs that it has no kernels for, so a product and a kernel of its own are tried."""
    try:
        ones = torch.ones(2, 2, device=device)
        return None if (ones @ ones).sum().item() == 8 else "the GPU multiplies wrongly"
    except (RuntimeError, AssertionError) as failure:  # a torch built without CUDA raises the second
        reason = str(failure).strip().partition("\n")[0]
        return f"torch cannot run on the GPU ({reason})"


def describe(device: str, _own: str) -> Hardware | str:
    """What the device offers, or why it cannot be used."""
    if device == "cpu":
        memory_bytes = psutil.virtual_memory().available
        processor = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()} {_processor_name()}".strip()
    elif fault := _fault(device):
        return fault
    else:
        # All of it, since stacks sized to what happens to be free could not be made again.
        memory_bytes, processor = torch.cuda.mem_get_info(device)[1], torch.cuda.get_device_name(device)
    environment = {
        "device": device.partition(":")[0],
        "processor": processor,
        "python": platform.python_version(),
    }
    return Hardware(device, memory_bytes, environment | {name: version(name) for name in LIBRARIES})


def _processor_name() -> str:
    """The matrix library picks its kernels, and so its rounding, by the make of the processor."""
    return str(torch.cpu.get_capabilities().get("cpu_name", ""))
