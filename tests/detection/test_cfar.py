"""CFAR detectors: their front end in every form, their export, and their windows along a recording."""

import math

import numpy as np
import onnxruntime
import pandas
import pytest
import torch
from hand_made import cell_averaging, complex_noise, detected

import npopt
from npopt.core.graphs import GraphScorer
from npopt.core.progress import Progress
from npopt.detection.cfar import batch
from npopt.detection.model import Detector
from npopt.export.graph import build_graph
from npopt.export.making import make_detector
from npopt.recordings import recording
from npopt.scenarios import build_scenario
from npopt.scenarios.closed_forms import RatioDetector
from npopt.settings.space import Point
from npopt.settings.study import Settings
from npopt.theory.optimum import ExactOptimum
from npopt.training.learners import learner_for
from npopt.trials.curves import measure_curves
from npopt.trials.problem import Problem

pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng
POINT = Point(tsnr_db=12, p_h1=0.1, t_h0=0, t_h1=1)
CROWDED = {"n": 1, "complex": True, "reference": 8, "interferer_probability": 0.1}
FRONT_ENDS = {
    "energies alone": {"n": 4, "reference": 3},
    "interferers": CROWDED,
    "no reference": {"kind": "known-signal", "n": 6},
    "whitened, with samples": {"kind": "clutter", "n": 3, "clutter": "k", "reference": 2, "doppler": "unknown"},
}


