import shutil
import signal

import psutil
import pytest
from driving import free_port, need, start, survivors, wait_until
from playwright.sync_api import expect, sync_playwright


@pytest.fixture
def page():
    chromium = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet).new_page(
            viewport={"width": 2200, "height": 1200}
        )


def test_the_report_opens_offline_by_itself(finished, tmp_path, page):
    report = shutil.copy(finished / "mlruns/studies/tiny/report/report.html", tmp_path)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"file://{report}")
    expect(page.locator(".verdict")).to_contain_text("16 sigmoid units with a linear output and the sampled prior")
    figures = page.eval_on_selector_all("figure", "all => all.map(f => [f.id, f.querySelector('img').naturalWidth])")
    assert dict(figures).keys() == {
        "objectives",
        "maps",
        "pareto",
        "importances",
        "confirmation",
        "detection",
        "noise-power",
    }
    assert min(dict(figures).values()) >= 1000
    assert [url for url in requests if not url.startswith("data:")] == [f"file://{report}"]


def test_the_ui_lands_on_the_runs_table(copied, page):
    process = start(copied, "ui", "--no-browser", "--port", free_port())
    try:
        link = (process.stdout.readline(), process.stdout.readline())[1].strip()
        pids = {each.pid for each in survivors(copied)}
        assert {c.laddr.ip for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"} == {"127.0.0.1"}
        page.goto(link)
        for text in ("trial 7", "measured, confirmed", "tsnr_db", "log10_sensitivity"):
            expect(page.locator(".ag-root").get_by_text(text, exact=True).first).to_be_visible(timeout=90_000)
    finally:
        process.send_signal(signal.SIGTERM)
        process.communicate()
    wait_until(lambda: not survivors(copied), 10)
