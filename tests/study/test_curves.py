"""Curves and lists of SNRs, against the energy detector's exact P_D."""

import csv
import io

import numpy as np
import pytest
from hand_made import energy_detector
from scipy.stats import chi2
from warm import npopt as command

import npopt
from npopt.cli import curves
from npopt.detector.model import Detector


def exact_pd(pfa, snr_db):
    return chi2.sf(chi2.isf(pfa, 4) / (1 + 10 ** (snr_db / 10)), 4)


def test_curves_hold_every_detector_on_the_users_grid(finished, capsys):
    printed = command(finished, "curves", "tiny", "--pfa", "1e-5,1e-2", "--snr-db", "-3:9:6", "--format", "csv").stdout
    text = list(csv.DictReader(io.StringIO(printed)))
    rows = [{key: value if key in ("curve", "detector") else float(value) for key, value in r.items()} for r in text]
    assert [row["detector"] for row in rows[::5]] == ["measured", "theory", "classical", "optimal"]
    assert [row["pfa"] for row in rows[:5]] == [1e-5, 1e-2, 1e-3, 1e-3, 1e-3]
    assert [row["snr_db"] for row in rows[2:5]] == [-3, 3, 9]
    for row in rows:
        exact, reach = exact_pd(row["pfa"], row["snr_db"]), row["pd_high"] - row["pd_low"]
        assert row["pd"] <= exact + reach + 1e-12 and reach < 0.045
        assert row["detector"] in ("measured", "theory") or row["pd"] >= exact - reach - 1e-12

    curves.show(rows, dict.fromkeys(("measured", "theory", "classical", "optimal"), r"50% & a_b \x"), "latex")
    latex = capsys.readouterr().out
    assert latex.count(r"\begin{tabular}{rcccc}") == 2 and r"50\% \& a\_b \textbackslash{}x" in latex
    assert f"$10^{{-5}}$ & {rows[0]['pd']:.3f} [" in latex


@pytest.mark.parametrize("text", ["a", "3:1:1", "0:1:0", "0:1e9:1", "1:2:3:4", "nan", "1e-4:0.1:10"])
def test_a_bad_grid_is_refused(text):
    assert curves.parse_grid("--snr-db", ["0:0.3:0.1, 5", "7:8"]) == [0, 0.1, 0.2, 0.3, 5, 7, 8]
    with pytest.raises(npopt.InputError, match="START:STOP:STEP"):
        curves.parse_grid("--snr-db", [text])


def test_evaluate_takes_an_onnx_path_and_a_list_of_snrs(tmp_path):
    path, scenario = energy_detector(tmp_path), npopt.make_scenario(n=4)
    Detector.load(path).updated(calibrated_feature_power=9.0, calibrated_offset=(5.0,)).save(path)
    found = npopt.evaluate(path, scenario, pfa=1e-6, snr_db=np.arange(0, 20, 6))
    assert [each.snr_db for each in found] == [0, 6, 12, 18]
    for each in found:
        assert abs(each.pd - exact_pd(1e-6, each.snr_db)) < np.ptp(each.pd_ci) < 0.02
    with pytest.raises(npopt.InputError, match="rows, 16"):
        npopt.evaluate(str(path), npopt.make_scenario(n=16), pfa=1e-3, snr_db=0)
