"""A study that goes on: by name, in another space, and at points of the user's own."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import warm
from driving import assert_mirrored, mlflow_client
from hypothesis import given, settings
from hypothesis import strategies as some

import npopt
from npopt.core.intervals import Estimate
from npopt.settings.reading import load_study, overridden, shipped_studies
from npopt.study.driver import run_round
from npopt.study.history import survey
from npopt.study.preparation import exact_problem, load_problem
from npopt.study.requests import study_named
from npopt.study.search import Search
from npopt.trials.outcomes import run_stack
from npopt.trials.problem import StackJob
from npopt.trials.results import Outcome


def made_up(points, seeds, pilot=False):
    loss = Estimate.exact(0.1)
    return [tuple(Outcome(seed=seed, pd=loss, delta_pd=loss) for seed in seeds) for _ in points]


def searched(changes, done=(), earlier=()):
    """The settings, and the trials once the search has no more to ask."""
    own = load_study("paper", {"strategies.also": []} | changes).cells[0].settings
    search, trials = Search(exact_problem(own), earlier=earlier), list(done)
    while len(trials) < own.search.trials and (more := run_round(search, trials, made_up)):
        trials += more
    return own, trials


@settings(max_examples=12)
@given(some.lists(some.tuples(some.integers(-20, 5), some.integers(6, 30)), min_size=2, max_size=3, unique=True))
def test_after_any_changes_of_bounds_the_ranked_trials_fill_the_space_evenly(bounds_db):
    earlier, trials = [], []
    for ends_db in bounds_db:
        changes = {"space.tsnr_db": ends_db, "search.sampler": "grid", "search.trials": len(trials) + 33}
        own, trials = searched(changes, trials, earlier)
        found, earlier = survey(own, earlier, trials), [*earlier, own]
    assert len(found.trials) == 32 and not found.lacking
    # 32 Sobol points put 32·s of themselves, give or take one at each end, in any stretch that is a share s of a range.
    low_db, high_db = bounds_db[-1]
    edges_db = np.unique(np.clip(bounds_db, low_db, high_db))
    counts = np.histogram([trial.point.tsnr_db for trial in found.trials], edges_db)[0]
    assert np.abs(counts - 32 * np.diff(edges_db) / (high_db - low_db)).max() <= 4


def test_a_grid_of_given_values_ends_when_it_is_used_up():
    space = {"space.tsnr_db": [3, 7, 13], "space.p_h1": {"choices": [0.1, 0.5]}, "space.t_h0": 0, "space.t_h1": 1}
    _, trials = searched(space | {"search.sampler": "grid", "search.round_size": 4})
    assert sorted((t.point.tsnr_db, t.point.p_h1) for t in trials) == [(db, p) for db in (3, 7, 13) for p in (0.1, 0.5)]


@pytest.mark.parametrize("name", shipped_studies())
def test_stored_settings_and_a_new_file_both_give_the_study_again(name, tmp_path):
    study = load_study(name)
    assert overridden(study, {}) == study
    assert load_study(npopt.new_study(tmp_path / "new.toml", name, folder=tmp_path), {"name": study.name}) == study


def test_a_file_wins_over_a_stored_study_and_that_over_a_shipped_one(copied, monkeypatch):
    monkeypatch.chdir(copied)
    (copied / "mlruns/studies/tiny").rename(copied / "mlruns/studies/quick")
    assert study_named(copied, "quick", {}).cells[0].settings.scenario.n == 4
    assert study_named(copied, "quick", {"name": "other"}).cells[0].settings.scenario.n == 8
    (copied / "quick").write_text("[scenario]\nn = 5")
    assert study_named(copied, "quick", {}).cells[0].settings.scenario.n == 5


def test_a_study_is_widened_steered_and_narrowed_and_all_of_it_reproduces(copied):
    def run(*changes, **options):
        return warm.npopt(copied, "run", "tiny", *(word for each in changes for word in ("--set", each)), **options)

    first = npopt.load("tiny", folder=copied).trials
    (copied / "tiny.toml").unlink()
    run("space.tsnr_db=[-10, 45]", "search.sampler=random")
    added = npopt.load("tiny", folder=copied).trials[20:]
    assert added and all(trial.origin == "space-filling" and trial.point.tsnr_db > 25 for trial in added)
    assert "Widen space.tsnr_db" in run("search.enqueue=[{tsnr_db=50}]", status=2).stderr
    assert "training.steps: was 300" in run("training.steps=301", status=2).stderr
    run("space.learning_rate=[0.01, 0.1]", "space.tsnr_db=[0, 45]", "search.enqueue=[{tsnr_db=7, p_h1=0.1}]")
    result = npopt.load("tiny", folder=copied)
    (own,) = [trial.point for trial in result.trials if trial.origin == "enqueued"]
    assert own.parameters() == {"tsnr_db": 7, "p_h1": 0.1, "t_h0": 0, "t_h1": 1, "learning_rate": 0.03}
    assert [trial.networks for trial in result.trials[:20]] == [trial.networks for trial in first]
    assert min(trial.point.tsnr_db for trial in result.full_trials) >= 0 > min(t.point.tsnr_db for t in first)
    assert len(result.confirmation.surveyed) == 7 and min(result.confirmation.surveyed) > 20
    assert len(result.optuna_study.trials) == len(result.trials)
    assert_mirrored(mlflow_client(copied), warm.trials(copied))
    again = warm.npopt_json(copied, "reproduce", "tiny", "--json")
    assert again["agrees"] and not again["changed"] and len(again["comparisons"]) > len(result.trials)


def test_a_wider_space_extends_a_measured_theory_and_leaves_old_trials_exact(finished_sweep, tmp_path):
    folder = shutil.copytree(finished_sweep, tmp_path / "copy")
    warm.npopt(folder, "run", "swept", "--set", "space.tsnr_db=[-14, 20]")
    assert npopt.load("swept", folder=folder)[1].cell.theory_table().rows[-1].snr_db >= 20
    again = warm.npopt_json(folder, "reproduce", "swept", "--cell", 1, "--json")
    assert again["agrees"] and not again["changed"]


@pytest.mark.slow
def test_a_study_of_the_first_format_takes_a_wider_space(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored/format-1/old", tmp_path / "mlruns/studies/old")
    before = npopt.load("old", folder=tmp_path).trials
    warm.npopt(tmp_path, "run", "old", "--set", "space.tsnr_db=[-10, 55]")
    after = npopt.load("old", folder=tmp_path).trials
    assert [t.networks for t in after[: len(before)]] == [t.networks for t in before] and after[-1].point.tsnr_db > 25


def test_a_warm_start_comes_first_and_a_timeout_ends_the_search(copied):
    changes = ("name=next", "search.warm_start=tiny", "search.timeout_s=1e-6", "search.trials=1000", "space.p_h1=0.2")
    warm.npopt(copied, "run", "tiny", *(word for each in changes for word in ("--set", each)))
    source, result = (npopt.load(name, folder=copied) for name in ("tiny", "next"))
    assert result.trials[1].origin == "warm-start" and len(result.trials) == 8
    assert result.trials[1].point == source.measured_pick.point.but(p_h1=0.2)
    shutil.rmtree(copied / "mlruns/studies/tiny")
    assert warm.npopt_json(copied, "run", "next", "--json")["trials"] == 8


def test_one_point_serves_a_sweep_over_operating_points(empty):
    changes = ("sweep.operating_point.pfa=[0.1, 1e-4]", "search.trials=8")
    found = warm.npopt_json(empty, "run", "tiny.toml", *(w for each in changes for w in ("--set", each)), "--json")
    first, second = (each["compromise"] for each in found)
    assert first["tsnr_db"] == second["tsnr_db"] and first["worst_regret"] == max(first["regret"], second["regret"])
    # Trained and measured at that operating point alone, the networks are the same.
    cell = npopt.load("tiny", folder=empty)[1].cell
    problem, together = load_problem(cell), cell.compromise().candidate
    (alone,) = run_stack(StackJob(problem, (together.point,), tuple(problem.final_seeds)), "cpu")
    assert [each.delta_pd.value for each in together.networks] == pytest.approx(
        [each.delta_pd.value for each in alone], abs=1e-3
    )


SCRIPT = """
import sys, numpy, torch, npopt

