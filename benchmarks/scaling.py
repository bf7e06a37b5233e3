"""How costs grow: with a study's trials, with its workers, and with the rarity of a false alarm."""

import itertools
import json
import subprocess
import sys
import time
import urllib.request

import numpy as np
from harness import BRIEF_CONFIRMATION, ONE_REPLICATE, new_folder, run_study, spread, table, timed

import npopt
from npopt.settings.reading import load_study
from npopt.settings.space import Point
from npopt.store.record import Record
from npopt.study.preparation import exact_problem


def round_rates(folder):
    """Trials a second in each round but the first, with logging running beside it."""
    rounds = list(Record(folder, "paper").cells[0].rounds())
    return [1000 * len(b.trials) / (b.finished_ms - a.finished_ms) for a, b in itertools.pairwise(rounds)]


def estimator():
    """Plain Monte Carlo is timed on 4 million rows, and scaled to the rows that the same interval needs."""
    import torch

    from npopt.execution.processes import silence
    from npopt.training.mlp.scorer import NetworkScorer
    from npopt.training.mlp.weights import Weights
    from npopt.trials.outcomes import run_stack
    from npopt.trials.problem import StackJob

    silence()
    torch.set_num_threads(1)
    point, scenario = Point(tsnr_db=15, p_h1=0.08, t_h0=0, t_h1=1), npopt.make_scenario()
    job = StackJob(exact_problem(load_study("paper").cells[0].settings), (point,), (0,), frozenset([point]))
    network = NetworkScorer(Weights.of(run_stack(job, "cpu")[0][0].network.state))

    def row(name, score):
        def pd_at(pfa):
            return npopt.evaluate(score, scenario, pfa=pfa, snr_db=6.26, samples=4_000_000).pd

        slope, ratios, seconds = (pd_at(2e-6) - pd_at(0.5e-6)) / np.log(4), [], []
        for seed in range(7):
            started = time.perf_counter()
            m = npopt.evaluate(score, scenario, pfa=1e-6, snr_db=6.26, seed=seed)
            seconds.append(time.perf_counter() - started)
            for _ in range(500):
                score(torch.randn(8000, 16))
            plain_s = (time.perf_counter() - started - seconds[-1]) / 4e6
            # Plain sampling's relative error in P_FA is 1/√(rows × P_FA). Its H1 samples are counted as free.
            needed = (1.96 * slope / (np.ptp(m.pd_ci) / 2)) ** 2 / 1e-6
            ratios.append(needed * plain_s / seconds[-1])
        return name, f"±{np.ptp(m.pd_ci) / 2:.4f}", spread(seconds, ".3f"), f"{needed:.1e}", spread(ratios, ".0f")

    scorers = {"Energy": lambda z: z.square().sum(1), "A trained network": lambda z: network(z.numpy())}
    header = ["Scorer", "Interval", "`evaluate`, seconds", "Plain rows needed", "Speed-up"]
    table(header, (row(*item) for item in scorers.items()))


def first_page_s(folder):
    """The request with which the UI fills its runs table."""
    command = [sys.executable, "-m", "npopt", "ui", "--no-browser"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        address = (server.stdout.readline(), server.stdout.readline())[1].partition("/#")[0]
        query = {"experiment_ids": ["1"], "max_results": 100, "order_by": ["metrics.`delta_pd` ASC"]}
        url, headers = f"{address}/ajax-api/2.0/mlflow/runs/search", {"Content-Type": "application/json"}
        started = time.perf_counter()
        urllib.request.urlopen(urllib.request.Request(url, json.dumps(query).encode(), headers)).read()
        server.terminate()
        return time.perf_counter() - started


def growth():
    def row(trials):
        folder = new_folder()
        seconds, peak_mb, _ = run_study(folder, "paper", ONE_REPLICATE | {"search.trials": trials})
        low, middle, high = np.percentile(1000 / np.array(round_rates(folder)), [10, 50, 90])
        others = [timed(folder, "-m", "npopt", command, "paper")[0] for command in ("trials", "report")]
        times = (f"{each:.1f}" for each in (*others, first_page_s(folder)))
        return trials, f"{seconds:.0f}", f"{middle:.0f} ({low:.0f} to {high:.0f})", f"{peak_mb:.0f}", *times

    header = ["Trials", "Whole run, s", "ms a trial", "Peak MB", "`trials`, s", "`report`, s", "UI's first page, s"]
    table(header, map(row, (500, 5000)))


def driver():
    """The driver and the mirror alone, fed by workers that take no time."""
    from npopt.store.record import writing
    from npopt.study.driver import run_round
    from npopt.study.search import Search
    from npopt.tracking import mirroring
    from npopt.trials.results import Round

    folder, asks, logs = new_folder(), [], []
    run_study(folder, "paper", ONE_REPLICATE | BRIEF_CONFIRMATION | {"search.trials": 32})
    outcomes = [trial.networks for trial in Record(folder, "paper").cells[0].trials()]
    with writing(folder, load_study("paper", {"name": "driver", "search.trials": 640}), print) as record:
        search, trials = Search(exact_problem(record.cells[0].settings)), []
        while len(trials) < 640:
            started = time.perf_counter()
            finished = run_round(search, trials, lambda points, seeds: outcomes)
            record.cells[0].add_round(Round(started_ms=1, finished_ms=2, environment={}, trials=finished))
            trials += finished
            asked = time.perf_counter()
            assert not mirroring.sync(folder, "driver", running=True)[0]
            asks.append(1000 * (asked - started) / 32)
            logs.append(1000 * (time.perf_counter() - asked) / 32)
    table(["Part", "ms a trial"], [["Asking and recording", spread(asks[10:])], ["Mirroring", spread(logs[10:])]])
