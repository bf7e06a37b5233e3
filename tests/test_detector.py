import json

import numpy as np
import onnx
import onnxruntime
import pytest
from driving import assert_mirrored, mlflow_client, npopt_json, trials
from driving import npopt as command
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import npopt
from npopt.detector.graph import build_graph
from npopt.detector.model import Detector, Facts
from npopt.detector.recalibration import rows_needed, safe_rank
from npopt.measurement.fading import fading_snr_db
from npopt.measurement.roc import Threshold
from npopt.training.activations import RULES
from npopt.training.scorer import NetworkScorer
from npopt.weights import Weights

RNG = np.random.default_rng


def energy_detector(folder, kind="gaussian", is_complex=False, pfa=0.01):
    """A network that computes the energy of four features exactly, with the threshold for a P_FA of 0.01."""
    layers = (np.eye(5, 4, dtype=np.float32), np.array([[1], [1], [1], [1], [0]], dtype=np.float32))
    power = 0.5 if is_complex else 1.0
    fixed = {"study": "t", "parameters": {}, "features": 4, "power_deviation": 0.5**0.5, "snr_db": 0, "pfa": pfa}
    facts = Facts(
        scenario={"kind": kind}, is_complex=is_complex, feature_power=power, threshold=13.2767 * power, **fixed
    )
    Detector(build_graph(Weights(layers, "square")), facts).save(folder / "model.onnx")
    return folder / "model.onnx"


def scores_of(model, data, **options):
    return np.load(npopt.detect(model, data, out=data.with_name("out.npy"), **{"noise_power": 1.0} | options).out)[
        "score"
    ]


@pytest.mark.parametrize("activation", RULES)
def test_onnx_computes_what_torch_does(activation):
    layers = tuple(RNG(0).normal(0, 0.5, shape).astype(np.float32) for shape in ((5, 6), (7, 3), (4, 1)))
    z, weights = RNG(1).normal(0, 3, (50, 4)).astype(np.float32), Weights(layers, activation)
    graph = build_graph(weights)
    onnx.checker.check_model(graph, full_check=True)
    assert graph.opset_import[0].version == onnx.defs.get_schema("Erf", 12).since_version
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    np.testing.assert_allclose(
        session.run(["score"], {"samples": z})[0], NetworkScorer(weights)(z), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("choice", [[], ["--trial", 3]])
def test_an_export_holds_its_pfa_and_pd_by_brute_force(copied, choice):
    npopt_json(copied, "export", "tiny", "--out", "d.onnx", "--json", *choice)
    session = onnxruntime.InferenceSession(copied / "d.onnx")
    facts = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}

    def rate(power, rows):
        z = RNG(2).standard_normal((rows, 4), dtype=np.float32) * power**0.5
        return np.mean([session.run(["detected"], {"samples": part})[0].mean() for part in np.split(z, 20)])

    counting_error = 3 * np.sqrt(1e-3 / 10_000_000)
    assert 0.8e-3 - counting_error <= rate(1, 10_000_000) <= facts["pfa"] + counting_error
    assert abs(rate(1 + 10 ** (facts["snr_db"] / 10), 2_000_000) - facts["pd"]) < np.ptp(facts["pd_ci"])


def test_the_pick_is_an_mlflow_model_for_any_number_of_rows(finished, monkeypatch):
    import mlflow.pyfunc

    parent = assert_mirrored(mlflow_client(finished), trials(finished))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{finished / 'mlflow.db'}")
    model, ours = (
        mlflow.pyfunc.load_model(parent.data.tags["npopt.model_uri"]),
        Detector.load(finished / "mlruns/studies/tiny/detector.onnx"),
    )
    for rows in (1, 7):
        z = RNG(rows).standard_normal((rows, 4))
        np.testing.assert_allclose(model.predict(z)["score"], ours.score(z), rtol=1e-6)
    assert not [path for path in (finished / "mlruns").rglob("*") if path.suffix in (".pkl", ".pt", ".ckpt")]


