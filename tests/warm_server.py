"""What the server of `warm` imports. In it and its forks, npopt's children are forked too."""

import importlib
import os
from multiprocessing import popen_fork

from loky.backend.process import LokyProcess

from npopt.core.environment import temporarily
from npopt.execution.in_worker import preload
from npopt.execution.processes import lasting_objects
from npopt.report import drawing
from npopt.tracking.destination import MLFLOW_ENVIRONMENT

MODULES = [
    "mlflow.onnx",
    "mlflow.store.tracking.sqlalchemy_store",
    "matplotlib.backends.backend_agg",
    "matplotlib.backends.backend_pdf",
    "npopt.api.stored",
    "npopt.api.strategies",
    "npopt.export.making",
    "npopt.report",
    "npopt.study.driver",
    "npopt.tracking.mirroring",
    "npopt.training.autograd.rehearsal",
    "onnxscript.optimizer",
    "sklearn.ensemble",
    "warm",
]

preload(True, True)
with temporarily(MLFLOW_ENVIRONMENT), lasting_objects():
    for name in MODULES:
        importlib.import_module(name)


def _run_in_its_environment(process, run=LokyProcess.run):
    os.environ.update(process.env)
    run(process)


LokyProcess._Popen, LokyProcess.run = staticmethod(popen_fork.Popen), _run_in_its_environment


def _saved_if_wanted(figure, form, saved=drawing._saved, **options):
    """Rendering the figures takes longer than a tiny study. They are always plotted, and rendered if a test asks."""
    return saved(figure, form, **options) if os.environ.get("NPOPT_TEST_FIGURES") else b"<svg></svg>"


drawing._saved = _saved_if_wanted
