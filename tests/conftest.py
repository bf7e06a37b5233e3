import os

# Tests run side by side, each on one core.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "ORT_DISABLE_TELEMETRY": "1"}
# Hundreds of processes import npopt, and each would compile it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
for variable in ("MLFLOW_TRACKING_URI", "NPOPT_OPTUNA_STORAGE", "RAY_ADDRESS"):
    os.environ.pop(variable, None)

import shutil  # noqa: E402
from functools import partial  # noqa: E402

import hypothesis  # noqa: E402
import pytest  # noqa: E402
import warm  # noqa: E402
from driving import SWEPT, TINY, need, npopt_json  # noqa: E402
from filelock import FileLock  # noqa: E402
from loky.backend.process import LokyProcess  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The folders of whole studies and services go first, so that no worker is left with a long test at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("execution", "store", "study", "tracking"))


@pytest.fixture(autouse=True)
def warm_children(request, monkeypatch):
    """The tests of `execution` are about how children start, so theirs start as a user's do."""
    if request.path.parent.name != "execution":
        monkeypatch.setattr(LokyProcess, "_Popen", staticmethod(warm.fork_from_server))


def run_once(tmp_path_factory, worker_id, name, text, run=npopt_json):
    """A folder in which this study has run undisturbed, shared by all the workers. Tests must not change it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / f"finished-{name}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            folder.mkdir()
            (folder / f"{name}.toml").write_text(text)
            run(folder, "run", f"{name}.toml", "--json")
    return folder


@pytest.fixture(scope="session")
def finished(tmp_path_factory, worker_id):
    return run_once(tmp_path_factory, worker_id, "tiny", TINY)


@pytest.fixture(scope="session")
def finished_sweep(tmp_path_factory, worker_id):
    return run_once(tmp_path_factory, worker_id, "swept", SWEPT, partial(warm.npopt_json, NPOPT_TEST_FIGURES="1"))


@pytest.fixture
def copied(finished, tmp_path):
    """A copy of that folder, for a test to change."""
    return shutil.copytree(finished, tmp_path / "copy é a%20b?")


@pytest.fixture
def empty(tmp_path):
    """A folder that holds only the tiny study's file."""
    (tmp_path / "tiny.toml").write_text(TINY)
    return tmp_path


@pytest.fixture(scope="session")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    path = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture
def page(chromium):
    """A laptop's window, in a browser that has never seen any page."""
    with chromium.new_context(viewport={"width": 1366, "height": 768}) as context:
        context.set_default_timeout(60_000)
        yield context.new_page()
