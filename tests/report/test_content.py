"""What the report and the terminal say, for studies of every shape."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import npopt
from npopt.cli.findings import show
from npopt.core.intervals import Estimate
from npopt.report import page
from npopt.report.drawing import draw
from npopt.report.surrogate import Surrogate
from npopt.study import narrative
from npopt.study.preparation import load_problem
from npopt.study.verdict import findings_of


@pytest.fixture
def without_files(monkeypatch):
    """The page alone is drawn in a third of the time."""
    monkeypatch.setattr(page, "draw", lambda chart: draw(chart, formats=()))


def test_a_comparison_point_cannot_be_taken_for_the_advice(finished, capsys):
    result = npopt.load("tiny", folder=finished)
    show(result, as_json=False)
    advice = result.findings.advice["tsnr"]
    for text in (" ".join(capsys.readouterr().out.split()), result.report.read_text()):
        use = text.index(narrative.describe_point(result.measured_pick.point))
        assert use < text.index(f"{advice.advised.tsnr_db:.1f} dB in place of {advice.other.tsnr_db:.1f} dB")
        assert f"holds the others at {narrative.describe_point(result.findings.picks['textbook'].point)}" in text


def test_a_study_with_no_analytic_objective_has_a_report_without_it(finished, without_files):
    result = npopt.load("tiny", folder=finished)
    undefined = {"analytic": None}
    trials = [trial.model_copy(update=undefined) for trial in result.trials]
    final = {role: result.confirmation.final[role].model_copy(update=undefined) for role in ("measured", "textbook")}
    confirmation = result.confirmation.model_copy(update={"final": final})
    findings = findings_of(result.settings, trials, confirmation)
    result = replace(result, trials=trials, confirmation=confirmation, findings=findings)
    job = load_problem(result.cell), result
    html, files = page.render_cell(*job, page.draw_cell(job, "cpu"))
    assert 'id="maps"' in html and 'id="pareto"' not in html and "Predicted" not in html
    assert files["overview.svg"].count(b"Measured: ") == 1


def test_a_users_text_stays_text(finished_sweep, without_files):
    label = "<script>$x$'</svg>"
    html, files = page.render_sweep([replace(r, label=label) for r in npopt.load("swept", folder=finished_sweep)])
    assert html.count("<script>") == 1 and b"<script>" not in files["overview.svg"]
    assert "&lt;script&gt;$x$'&lt;/svg&gt;</text>" in html


def test_the_report_needs_no_torch():
    script = "import sys, npopt.report; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_the_map_and_the_importances_see_a_negative_loss(finished):
    result = npopt.load("tiny", folder=finished)
    space = result.settings.space

    def winning(trial):
        outcome = trial.networks[0].model_copy(update={"delta_pd": Estimate.exact(-0.2 + trial.point.tsnr_db / 200)})
        return trial.model_copy(update={"networks": (outcome,)})

    surrogate = Surrogate(space, list(map(winning, result.trials)))
    assert surrogate.delta_pd(np.full((1, 4), 0.5))[0] == pytest.approx(-0.2 + 7.5 / 200, abs=0.03)
    assert surrogate.importances(4)[0].value > 0.8
