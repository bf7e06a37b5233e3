"""Whole commands, as a user types them, in this version and in an older one."""

import compileall
import shutil
import statistics
from pathlib import Path

import detecting
from harness import (
    HERE,
    OPTIONS,
    PAPER,
    QUICK,
    THREE_TINY_TRIALS,
    TINY,
    compile_kernel,
    held_to_avx2,
    new_folder,
    run_study,
    sized,
    spread,
    table,
    timed,
    whole_run_s,
    whole_runs,
)
from rates import in_tuned_trials

# Memory is read too seldom to find the peak of a shorter command.
SHORTEST_WATCHED_S = 3
ON_A_FINISHED_STUDY = ["--help", "theory", "trials paper", "report paper", "export paper --out d.onnx", "curves paper"]
ON_A_FINISHED_STUDY += ["curves paper --snr-db 0:12:2"]
ONE_POINT = {"space.tsnr_db": 14, "space.p_h1": 0.07}


def _row(name, runs):
    peak_mb = f"{max(run.peak_mb for run in runs):.0f}" if runs[0].seconds > SHORTEST_WATCHED_S else ""
    return name, spread([run.seconds for run in runs]), peak_mb


def _command_rows():
    (folder,), paper = whole_runs(PAPER, ())
    yield _row("`npopt run paper`", paper)
    yield _row("`npopt run paper`, finished", [run_study(folder, "paper", sized({}, TINY))])
    yield _row("`npopt run quick`", whole_runs(QUICK, ())[1])
    yield _row("`npopt train paper`, at one point", [run_study(new_folder(), "paper", ONE_POINT, "train")])
    yield _row("`npopt run examples/cnn.toml`", [run_study(new_folder(), HERE.parent / "examples/cnn.toml")])
    for line in ON_A_FINISHED_STUDY:
        yield _row(f"`npopt {line}`", [timed(folder, "-m", "npopt", *line.split())])


def commands():
    table(["Command", "Seconds", "Peak MB"], _command_rows())
    (paper,), usual_s = whole_runs(PAPER, ())[1], whole_run_s(THREE_TINY_TRIALS)
    first = run_study(new_folder(), "paper", TINY, variables={"NUMBA_CACHE_DIR": str(new_folder())})
    table(
        ["Figure", "Measured", "Target, at most"],
        [
            ["`npopt run paper`, in trials of the tuned script", f"{in_tuned_trials(paper.seconds):.0f}", 40],
            ["Its peak memory, MB", f"{paper.peak_mb:.0f}", 2000],
            ["What compiling adds to a first run, s", f"{first.seconds - usual_s:.1f}", 10],
        ],
    )


def _older_version():
    """The variables that select a copy of it, laid out and compiled as an installed package is."""
    folder = new_folder()
    shutil.copytree(OPTIONS.against / "npopt", folder / "npopt")
    shutil.copytree(OPTIONS.against / "studies", folder / "npopt/studies")
    compileall.compile_dir(folder, quiet=1)
    variables = (("PYTHONPATH", str(folder)),)
    found = timed(new_folder(), "-c", "import npopt; print(npopt.__file__)", variables=variables).out
    assert Path(found.strip()).is_relative_to(folder), found
    return variables


def _comparisons(older):
    cases = {"Three tiny trials": THREE_TINY_TRIALS, "`npopt run quick`": QUICK, "`npopt run paper`": PAPER}
    for name, case in cases.items():
        yield name, whole_run_s(case), whole_run_s(case, older)
    if held := sized(held_to_avx2(), None):
        compile_kernel(held)
        yield "`npopt run quick`, held to AVX2", whole_run_s(QUICK, held), whole_run_s(QUICK, held + older)
    for out in ("o.npy", "o.csv"):
        runs = (detecting.known_power_runs("big.npy", out, each) for each in ((), older))
        seconds = (statistics.median(run.seconds for run in each) for each in runs)
        yield f"`npopt detect`, .npy to {Path(out).suffix}", *seconds


def against():
    """Each version detects with the model that its own `paper` made."""
    table(
        ["Case", "This version, s", "The older, s", "Ratio"],
        ([name, f"{new:.1f}", f"{old:.1f}", f"{new / old:.2f}"] for name, new, old in _comparisons(_older_version())),
    )
