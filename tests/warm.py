"""Run npopt's commands, or a script, in processes that have imported their libraries: most of a tiny study's time.

Each command still has its own process, workers and follower, but all are forks of one server. A test of imports, of
the environment that children start with, or of what a kill leaves alive must use `driving`. So must at least one
test of each command.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from functools import cache, partial
from multiprocessing import forkserver, popen_forkserver
from pathlib import Path

import driving


@cache
def _server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["warm_server"])
    forkserver.ensure_running()
    return context


def fork_from_server(process):
    """Stands in for the way that loky starts a child, so that npopt's Python functions get warm workers too."""
    _server()
    process.env = os.environ | process.env
    return popen_forkserver.Popen(process)


def _command(folder, arguments, environment, output):
    from npopt.cli import main

    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor in (1, 2):
        os.dup2(os.open(Path(output, str(descriptor)), os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    if arguments[0].endswith(".py"):
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        sys.argv = ["npopt", *arguments]
        main()


class Started:
    """As much of a Popen as `driving.npopt` needs."""

    def __init__(self, folder, *arguments, **variables):
        self._output = tempfile.TemporaryDirectory()
        job = folder, list(map(str, arguments)), os.environ | variables, self._output.name
        self._process = _server().Process(target=_command, args=job)
        self._process.start()

    def communicate(self, timeout=600):
        self._process.join(timeout)
        self.returncode = self._process.exitcode
        if self.returncode is None:
            self._process.kill()
            raise TimeoutError
        with self._output as output:
            return tuple(Path(output, name).read_text() for name in "12")


npopt, npopt_json, trials = (partial(f, launch=Started) for f in (driving.npopt, driving.npopt_json, driving.trials))
