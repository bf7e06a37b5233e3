"""Child processes that keep their libraries' settings and chatter to themselves, and die with the driver."""

import logging
import os
import pkgutil
import signal
import threading
import time
import warnings
from collections.abc import Mapping
from typing import Any

import psutil
from loky import ProcessPoolExecutor

from npopt.core.environment import NO_TELEMETRY

# One thread each: the processes already fill the cores.
SINGLE_THREADED = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# By default glibc hands freed arrays back to the system, and every new one pays for its pages again.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "33554432", "MALLOC_TRIM_THRESHOLD_": "134217728"}


def start_processes(count: int, environment: Mapping[str, str]) -> ProcessPoolExecutor:
    # loky would otherwise restart a worker whose memory grows by 300 MB, which importing torch does.
    variables = SINGLE_THREADED | KEEP_FREED_MEMORY | NO_TELEMETRY | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
    # This one reaches the helpers that libraries start, which would complain when a worker is killed.
    variables |= {"PYTHONWARNINGS": "ignore", **environment}
    return ProcessPoolExecutor(count, initializer=_settle_in, initargs=(os.getpid(),), env=variables)


def call(function: str, *arguments: Any) -> Any:
    """Call "module:name". Naming it spares the driver the import."""
    return pkgutil.resolve_name(function)(*arguments)


def silence() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)


def _settle_in(driver_pid: int) -> None:
    # Ctrl-C reaches the whole process group, and it is the driver's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Standard output belongs to --json, whatever a user's scenario prints.
    os.dup2(2, 1)
    silence()
    threading.Thread(target=_exit_with, args=(driver_pid,), daemon=True).start()


def _exit_with(driver_pid: int) -> None:
    try:
        driver = psutil.Process(driver_pid)
        while driver.is_running() and driver.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    finally:
        os._exit(1)
