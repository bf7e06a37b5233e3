import numpy as np
import pytest
import torch
from scipy.stats import norm

import npopt
from npopt.execution.dispatch import cut
from npopt.execution.workers import Hardware
from npopt.scenarios.custom import UserScenario
from npopt.settings.reading import load_study
from npopt.settings.space import Point
from npopt.study.preparation import exact_problem
from npopt.training.draws import Source
from npopt.training.mlp.block import Block, initial_layers
from npopt.training.mlp.scorer import NetworkScorer
from npopt.training.mlp.stack import Stack, train
from npopt.trials.outcomes import run_stack
from npopt.trials.problem import StackJob

pytestmark = pytest.mark.filterwarnings("ignore")

POINTS = [Point(tsnr_db=3.0 * k, p_h1=0.1 + 0.08 * k, t_h0=-0.2 * k, t_h1=1.5) for k in range(10)]
FUNCTIONS = {name: getattr(torch.nn.functional, name) for name in ("sigmoid", "tanh", "relu", "softplus", "gelu")}
FUNCTIONS["square"] = torch.square


def settings_with(**overrides):
    return load_study("paper", {key.replace("__", "."): value for key, value in overrides.items()}).cells[0].settings


def trained(settings, points, seeds, scenario=None):
    scenario = scenario or npopt.make_scenario(**settings.scenario.model_dump())
    return train(Stack(settings, scenario, points, seeds), "cpu")


def plain_torch(settings, point, seed):
    """The same training by autograd and torch's own Adam and schedule, in float64."""
    training, network = settings.training, settings.network_at(point)
    source = Source(settings, npopt.make_scenario(n=settings.scenario.n), [point], seed)
    scale = torch.tensor(source.input_scales()[0])
    layers = initial_layers(settings, settings.scenario.n, point, seed)
    layers = [torch.tensor(layer, dtype=torch.float64, requires_grad=True) for layer in layers]
    adam = torch.optim.Adam(layers)
    cycle = torch.optim.lr_scheduler.OneCycleLR(adam, training.learning_rate, training.steps, cycle_momentum=False)
    share, losses = 0.5 if training.prior == "weighted" else point.p_h1, []
    for draws in source.chunks():
        for uniforms, noise, signal in zip(*map(torch.tensor, draws), strict=True):
            labels = (uniforms < share).double()
            values = (noise + labels * source.amplitudes[0] * signal[0])[:-1].T * scale
            for depth, layer in enumerate(layers):
                values = (FUNCTIONS[network.activation](values) if depth else values) @ layer[:-1] + layer[-1]
            score = values[:, 0]
            output = point.t_h0 + point.span * score.sigmoid() if network.output == "bounded" else score
            each = (output - (point.t_h0 + point.span * labels)) ** 2
            if training.loss == "cross-entropy":
                each = torch.nn.functional.binary_cross_entropy_with_logits(score, labels, reduction="none")
            loss = (each * torch.where(labels > 0, point.p_h1 / share, (1 - point.p_h1) / (1 - share))).mean()
            adam.zero_grad()
            loss.backward()
            adam.step()
            cycle.step()
            losses.append(loss.item())
    layers = [layer.detach().numpy() for layer in layers]
    layers[0][:-1] *= scale.numpy()[:, None]
    return layers, np.reshape(losses, (10, -1)).mean(axis=1)


@pytest.mark.parametrize(
    "options",
    [
        *({"network__activation": name, "network__hidden": [9, 7, 5]} for name in FUNCTIONS),
        {},
        {"network__hidden": []},
        {"network__hidden": [128, 128]},
        {"network__output": "bounded", "training__prior": "weighted"},
        {"training__loss": "cross-entropy", "network__hidden": [8, 8]},
        {"training__samples": 100},
    ],
    ids=str,
)
def test_a_stacked_member_trains_like_plain_torch(options):
    settings = settings_with(scenario__n=5, training__steps=40, training__batch_size=48, **options)
    weights, curve = trained(settings, POINTS[:4], [7, 8])[2][1]
    expected_layers, expected_curve = plain_torch(settings, POINTS[2], 8)
    for layer, expected in zip(weights.layers, expected_layers, strict=True):
        np.testing.assert_allclose(layer, expected, atol=2e-4)  # float32 rounding; the weights move by 0.2
    np.testing.assert_allclose(curve, expected_curve, rtol=1e-3)


def test_a_member_matches_the_same_network_trained_alone():
    settings = settings_with(training__steps=300)
    among, alone = trained(settings, POINTS, [1, 2])[8][1][0], trained(settings, POINTS[8:9], [2])[0][0][0]
    for layer, expected in zip(among.layers, alone.layers, strict=True):
        np.testing.assert_allclose(layer, expected, atol=1e-5)


