"""Run npopt as a user does, and look at what it left behind."""

import json
import os
import socket
import subprocess
import sys
import time
from urllib.parse import quote

import psutil
import pytest

TINY = """
[scenario]
n = 4
[operating_point]
pfa = 1e-3
[search]
trials = 20
replicates = 2
space_filling = 7
round_size = 8
[network]
hidden = [16]
[training]
steps = 300
batch_size = 64
learning_rate = 0.03
[measurement]
samples = 10_000
precision = 0.02
[confirmation]
finalists = 2
selection_seeds = 1
seeds = 6
"""

# Three rounds a cell, and a second cell with no closed form.
SWEPT = """
[scenario]
kind = "known-signal"
n = 2
impulse_ratio_db = 3
[operating_point]
pfa = 1e-2
[space]
tsnr_db = [0, 9]
[search]
trials = 6
replicates = 1
space_filling = 2
round_size = 2
[network]
hidden = [4]
[training]
steps = 60
batch_size = 64
[measurement]
samples = 4000
precision = 0.05
[confirmation]
finalists = 1
selection_seeds = 1
seeds = 6
[sweep]
"scenario.noise" = ["gaussian", "mixture"]
"""


def start(folder, *arguments, **variables):
    """Every process that this one starts inherits a mark, by which `survivors` finds it."""
    return subprocess.Popen(
        [sys.executable, "-m", "npopt", *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"NPOPT_TEST_FOLDER": str(folder)} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def npopt(folder, *arguments, status=0, launch=start, **variables):
    process = launch(folder, *arguments, **variables)
    out, err = process.communicate(timeout=600)
    assert status in (process.returncode, None), out + err
    assert "Traceback" not in err, err
    return subprocess.CompletedProcess(arguments, process.returncode, out, err)


def npopt_json(folder, *arguments, **variables):
    return json.loads(npopt(folder, *arguments, **variables).stdout)


def trials(folder, name="tiny", **variables):
    return npopt_json(folder, "trials", name, "--format", "json", **variables)


def wait_until(condition, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def survivors(folder):
    marked = psutil.process_iter(["environ", "status"])
    alive = (p for p in marked if p.info["status"] != psutil.STATUS_ZOMBIE)
    return [p for p in alive if (p.info["environ"] or {}).get("NPOPT_TEST_FOLDER") == str(folder)]


def mlflow_client(folder=None, uri=None):
    from mlflow import MlflowClient

    return MlflowClient(uri or f"sqlite:///{quote(str(folder / 'mlflow.db'))}")


def mlflow_runs(client, name="tiny", query=""):
    return client.search_runs([client.get_experiment_by_name(name).experiment_id], query)


def mirror(folder, running=False, name="tiny"):
    """One pass of a study into the folder's database, in this process. Returns its runs."""
    from npopt.store.record import Record
    from npopt.tracking.mlflow_mirror import MlflowMirror

    record = Record(folder, name)
    opened = MlflowMirror(record, mlflow_client(folder).tracking_uri)
    for cell in record.cells:
        opened.sync(cell, running)
    opened.sync_study(running)
    return mlflow_runs(opened.client, name)


def assert_mirrored(client, rows, name="tiny"):
    """One complete run for each trial, under one finished parent that holds the report."""
    runs = mlflow_runs(client, name)
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    mirrored = sorted(
        (int(r.data.tags["npopt.trial"]), r.data.metrics["delta_pd"]) for r in runs if "npopt.trial" in r.data.tags
    )
    assert mirrored == [(row["number"], row["delta_pd"]) for row in rows]
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert sum("npopt.stage" in run.data.tags for run in runs) == 3
    assert {"report.html", "detector"} <= {artifact.path for artifact in client.list_artifacts(parent.info.run_id)}
    return parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def need(present, what):
    """Skip where a service is not installed, except in CI, which installs them all."""
    if not present:
        (pytest.fail if os.environ.get("NPOPT_TEST_SERVICES") else pytest.skip)(f"{what} is not installed")
    return present