def trained(keys, steps=30, pfa=1e-2):
    """Cell averaging among quiet cells stands in for the optimum, which only ΔP_D would show."""
    table = {"scenario": keys | {"noise_power": "unknown"}, "operating_point": {"pfa": pfa}}
    settings = Settings.model_validate(table | {"training": {"steps": steps}, "network": {"output": "bounded"}})
    scenario = build_scenario(settings.scenario)
    problem = Problem(settings, scenario.front_end.features, ExactOptimum(RatioDetector(2, 16, pfa)))
    return problem, scenario, learner_for(settings).train(scenario, [POINT], [0], "cpu")[0][0]


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_every_form_of_a_detector_scores_alike_at_any_power_and_ignores_a_dead_receiver(name):
    problem, scenario, network = trained(FRONT_ENDS[name])
    learner, z = learner_for(problem.settings), scenario.sample(200, 3.0, RNG(0))
    module, graph = learner.module(network), GraphScorer(build_graph(learner.graph(network), None, scenario.front_end))
    pairs = [(learner.scorer(network), graph), (learner.scorer(network), lambda x: module(torch.tensor(x)).detach())]
    pairs += [(each[-1], GraphScorer(build_graph(each[-1]))) for each in scenario.classical_detectors.values()]
    dead = np.ones((4, scenario.features), np.float32) * np.float32([[0], [1e-19], [-3], [1e15]])
    if scenario.is_complex:
        dead.reshape(4, -1, 2, scenario.cell.features // 2)[2, :, 1] = 7
    for measured, other in pairs:
        for power in (1e-38, 1.0, 1e30):
            np.testing.assert_allclose(other(z * np.float32(power**0.5)), measured(z), rtol=2e-3, atol=1e-4)
        assert np.all(np.asarray(other(dead)) == -1e9)


def test_an_export_holds_its_pfa_with_interferers_and_without():
    problem, scenario, network = trained(CROWDED, steps=600)
    quiet = npopt.make_scenario(noise_power="unknown", **CROWDED | {"interferer_probability": 0})
    session = onnxruntime.InferenceSession(make_detector(problem, network).content())

    def rate(source, snr, rows=400_000):
        gains = 10 ** RNG(1).uniform(-1, 1, (rows, 1)).astype(np.float32)
        return session.run(["detected"], {"samples": source.sample(rows, snr, RNG(0)) * gains})[0].mean()

    # 3,600 alarms are expected without interferers, give or take 60.
    assert 0.008 < rate(quiet, 0.0) < 0.01 and rate(scenario, 0.0) < rate(quiet, 0.0)
    assert rate(scenario, 1e6, 5000) > 0.999


def test_the_curves_give_cell_averagings_exact_pfa_among_interferers_and_at_an_edge():
    problem, _, _ = trained({"n": 1, "complex": True, "reference": 8}, steps=1)
    curves, multiplier = measure_curves((problem, "cell-averaging"), "cpu"), 100 ** (1 / 8) - 1
    exact = [(estimate, 0.01) for _, estimate in curves.pfa_by_noise_error_db]
    exact += [
        (e, (0.9 / (1 + multiplier) + 0.1 / (1 + 101 * multiplier)) ** 8) for _, e in curves.pfa_among_interferers
    ]
    exact += [(e, (1 + multiplier) ** (k - 8) * (1 + multiplier / 100) ** -k) for k, e in curves.pfa_at_edge]
    assert len(exact) == 15
    for found, truth in exact:
        assert abs(math.log(found.value / truth)) < math.log(found.high / found.low) + 0.05
    fixed = dict(measure_curves((problem, "fixed-threshold"), "cpu").pfa_by_noise_error_db)
    assert fixed[3.0].value == pytest.approx(0.01 ** (10**-0.3), rel=0.2)
    known = measure_curves((problem, "known-power"), "cpu").required_snr_db.value
    assert known == pytest.approx(10 * math.log10(math.log(0.01) / math.log(0.8) - 1), abs=0.02)


def slowly(powers, cells, guard, side):
    """The documented windows in steady noise, one cell at a time."""

    def references(at):
        before, after = list(range(at - guard)), list(range(at + guard + 1, len(powers)))
        count = min(
            len(before), cells if side == "past" and at >= cells + guard else max(cells // 2, cells - len(after))
        )
        return before[len(before) - count :] + after[: cells - count]

    return [math.sqrt(4 * powers[at] / powers[references(at)].mean()) for at in range(len(powers))]


@pytest.mark.parametrize(("side", "guard"), [("both", 0), ("both", 3), ("past", 0), ("past", 2)])
def test_windows_match_a_plain_loop_across_blocks_and_captures(tmp_path, monkeypatch, side, guard):
    monkeypatch.setattr(recording.Recording.blocks, "__defaults__", (1, 74, 1))
    model, _ = cell_averaging(tmp_path)
    samples = complex_noise((3, 1200)) * np.float32([[1], [30], [0.1]])
    _, rows = detected(model, tmp_path, samples, window=side, guard=guard, axis=1)
    powers = (np.abs(samples.reshape(3, -1, 2)) ** 2).sum(axis=2)
    np.testing.assert_allclose(rows["score"], np.ravel([slowly(line, 8, guard, side) for line in powers]), rtol=1e-3)


@pytest.mark.parametrize("guesses", [2, 8])
def test_a_train_of_bursts_is_scored_as_if_they_were_cut_out_of_the_reference(tmp_path, monkeypatch, guesses):
    monkeypatch.setattr(batch, "MOST_GUESSES", guesses)
    model, _ = cell_averaging(tmp_path, n=8, pfa=1e-6)
    # Some bursts are too long for a batch to see their end.
    lengths = RNG(0).choice([2, 5, 30, 70, 300], 400, p=[0.2, 0.2, 0.3, 0.25, 0.05])
    is_burst = np.repeat(np.arange(801) % 2 == 1, [200, *np.column_stack([lengths, RNG(1).integers(40, 90, 400)]).flat])
    # Cells of nearly one power leave no doubt where a burst ends, and a little scatter makes every reference differ.
    powers = np.where(is_burst, 1e3, 1) * RNG(3).uniform(0.8, 1.2, len(is_burst))
    phases = np.exp(2j * np.pi * RNG(2).random((len(powers), 8)))
    samples = (phases * powers[:, None] ** 0.5).astype(np.complex64).ravel()
    found, rows = detected(model, tmp_path, samples, window="past", guard=2, offset=0)
    noise, earlier = powers[~is_burst], np.cumsum(~is_burst) - ~is_burst
    wanted = [
        4 * math.sqrt(powers[at] / noise[earlier[at] - 10 : earlier[at] - 2].mean()) for at in range(10, len(powers))
    ]
    np.testing.assert_allclose(rows["score"][10:], wanted, rtol=3e-4)
    assert found.detections == is_burst.sum()


def test_a_long_burst_is_held_on_a_stream_and_no_power_is_needed(tmp_path):
    model, _ = cell_averaging(tmp_path, n=8, pfa=1e-6)
    samples = 1e-12 * complex_noise(400_000)
    samples[80_000:160_000] *= 10
    (samples + 3e-12).tofile(tmp_path / "stream.cf32")
    found = npopt.detect(model, tmp_path / "stream.cf32", events=tmp_path / "events.csv")
    assert pandas.read_csv(found.events_out)[["first_sample", "samples"]].to_numpy().tolist() == [[80_000, 80_000]]
    assert found.noise_power is None and found.noise_matches and "8 past cells" in found.reference
    assert npopt.detect(model, tmp_path / "stream.cf32", window="both").detections < 10
    with pytest.raises(npopt.InputError, match="leave out --noise-power"):
        npopt.detect(model, tmp_path / "stream.cf32", noise_power=1)


@pytest.mark.parametrize("side", ["both", "past"])
def test_the_pfa_holds_while_the_gain_drifts_over_40_db(tmp_path, side):
    model, _ = cell_averaging(tmp_path, pfa=0.002)
    samples = complex_noise(1_000_000) * 10 ** np.sin(np.linspace(0, 9, 1_000_000), dtype=np.float32)
    found, _ = detected(model, tmp_path, samples, window=side, offset=None)
    # 1,000 alarms, give or take 32.
    assert found.rows == 500_000 and found.detection_rate.value == pytest.approx(0.002, rel=0.1)


def test_a_table_of_whole_rows_is_scored_as_it_stands_and_a_short_capture_is_refused(tmp_path):
    model, _ = cell_averaging(tmp_path)
    z = Detector.load(model).facts.features
    rows = RNG(0).standard_normal((300, z)).astype(np.float32)
    expected = onnxruntime.InferenceSession(model).run(["score"], {"samples": rows})[0]
    cells = rows.reshape(300, 9, 2, 2)
    for table in (rows, (cells[:, :, 0] + 1j * cells[:, :, 1]).reshape(300, -1)):
        np.testing.assert_allclose(detected(model, tmp_path, table)[1]["score"], expected, rtol=1e-5)
    with pytest.raises(npopt.InputError, match="no capture of 13 cells"):
        detected(model, tmp_path, complex_noise(24))


def test_calibrating_holds_the_pfa_in_noise_of_another_kind(tmp_path):
    model, _ = cell_averaging(tmp_path, pfa=0.01)

    def coloured(seed):
        return 50 + 7 * np.convolve(complex_noise(200_000, seed), [1, 1], "same")

    np.save(tmp_path / "noise.npy", coloured(1))
    before, _ = detected(model, tmp_path, coloured(2), offset=None, progress=Progress())
    result = npopt.calibrate(model, tmp_path / "noise.npy")
    after, _ = detected(model, tmp_path, coloured(2), offset=None)
    assert before.detection_rate.low > 0.013 and before.noise_matches is False and after.noise_matches
    assert 0.008 < after.detection_rate.value < 0.0107 and 0.5 < result.pd.value < 0.9


def test_no_pfa_is_promised_where_the_power_flickers_within_a_window(tmp_path):
    model, _ = cell_averaging(tmp_path, n=8, pfa=1e-4)
    flicker = 10 ** RNG(1).normal(0, 0.05, 25_000).repeat(8)
    found, _ = detected(model, tmp_path, complex_noise(200_000) * flicker)
    assert found.detection_rate.low > 2e-4 and "scatters" in found.mismatch


def test_a_burst_is_held_though_a_third_of_its_cells_are_missed(tmp_path):
    model, _ = cell_averaging(tmp_path, n=1, cells=32)
    samples = complex_noise(20_000)
    samples[5000:5016] *= 100
    samples[5016:15_000] *= 10**0.5
    _, rows = detected(model, tmp_path, samples, window="past")
    # A held reference is of one power, so a cell exceeds it with one probability from start to end.
    early, late = rows["detected"][5016:6016].mean(), rows["detected"][14_000:15_000].mean()
    assert 0.5 < early < 0.8 and late == pytest.approx(early, abs=0.07)


def test_a_calibrated_offset_gives_way_when_the_gain_has_moved_it(tmp_path):
    model, _ = cell_averaging(tmp_path, pfa=0.01)
    np.save(tmp_path / "noise.npy", 4 + complex_noise(200_000))
    npopt.calibrate(model, tmp_path / "noise.npy")
    found, _ = detected(model, tmp_path, 10 * (4 + complex_noise(200_000, 1)), offset=None)
    assert 0.008 < found.detection_rate.value < 0.0107