def test_detect_runs_without_torch_and_rescales_the_noise(tmp_path):
    model, z = energy_detector(tmp_path), 1e-3 * RNG(3).standard_normal((300_000, 4))
    np.save(tmp_path / "data.npy", z)
    done = command(tmp_path, "detect", model, "data.npy", "--noise-power", 1e-6, "--json", PYTHONPROFILEIMPORTTIME="1")
    summary, written = (
        json.loads(done.stdout),
        np.loadtxt(tmp_path / "data.npy.detections.csv", delimiter=",", skiprows=1),
    )
    assert "torch" not in done.stderr.split()
    np.testing.assert_allclose(written[:, 1], 1e6 * np.square(z).sum(axis=1), rtol=1e-5)
    assert np.array_equal(written[:, 0], np.arange(300_000)) and np.array_equal(written[:, 2], written[:, 1] > 13.2767)
    assert summary["detections"] == written[:, 2].sum() == pytest.approx(3000, abs=4 * 55)
    assert summary["data_power"] == pytest.approx(np.square(z).mean())
    assert "never assumes" in command(tmp_path, "detect", model, "data.npy", status=2).stderr


VALUES = np.array([[1.5, -2.25, 0.5, 3], [0.125, 1, -1, 2], [2, 2.5, -0.75, 1e-3]])
CLEAN = "1.5,-2.25,0.5,3\n0.125,1,-1,2\n2,2.5,-0.75,1e-3\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffa,b,c,d\r\n" + CLEAN.replace("\n", "\r\n"),
        "0,1,2,3\n" + CLEAN,
        "Recorded on the roof, 2 May\n\nx1,x2,x3,x4\n" + CLEAN + "\n,,,\n",
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace("e", "E").replace("-2", "−2"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", ", ").replace("\n", ",\n"),
        "\n".join(",".join(f'"{value}"'.replace(".", ",") for value in row) for row in VALUES),
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    (tmp_path / "data.csv").write_text(text, newline="", encoding="utf-8")
    assert scores_of(energy_detector(tmp_path), tmp_path / "data.csv") == pytest.approx(np.square(VALUES).sum(axis=1))


def test_every_layout_of_complex_data_reads_alike(tmp_path):
    model, iq = energy_detector(tmp_path, "swerling", is_complex=True), VALUES[:, :2] + 1j * VALUES[:, 2:]
    iq.astype("<c8").tofile(tmp_path / "a.cf32")
    for name, array in (("b", iq), ("c", iq.ravel()), ("d", np.asfortranarray(iq).astype(">c16")), ("e", VALUES)):
        np.save(tmp_path / f"{name}.npy", array)
    np.savetxt(tmp_path / "f.csv", iq, delimiter=",")
    for name in ("a.cf32", "b.npy", "c.npy", "d.npy", "e.npy", "f.csv"):
        assert scores_of(model, tmp_path / name) == pytest.approx(np.square(VALUES).sum(axis=1)), name
    # Two complex samples of unit power are four real ones of half that, to a detector of white noise.
    assert scores_of(energy_detector(tmp_path), tmp_path / "a.cf32") == pytest.approx(2 * np.square(VALUES).sum(axis=1))
    with pytest.raises(npopt.InputError, match="complex samples"):
        scores_of(energy_detector(tmp_path, "known-signal"), tmp_path / "a.cf32")


def npy_bytes(array, tmp_path):
    np.save(tmp_path / "scratch.npy", array, allow_pickle=True)
    return (tmp_path / "scratch.npy").read_bytes()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN + "1,2,3\n", "line 4: 3 values"),
        ("a.csv", CLEAN.replace("0.125", "nan"), "line 2: a value is NaN"),
        ("a.csv", CLEAN.replace("0.125", ""), "line 2: a cell is empty"),
        ("a.csv", CLEAN.replace("1.5,", "oops,"), "line 1: 'oops' is not a number"),
        ("a.csv", "7,1,2,3,5\n", "line 1: 5 real values.*index"),
        ("a.csv", "1,234;5;6;7\n", "thousands separator"),
        ("a.csv", "1.234;5;6;7\n", "thousands separator"),
        ("a.csv", CLEAN.replace("0.125", "#DIV/0!"), "line 2: '#DIV/0!' is not"),
        ("a.csv", "#N/A,#N/A,#N/A,#N/A\n" + CLEAN, "line 1: '#N/A' is not"),
        ("a.csv", CLEAN + ",,,\n" + CLEAN, "line 4: a cell is empty"),
        ("a.csv", ",0,1,2\n" + CLEAN, "it is an index"),
        ("a.iq", np.arange(2000, 2400, dtype="<u2").tobytes(), "read as complex64"),
        ("a.npy", np.ones((4, 9)), "transposing"),
        ("a.csv", "1,5;2.5;6;7\n", "has a point"),
        ("a.csv", "I0,Q0,I1,Q1\n" + CLEAN, "alternate"),
        ("a.csv", "a,b,c,d\n", "no rows"),
        ("a.cf32", bytes(44), "cut short at row 2"),
        ("a.npy", np.ones((3, 5)), "5 real values, but the detector takes 4"),
        ("a.npy", np.where(VALUES == -1, np.inf, VALUES), "row 1 .*NaN or infinite"),
        ("a.npy", np.array([{}]), "object"),
        ("a.npy", np.zeros((9, 4)), "zeros"),
        ("a.npy", 0.8 * RNG(4).standard_normal((2000, 4)), "dB below the stated noise"),
        ("a.npy", "truncated", "cut short at row 2"),
        ("a.wav", b"", "name it .npy"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_bad_recordings_are_named_and_leave_no_output(tmp_path, name, content, message):
    if isinstance(content, np.ndarray):
        content = npy_bytes(content, tmp_path)
    elif isinstance(content, str):
        content = npy_bytes(VALUES, tmp_path)[:-9] if content == "truncated" else content.encode()
    (tmp_path / name).write_bytes(content)
    with pytest.raises(npopt.InputError, match=message):
        scores_of(energy_detector(tmp_path), tmp_path / name)
    assert not list(tmp_path.glob("*out*"))


@given(rows=st.integers(1, 10**7), log10_pfa=st.floats(-6, -1))
def test_the_rank_is_the_greatest_safe_one(rows, log10_pfa):
    pfa, rank = 10**log10_pfa, safe_rank(rows, 10**log10_pfa)
    assert binom.cdf(rank - 1, rows, pfa) <= 0.05 < binom.cdf(rank, rows, pfa)
    assert (rank > 0) == (rows >= rows_needed(pfa))


def test_calibration_keeps_its_guarantee_in_noise_of_another_shape(tmp_path):
    model, fresh, exceeded = energy_detector(tmp_path), 7 * RNG(0).laplace(size=(1_000_000, 4)), 0
    energies = np.sort(np.square(fresh).sum(axis=1))
    for seed in range(1, 101):
        np.save(tmp_path / "noise.npy", 7 * RNG(seed).laplace(size=(3000, 4)))
        found = npopt.calibrate(model, tmp_path / "noise.npy")
        true_pfa = np.mean(energies / found.noise_power > found.threshold)
        exceeded += true_pfa > 0.01
        assert true_pfa > 0.002
    assert exceeded <= binom.isf(0.001, 100, 0.05)
    np.save(tmp_path / "fresh.npy", fresh)
    assert npopt.detect(model, tmp_path / "fresh.npy").detection_rate.value == pytest.approx(true_pfa, abs=1e-5)
    by_itself = onnxruntime.InferenceSession(model).run(["detected"], {"samples": fresh.astype(np.float32)})[0]
    assert by_itself.mean() == pytest.approx(true_pfa, abs=1e-5)


def test_too_little_noise_is_refused_with_the_rows_needed(tmp_path):
    model = energy_detector(tmp_path, pfa=1e-6)
    before = model.read_bytes()
    np.save(tmp_path / "noise.npy", 3 * RNG(0).standard_normal((5000, 4)))
    assert "2_995_731" in command(tmp_path, "calibrate", model, "noise.npy", status=2).stderr
    assert model.read_bytes() == before
    model = energy_detector(tmp_path)
    assert 9 < npopt.detect(model, tmp_path / "noise.npy", noise=tmp_path / "noise.npy").noise_power < 9.5
    np.save(tmp_path / "few.npy", RNG(0).standard_normal((20, 4)))
    with pytest.raises(npopt.InputError, match="Record about"):
        npopt.detect(model, tmp_path / "noise.npy", noise=tmp_path / "few.npy")


def test_noise_of_another_kind_is_sent_to_calibrate(tmp_path):
    np.save(tmp_path / "noise.npy", RNG(0).laplace(size=(20_000, 4)))
    with pytest.raises(npopt.InputError, match="npopt calibrate"):
        npopt.detect(energy_detector(tmp_path), tmp_path / "noise.npy", noise=tmp_path / "noise.npy")


def test_a_detector_that_misses_strong_signals_is_found_out():
    scenario, threshold = npopt.make_scenario("known-signal", n=1), Threshold(2.0, 0.0)
    assert fading_snr_db(lambda z: z[:, 0], threshold, scenario, 10, seed=0) is None
    # The score drops past 10, which an amplitude of 8.9 (19 dB) reaches 14% of the time, and 7.5 (17.5 dB) 0.6%.
    assert fading_snr_db(lambda z: z[:, 0] * (z[:, 0] < 10), threshold, scenario, 10, seed=0) == 19
