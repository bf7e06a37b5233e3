"""The report, in a browser."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import npopt
from npopt.study.narrative import describe_point

FIGURES = ["why", "objectives", "pareto", "importances", "maps", "confirmation", "detection", "noise-power"]
# Each label's size on the screen, and whether its panel cuts it.
LABELS = """labels => labels.map(label => {
    const box = label.getBoundingClientRect(), panel = label.closest('svg').getBoundingClientRect();
    const scale = label.closest('svg').getScreenCTM().a;
    const cut = box.left < panel.left - 1 || box.right > panel.right + 1 || box.top < panel.top - 1;
    return [label.textContent, parseFloat(getComputedStyle(label).fontSize) * scale, cut];
})"""


@pytest.fixture
def opened(page, tmp_path):
    """Opens a report that has been copied away from its folder. It may ask for nothing, and raise nothing."""
    seen = []
    page.on("request", lambda request: seen.append(request.url))
    page.on("pageerror", seen.append)
    page.on("console", lambda message: seen.append(message.text))

    def open_report(folder, name):
        shutil.copy(folder / "mlruns/studies" / name / "report/report.html", tmp_path)
        page.goto(url)
        return npopt.load(name, folder=folder)

    url = (tmp_path / "report.html").as_uri()
    yield open_report
    assert {each for each in seen if not str(each).startswith("data:")} == {url}


def test_the_report_names_its_subject_and_explains_its_terms(finished, opened, page):
    result = opened(finished, "tiny")
    expect(page.locator(".verdict")).to_contain_text("16 sigmoid units with a linear output, trained by Adam")
    for text in (
        f"{describe_point(result.measured_pick.point)}, from trial {result.confirmation.measured_trial}.",
        "A Gaussian signal in white Gaussian noise (n = 4",
        "mlruns/studies/tiny/detector.onnx",
    ):
        assert text in page.locator("#answer").inner_text()
    assert {"Textbook point", "Regret", "Collapsed", "Trial"} <= {*page.locator("dt").all_inner_texts()}
    assert [figure.get_attribute("id") for figure in page.locator("figure:has(h2)").all()] == FIGURES
    for name in FIGURES:
        assert len(page.locator(f"#{name} .panels").get_attribute("aria-label").split()) > 5
        pdf = result.report.with_name(f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and (name == "maps" or b"/Subtype /Image" not in pdf)
    points = {pick.point for pick in result.findings.picks.values()}
    dots = page.locator('#confirmation use[style*="fill-opacity: 0.55"]')
    assert dots.count() == len(points) * result.settings.confirmation.seeds
    assert "up to 60 dB" in page.locator("#detection figcaption").inner_text()
    assert result.confirmation.curves["measured"].pd_by_snr_db[-1][0] == 60


def test_a_trial_answers_the_pointer_and_the_table_sorts(finished, opened, page):
    result = opened(finished, "tiny")
    worst = max(result.trials, key=lambda trial: trial.delta_pd.value)
    # The highest marker that matplotlib drew, found without the page's own list of points.
    markers = page.locator('#pareto g[clip-path] use:is([style*="#555555"], [style*="#909090"])')
    assert markers.count() == len(result.trials)
    min(markers.all(), key=lambda marker: float(marker.get_attribute("y"))).hover(force=True)
    for text in (f"Trial {worst.number},", describe_point(worst.point), f"{worst.delta_pd:.3f}"):
        expect(page.get_by_role("tooltip")).to_contain_text(text)

    by_tsnr = [str(trial.number) for trial in sorted(result.trials, key=lambda trial: trial.point.tsnr_db)]
    for heading, numbers in (("TSNR", by_tsnr), ("TSNR", by_tsnr[::-1]), ("Trial", list(map(str, range(20))))):
        page.get_by_role("button", name=heading).click()
        tsnrs_db = [result.trials[int(n)].point.tsnr_db for n in page.locator("#trials tbody th").all_inner_texts()]
        assert tsnrs_db == pytest.approx([result.trials[int(n)].point.tsnr_db for n in numbers], rel=1e-3)


@pytest.mark.parametrize("width_px", [1366, 390])
def test_nothing_is_cut_or_too_small(finished, finished_sweep, opened, page, width_px):
    page.set_viewport_size({"width": width_px, "height": 768})
    for folder, name, table in ((finished, "tiny", "#picks"), (finished_sweep, "swept", "#cells")):
        opened(folder, name)
        assert page.evaluate("document.documentElement.scrollWidth") <= width_px
        assert page.locator(table).evaluate("table => table.parentNode.scrollWidth <= table.parentNode.clientWidth")
        assert re.search(r"\d \[.*, .*\]", page.locator(table).inner_text())
        labels = page.eval_on_selector_all("figure text", LABELS)
        assert labels and [label for label in labels if label[1] < 11 or label[2]] == []


def test_links_lead_to_each_cell_and_back_and_to_every_file(finished_sweep, page):
    page.goto((finished_sweep / "mlruns/studies/swept/report/report.html").as_uri())
    for link, note in (("Cell 1", "cell 1 of"), ("a sweep", "The sweep swept")):
        for address in page.eval_on_selector_all("a[href]", "links => links.map(link => link.href)"):
            file, _, anchor = address.partition("#")
            assert Path.from_uri(file).is_file() and (not anchor or page.locator(f"#{anchor}").count() == 1)
        page.get_by_role("link", name=link, exact=True).click()
        expect(page.locator(".note").first).to_contain_text(note)


def test_a_printed_page_cuts_no_table(finished, opened, page):
    opened(finished, "tiny")
    # A4, less its margins.
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
    assert page.eval_on_selector_all(".scroll", "all => all.every(box => box.scrollHeight <= box.clientHeight + 1)")
