"""A finished study as data."""

import numpy as np
import optuna
import pytest
import torch
from driving import trials
from scipy.stats import chi2

import npopt
from npopt.study.preparation import load_problem
from npopt.training.mlp.initial import INITIAL_BIASES
from npopt.training.mlp.module import as_module
from npopt.training.mlp.scorer import NetworkScorer
from npopt.training.mlp.weights import Weights


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_a_loaded_study_is_a_table_an_optuna_study_and_a_network(copied):
    rows = trials(copied)

    def files():
        return {path: path.stat().st_mtime_ns for path in copied.rglob("*")}

    before, study = files(), npopt.load("tiny", folder=copied)
    frame = study.to_dataframe()
    assert frame["delta_pd"].tolist() == [row["delta_pd"] for row in rows] and frame["mismatch"].dtype == float
    assert [trial.params["p_h1"] for trial in study.optuna_study.trials] == frame["p_h1"].tolist()
    assert {t.number for t in study.optuna_study.best_trials} == {t.number for t in study.pareto_front}
    assert optuna.visualization.matplotlib.plot_pareto_front(study.optuna_study).get_ylabel() == "delta_pd"

    scenario = npopt.make_scenario("gaussian", n=4)
    snr_db = 10 * np.log10(chi2.isf(1e-3, 4) / chi2.isf(0.8, 4) - 1)
    for network, networks in (
        (study.network(), study.confirmation.final["measured"].networks),
        (study.network(trial=3), study.trials[3].networks),
    ):
        stored = max(each.pd for each in networks)
        found = npopt.evaluate(network, scenario, pfa=1e-3, snr_db=snr_db)
        assert not network.training and abs(found.pd - stored.value) < 2 * stored.half_width + np.ptp(found.pd_ci)
    assert files() == before
    with pytest.raises(npopt.InputError, match="20 trials"):
        study.network(trial=20)


def test_a_sweep_loads_as_its_cells(finished_sweep):
    assert [cell.optuna_study.study_name for cell in npopt.load("swept", folder=finished_sweep)] == [
        "swept noise=gaussian",
        "swept noise=mixture",
    ]


@pytest.mark.parametrize("activation", INITIAL_BIASES)
def test_the_module_scores_as_the_measured_network_did(activation):
    rng, state = np.random.default_rng(0), torch.get_rng_state()
    weights = Weights(tuple(rng.normal(0, 0.5, s).astype(np.float32) for s in ((5, 6), (7, 3), (4, 1))), activation)
    z = rng.normal(0, 3, (50, 4)).astype(np.float32)
    scores = as_module(weights)(torch.from_numpy(z)).detach()
    np.testing.assert_allclose(scores, NetworkScorer(weights)(z), rtol=1e-4, atol=1e-5)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_picks_say_why_they_lose_with_their_own_numbers(finished):
    result = npopt.load("tiny", folder=finished)
    networks, pick = result.confirmation.final["measured"].networks, result.to_dict()["measured_pick"]
    assert pick["roughness"] == pytest.approx(np.median([network.roughness for network in networks]))
    ratio = np.median([network.roughness / network.slope for network in networks])
    assert f"(the measured pick) the ratio of roughness to slope is {ratio:.2f} [" in " ".join(result.why())
    # The paper's sensitivity is the density of ln Λ at the threshold over the ideal slope.
    problem = load_problem(result.cell)
    density = np.exp(problem.optimum.log_density(problem.snr_db))
    assert density / pick["ideal_slope"] == pytest.approx(10 ** pick["log10_sensitivity"])
