"""The command line: parse, call, print."""

import atexit
import errno
import gc
import os
import signal
import sys
from types import FrameType

from npopt.cli.commands import app
from npopt.core.errors import InputError, NpoptError


class Stopped(BaseException):
    """A signal asked the command to end. Typer would swallow KeyboardInterrupt."""


def _stop(number: int, _: FrameType | None) -> None:
    # A second signal must not cut short the clean-up that the first began.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    raise Stopped(number)


def main() -> None:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, _stop)
    # A pipe in a legacy encoding cannot carry Δ or η.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    # The driver's arrays are small, and idle BLAS threads would only spin against the workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and figures make lasting objects by the million. Searching them for garbage, as they are made and again
    # at the exit, took a fifth of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    resume = (
        " Finished trials are saved; run the same command to resume." if sys.argv[1:2] in (["run"], ["train"]) else ""
    )
    try:
        app(prog_name="npopt")
    except Stopped as stop:
        _leave(f"Interrupted.{resume}", 128 + stop.args[0])
    except NpoptError as error:
        _leave(f"Error: {error}", 2 if isinstance(error, InputError) else 1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        _leave(f"Error: {'The disk is full; free some space' if full else error}.{resume}", 1)


def _leave(message: str, status: int) -> None:
    print(message, file=sys.stderr)
    sys.exit(status)
