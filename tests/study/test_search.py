import pytest

from npopt.core.intervals import Estimate
from npopt.settings.reading import load_study
from npopt.study.driver import run_round
from npopt.study.preparation import exact_problem
from npopt.study.search import Search
from npopt.study.search_space import to_unit
from npopt.study.suggesting import HISTORY
from npopt.trials.results import Outcome


def loss(point):
    return 0.001 * (point.tsnr_db - 3) ** 2 + 0.1 * (point.activation == "relu")


def made_up(points, seeds):
    return [(Outcome(seed=0, pd=Estimate.exact(0), delta_pd=Estimate.exact(loss(p))),) for p in points]


def searched(overrides, done=()):
    search, trials = Search(exact_problem(load_study("paper", overrides).cells[0].settings)), list(done)
    while len(trials) < search.settings.search.trials:
        trials += run_round(search, trials, made_up)
    return trials


def test_the_first_trials_are_the_textbook_point_and_fill_the_space():
    trials = searched({"search.trials": 40})
    assert [t.origin for t in trials] == ["textbook"] + ["space-filling"] * 32 + ["adaptive"] * 7
    assert trials[0].point.parameters() == pytest.approx(
        {"tsnr_db": 15.25, "p_h1": 0.5, "t_h0": 0, "t_h1": 1}, abs=0.01
    )
    units = [to_unit(load_study("paper").cells[0].settings.space, t.point) for t in trials[1:33]]
    for name in units[0]:
        assert sorted(int(32 * unit[name]) for unit in units) == list(range(32))


def test_a_study_resumed_in_mid_round_matches_an_unbroken_one():
    overrides = {"search.trials": HISTORY + 100}
    whole = searched(overrides)
    assert searched(overrides, whole[: HISTORY + 45]) == whole
    assert len({trial.point for trial in whole}) == len(whole)
    assert searched({"search.trials": 8, "seed": 1})[1:] != whole[1:8]


def test_the_search_adapts_over_mixed_parameters():
    space = {"activation": ["relu", "tanh"], "width": [16, 100], "learning_rate": [0.001, 0.1]}
    trials = searched({"space": space, "search.round_size": 16})
    assert {trial.point.width for trial in trials} == {16, 32, 64, 100}
    late, early = (sorted(loss(t.point) for t in part)[len(part) // 2] for part in (trials[65:], trials[1:33]))
    assert late < early / 4
