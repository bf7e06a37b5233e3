"""Every figure of docs/performance.md, from one run on an otherwise idle machine.

python benchmarks/speed.py [SECTION ...]
"""

import io
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import loky
import numpy as np
import psutil
import torch

import npopt
from npopt.core.intervals import median
from npopt.settings.reading import load_study, parse_override
from npopt.settings.space import Point
from npopt.store.record import Record
from npopt.study.preparation import exact_problem

HERE = Path(__file__).resolve().parent
CORES = loky.cpu_count()
ONE_REPLICATE = "search.replicates=1"
BRIEF_CONFIRMATION = ["confirmation.seeds=6", "confirmation.finalists=1", "confirmation.selection_seeds=1"]
SHAPES = ["scenario.n=4", "scenario.n=64", "network.hidden=[16]", "network.hidden=[256]", "network.hidden=[64,64]"]
SHAPES += [f"network.activation={name}" for name in ("tanh", "relu", "softplus", "gelu", "square")]
SCRATCH = tempfile.TemporaryDirectory()


def new_folder():
    return Path(tempfile.mkdtemp(dir=SCRATCH.name))


def timed(folder, *arguments, period_s=2):
    """Seconds, peak megabytes over the whole process tree (shared pages counted once), and the output."""
    started, peak = time.perf_counter(), [0]
    process = psutil.Popen([sys.executable, *map(str, arguments)], cwd=folder, stdout=-1, stderr=-1, text=True)

    def watch():
        while process.poll() is None:
            try:
                peak.append(sum(p.memory_full_info().pss for p in (process, *process.children(recursive=True))))
            except psutil.Error:
                continue
            time.sleep(period_s)

    threading.Thread(target=watch, daemon=True).start()
    out, err = process.communicate()
    assert process.returncode == 0, err
    return time.perf_counter() - started, max(peak) / 1e6, out


def run_paper(folder, *overrides):
    return timed(folder, "-m", "npopt", "run", "paper", *(word for item in overrides for word in ("--set", item)))


def baseline_rate(kind, trials, *overrides):
    """Trials a second once started: each process's rate from the end of its first trial, summed."""
    out = timed(new_folder(), HERE / "baseline.py", kind, trials, *overrides)[2]
    ends = {}
    for trial in map(json.loads, out.splitlines()):
        ends.setdefault(trial["pid"], []).append(trial["ended_s"])
    return sum((len(times) - 1) / (times[-1] - times[0]) for times in ends.values())


def spread(values, spec=".1f"):
    return f"{statistics.median(values):{spec}} ({min(values):{spec}} to {max(values):{spec}})"


def table(header, rows):
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def throughput():
    ours, tuned, ordinary = [], [], []
    for seed in range(3):
        small, large = (
            run_paper(new_folder(), ONE_REPLICATE, f"seed={seed}", f"search.trials={n}")[0] for n in (128, 512)
        )
        ours.append(384 / (large - small))
        tuned.append(baseline_rate("tuned", 16 * CORES))
        ordinary.append(baseline_rate("ordinary", 4))
    rows = [("npopt", ours), ("Tuned script", tuned), ("Ordinary script", ordinary)]
    table(
        ["", "Marginal trials a second", "npopt's speed-up"],
        ([name, spread(rates, ".2f"), spread(np.divide(ours, rates))] for name, rates in rows),
    )


def quality():
    """The same point, trained by each on 16 seeds."""
    import baseline

    from npopt.execution.processes import silence
    from npopt.measurement.bench import Bench
    from npopt.trials.outcomes import run_stack
    from npopt.trials.problem import StackJob

    silence()
    torch.set_num_threads(1)
    problem, rows = exact_problem(load_study("paper").cells[0].settings), []
    for point in (Point(tsnr_db=15.25, p_h1=0.5, t_h0=0, t_h1=1), Point(tsnr_db=15, p_h1=0.08, t_h0=0, t_h1=1)):
        ours, theirs = [], []
        for seed in range(16):
            ours.append(run_stack(StackJob(problem, (point,), (seed,)), "cpu")[0][0].delta_pd.value)
            bench = Bench(npopt.make_scenario(), 1e-6, problem.snr_db, 100_000, 0.01, seed)
            theirs.append(0.8 - bench.measure(baseline.fit(problem.settings, point, seed, tuned=True)).pd.value)
        rows.append([f"{point.tsnr_db} dB, P(H1) = {point.p_h1}", f"{median(ours):.3f}", f"{median(theirs):.3f}"])
    table(["Point", "ΔP_D, npopt", "ΔP_D, tuned script"], rows)


def best_matrix_rate():
    """Multiply-adds a second on one core, in the large products that the matrix library is best at."""
    torch.set_num_threads(1)
    a, out, times = torch.randn(1024, 1024), torch.empty(1024, 1024), []
    for _ in range(10):
        started = time.perf_counter()
        torch.mm(a, a, out=out)
        times.append(time.perf_counter() - started)
    return 1024**3 / min(times)