class Net(torch.nn.Linear):
    def __init__(self, features):
        super().__init__(features, 1)

class Shift:
    features = 2
    def sample(self, rows, snr, rng):
        return rng.normal(snr**0.5, 1, (rows, 2))
    def log_density(self, z, snr):
        return -0.5 * ((z - snr**0.5) ** 2).sum(1) - numpy.log(2 * numpy.pi)

def highest(point, theory):
    return -point.tsnr_db

small = {"search.trials": 3, "training.steps": 40, "measurement.samples": 4000, "confirmation.seeds": 6}
small |= {"name": "own", "space.tsnr_db": [0, 6], "space.t_h0": 0, "space.t_h1": 1, "space.p_h1": 0.5}
own = {"network.class": Net, "scenario.class": Shift, "strategies.also": [lambda point, _: point.tsnr_db]}
if sys.argv[1] == "run":
    npopt.run_study("paper", small | own | {"scenario.kind": "custom"})
    print(*npopt.judge("own", highest).strategies)
else:
    print(all(each.agrees for each in npopt.reproduce_study("own", trial=1)))
"""


def test_objects_of_a_script_work_and_what_needs_them_again_says_so(tmp_path):
    def script(text, word, is_cold=False):
        (tmp_path / "script.py").write_text(text.replace('"paper"', '"base.toml"'))
        if is_cold:
            return subprocess.run([sys.executable, "script.py", word], cwd=tmp_path, capture_output=True, text=True)
        process = warm.Started(tmp_path, "script.py", word)
        return subprocess.CompletedProcess(word, None, *process.communicate())

    (tmp_path / "base.toml").write_text("[operating_point]\npfa = 0.01\n[confirmation]\nfinalists = 1")
    done = script(SCRIPT, "run")
    assert done.stdout == "paper lambda highest\n" and "cannot store Shift, Net, lambda" in done.stderr, done.stderr
    warm.npopt(tmp_path, "export", "own", "--out", "d.onnx")
    assert "after defining" in warm.npopt(tmp_path, "reproduce", "own", status=2).stderr
    assert script(SCRIPT, "reproduce", is_cold=True).stdout == "True\n"
    assert "Net has changed" in script(SCRIPT.replace("features, 1)", "features, 1, False)"), "reproduce").stderr
