"""Commands on a small input and on one ten times as large, from the command line and from Python."""

import shutil

from harness import new_folder, run_study, settings_words, table, timed

# A second call in one process, so that the imports are paid for, as they are in a notebook.
FROM_PYTHON = """
import time, npopt
def call(turn): {}
if __name__ == "__main__":
    call(1)
    started = time.perf_counter()
    call(2)
    print(time.perf_counter() - started)
"""
RULES = "".join(
    f"def rule{turn}(point, theory):\n    return abs(point.tsnr_db - {7 + turn}) + abs(point.p_h1 - 0.2)\n"
    for turn in range(3)
)


def _both(folder, words, call):
    by_hand = timed(folder, "-m", "npopt", *words, period_s=None).seconds
    return by_hand, float(timed(folder, "-c", FROM_PYTHON.format(call), period_s=None).out.split()[-1])


def _optimiser(optimiser, rows):
    changes = {"space.tsnr_db": 8, "space.p_h1": 0.3, "network.hidden": [8], "confirmation.seeds": 6}
    changes |= {"training.optimiser": optimiser, "training.samples": rows, "training.steps": 50}
    call = f"npopt.train_point('quick', {changes} | {{'name': f'turn{{turn}}'}})"
    return _both(new_folder(), ["train", "quick", *settings_words(changes)], call)


def _cases(scale):
    """Each case's name, and its seconds by each interface."""
    folder = new_folder()
    run_study(folder, "quick", {"search.trials": 20 * scale, "confirmation.seeds": 6 * scale, "training.steps": 300})
    (folder / "rules.py").write_text(RULES)
    judging = "npopt.judge('quick', f'rules.py:rule{turn}')"
    yield "`judge`: 20 trials and 6 seeds", _both(folder, ["judge", "quick", "rules.py:rule0"], judging)
    words, count = ["export", "quick", "--out", "d.onnx", "--average"], 2 * scale
    exporting = f"npopt.export_detector('quick', 'd.onnx', average={count})"
    yield "`export --average`: 2 networks", _both(folder, [*words, count], exporting)
    for kind in "gaussian", "known-signal":
        changes = {"scenario.kind": kind, "scenario.n": 8 * scale}
        changes |= {} if kind == "gaussian" else {"scenario.noise": "laplace", "space.tsnr_db": [-10, 10]}
        advising = _both(folder, ["advise", "quick", *settings_words(changes)], f"npopt.advise('quick', {changes})")
        yield f"`advise`: 8 samples of {changes.get('scenario.noise', kind).title()} noise", advising
    names, studies = [f"copy{at}" for at in range(20 * scale)], folder / "mlruns/studies"
    for name in names:
        shutil.copytree(studies / "quick", studies / name, ignore=shutil.ignore_patterns("report"))
    yield "`list`: 20 studies", _both(folder, ["list"], "npopt.list_studies()")
    yield "`compare`: 2 studies", _both(folder, ["compare", *names[:count]], f"npopt.compare(*{names[:count]})")
    for optimiser in "levenberg-marquardt", "lbfgs":
        yield f"`train` by `{optimiser}`: 2,000 rows", _optimiser(optimiser, 2000 * scale)


def sizes():
    rows = (
        [name, *(f"{each:.1f}" for pair in zip(small, large, strict=True) for each in pair)]
        for (name, small), (_, large) in zip(_cases(1), _cases(10), strict=True)
    )
    table(["Small input", "Command, s", "Ten times the input", "Python, s", "Ten times the input"], rows)