def round_rates(folder):
    """Trials a second in each round but the first, with logging running beside it."""
    rounds = list(Record(folder, "paper").cells[0].rounds())
    return [1000 * len(b.trials) / (b.finished_ms - a.finished_ms) for a, b in itertools.pairwise(rounds)]


def shapes():
    peak = best_matrix_rate() * CORES

    def row(shape):
        folder, settings = new_folder(), load_study("paper", dict([parse_override(shape)])).cells[0].settings
        run_paper(folder, ONE_REPLICATE, *BRIEF_CONFIRMATION, shape)
        rates, tuned = round_rates(folder), baseline_rate("tuned", 6 * CORES, shape)
        ours, sizes = statistics.harmonic_mean(rates), [a * b for a, b in settings.network.shapes(settings.scenario.n)]
        products = (3 * sum(sizes) - sizes[0]) * settings.training.steps * settings.training.batch_size
        ratio = f"{ours / tuned:.1f} ({min(rates) / tuned:.1f} to {max(rates) / tuned:.1f})"
        return f"`{shape}`", f"{ours:.1f}", f"{tuned:.2f}", ratio, f"{ours * products / peak:.0%}"

    table(["Shape", "npopt, trials/s", "Tuned, trials/s", "Speed-up", "Share of matrix peak"], map(row, SHAPES))


def commands():
    folders = [new_folder() for _ in range(3)]
    runs = {"run paper": [run_paper(folder, f"seed={seed}") for seed, folder in enumerate(folders)]}
    runs["run paper, finished"] = [run_paper(folders[0]) for _ in range(3)]
    runs["run quick"] = [timed(new_folder(), "-m", "npopt", "run", "quick") for _ in range(3)]
    for line in ("--help", "theory", "trials paper", "report paper", "export paper --out d.onnx"):
        runs[line] = [timed(folders[0], "-m", "npopt", *line.split()) for _ in range(3)]
    table(
        ["Command", "Seconds", "Peak MB"],
        (
            [
                f"`npopt {line}`",
                spread([r[0] for r in found]),
                f"{max(r[1] for r in found):.0f}" if found[0][0] > 6 else "",
            ]
            for line, found in runs.items()
        ),
    )


def write_recordings(folder):
    """White noise of 16 values a row, as each kind of file. Returns their names, rows and noise powers."""
    rng, piece = np.random.default_rng(0), 2**20
    with (folder / "big.npy").open("wb") as npy, (folder / "big.cs16").open("wb") as raw:
        np.lib.format.write_array_header_1_0(npy, {"descr": "<f4", "fortran_order": False, "shape": (32 * piece, 16)})
        for _ in range(32):
            values = rng.standard_normal((piece, 16), dtype=np.float32)
            npy.write(values.tobytes())
            raw.write(2 * np.rint(100 * values + 30).astype("<i2").tobytes())
    text = io.BytesIO()
    np.savetxt(text, rng.standard_normal((piece // 4, 16)), "%.6g", ",")
    (folder / "big.csv").write_bytes(32 * text.getvalue())
    return {"big.npy": (32 * piece, 1), "big.cs16": (64 * piece, 20_000), "big.csv": (8 * piece, 1)}


def detection():
    folder = new_folder()
    run_paper(folder, ONE_REPLICATE, *BRIEF_CONFIRMATION, "search.trials=32")
    timed(folder, "-m", "npopt", "export", "paper", "--out", "d.onnx")
    files = write_recordings(folder)

    def row(name, out):
        count, power = files[name]
        command = ["-m", "npopt", "detect", "d.onnx", name, "--noise-power", power, "--out", out]
        found = [timed(folder, *command, period_s=0.1) for _ in range(3)]
        size = f"{(folder / name).stat().st_size / 1e6:.0f} MB {Path(name).suffix} to {Path(out).suffix}"
        return size, spread([count / r[0] / 1e6 for r in found], ".2f"), f"{max(r[1] for r in found):.0f}"

    cases = [*itertools.product(("big.npy", "big.cs16"), ("o.csv", "o.npy")), ("big.csv", "o.csv")]
    table(["`npopt detect`", "Million rows a second", "Peak MB"], (row(*case) for case in cases))
    shutil.rmtree(folder)


def estimator():
    """Plain Monte Carlo is timed on 4 million rows, and scaled to the rows that the same interval needs."""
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
        seconds, peak_mb, _ = run_paper(folder, ONE_REPLICATE, f"search.trials={trials}")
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
    run_paper(folder, ONE_REPLICATE, *BRIEF_CONFIRMATION, "search.trials=32")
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


if __name__ == "__main__":
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    every = throughput, shapes, commands, detection, growth, quality, estimator, driver
    sections = {each.__name__: each for each in every}
    print(f"{CORES} cores, torch {torch.__version__}")
    for name in sys.argv[1:] or sections:
        sections[name]()