@pytest.mark.parametrize(("prior", "output", "generic"), [("sampled", "linear", False), ("weighted", "bounded", True)])
def test_the_output_approaches_equation_8(prior, output, generic):
    settings = settings_with(scenario__n=1, training__steps=16000, training__prior=prior, network__output=output)
    point, scenario = Point(tsnr_db=6, p_h1=0.2, t_h0=-1, t_h1=3), npopt.make_scenario(n=1)
    scenario = UserScenario(scenario) if generic else scenario
    z = np.linspace(-4, 4, 81)
    score = NetworkScorer(trained(settings, [POINTS[0], point], [0], scenario)[1][0][0])(z[:, None])
    found = -1 + 4 / (1 + np.exp(-score)) if output == "bounded" else score
    h1, h0 = 0.2 * norm.pdf(z, scale=np.sqrt(1 + 10**0.6)), 0.8 * norm.pdf(z)
    # 2% of the span. Ignoring the prior would be out by 25%.
    assert np.sqrt(np.average((found - (3 * h1 - h0) / (h1 + h0)) ** 2, weights=h0 + h1)) < 0.08


def test_a_trained_network_agrees_with_brute_force():
    scenario = npopt.make_scenario(n=16)
    scorer = NetworkScorer(trained(settings_with(), [Point(tsnr_db=15, p_h1=0.08, t_h0=0, t_h1=1)], [0])[0][0][0])

    def measure(pfa, snr_db):
        return npopt.evaluate(lambda z: scorer(z.numpy()), scenario, pfa=pfa, snr_db=snr_db)

    rng, m = torch.Generator().manual_seed(0), measure(1e-4, 4)
    h0 = np.sort(np.concatenate([scorer(torch.randn(100_000, 16, generator=rng).numpy()) for _ in range(200)]))
    h1 = scorer((torch.randn(1_000_000, 16, generator=rng) * np.sqrt(1 + 10**0.4)).numpy())
    # 2,000 false alarms are expected, give or take three deviations of 45.
    low, high = (np.mean(h1 > h0[-rank]) for rank in (2000 - 135, 2000 + 135))
    assert m.pd_ci[0] <= high and low <= m.pd_ci[1]
    assert np.ptp(measure(1e-6, 6.26).delta_pd_ci) / 2 <= 0.005


def test_a_diverged_network_is_recorded_and_harms_no_neighbour():
    problem = exact_problem(settings_with(scenario__n=4, training__steps=100, network__activation="relu"))
    calm, wild = (POINTS[1].but(learning_rate=rate) for rate in (0.01, 1e30))
    first, second = (run_stack(StackJob(problem, (calm, other, POINTS[3]), (5,)), "cpu") for other in (wild, POINTS[2]))
    assert "not finite" in first[1][0].diverged
    assert first[1][0].delta_pd.value == pytest.approx(0.8)
    assert (first[0], first[2]) == (second[0], second[2])


def test_loss_in_db_and_pfa_at_eta_net_of_a_near_perfect_network():
    settings = settings_with(
        scenario__n=2, operating_point__pfa=0.01, network__activation="square", network__output="bounded"
    )
    ((outcome,),) = run_stack(
        StackJob(exact_problem(settings), (Point(tsnr_db=8, p_h1=0.3, t_h0=0, t_h1=1),), (1,)), "cpu"
    )
    # Squares can represent ln Λ exactly, so only training noise is left.
    assert outcome.pfa_at_eta_net.value == pytest.approx(0.01, rel=0.15)
    assert abs(outcome.loss_db.value) < 2 * outcome.loss_db.half_width < 0.5


@pytest.mark.parametrize(
    ("device", "memory_bytes", "workers"), [("cpu", 10**9, 1), ("cpu", 10**7, 7), ("cuda", 10**8, 2)]
)
def test_stacks_cover_every_network_once_and_never_mix_shapes(device, memory_bytes, workers):
    points = [point.but(width=width) for width in (16, 64, 512) for point in POINTS]
    stacks = list(cut(exact_problem(settings_with()), points, [1, 2, 3], Hardware(device, memory_bytes, {}), workers))
    pairs = sorted((at, seed) for group, seeds in stacks for at in group for seed in seeds)
    assert pairs == [(at, seed) for at in range(30) for seed in (1, 2, 3)]
    assert all(len({points[at].width for at in group}) == 1 for group, _ in stacks)


@pytest.mark.parametrize("activation", FUNCTIONS)
def test_a_training_step_keeps_every_tensor_on_its_device(activation):
    """The meta device computes nothing, but refuses to mix with the CPU just as a GPU does."""
    settings, device = settings_with(network__activation=activation, network__hidden=[8, 8]), torch.device("meta")
    block = Block(settings, POINTS[:3], [1, 2], np.ones(3), np.ones((2, 3, 16)), device)
    block.train(*(torch.empty(4, 2, *shape, device=device) for shape in ((256,), (17, 256), (1, 17, 256))))
    assert [(layer.device, layer.shape) for layer in block.mlp.layers()] == [
        (device, (6, 17, 8)),
        (device, (6, 9, 8)),
        (device, (6, 9, 1)),
    ]
