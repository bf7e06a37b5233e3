"""What each kind of report holds. Each function returns the page, and the files that go beside it."""

import json
import shlex
from collections.abc import Sequence
from typing import Any

from npopt.report.drawing import Chart, Drawn, draw
from npopt.report.model_figures import model_charts
from npopt.report.noise_figures import noise_charts
from npopt.report.option_figures import option_charts
from npopt.report.overview import OVERVIEW_CHARTS, overview
from npopt.report.pick_figures import pick_charts
from npopt.report.search_figures import Searched, law_charts, search_charts
from npopt.report.sweep_figure import sweep_chart
from npopt.report.templates import fill
from npopt.settings.reading import shown_settings
from npopt.store.cell import OVERVIEW
from npopt.study.narrative import describe_scenario
from npopt.study.result import StudyResult
from npopt.study.result_tables import (
    advice_table,
    causes_table,
    objective_column,
    parameter_columns,
    parts_table,
    picks_table,
    strategies_table,
    trials_table,
)
from npopt.study.sweep_summary import claims_table, compromise_sentences, summaries, sweep_table
from npopt.study.tables import Table
from npopt.trials.problem import Problem

Rendered = tuple[str, dict[str, bytes]]


def draw_cell(job: tuple[Problem, StudyResult], _device: str) -> list[Drawn]:
    problem, result = job
    if result.failed:
        return []
    search, charts = Searched(problem, result.full_trials, result.findings.picks), list[Chart]()
    if not result.settings.is_one_point:
        charts = [*law_charts(search), *search_charts(search), *option_charts(result), *model_charts(search)]
    return list(map(draw, [*noise_charts(problem.noise, result), *charts, *pick_charts(problem, result)]))


def render_cell(problem: Problem, result: StudyResult, figures: Sequence[Drawn]) -> Rendered:
    summary, context = _portable(result.to_dict()), {"name": result.settings.name, "result": result}
    if result.failed:
        return _render("failed.html", [], {}, summary, **context)
    tables = {"picks": picks_table(result), "trials": trials_table(result.settings, result.trials)}
    tables |= {"strategies": strategies_table(result), "advice": advice_table(result)}
    tables |= {"causes": causes_table(result), "parts": parts_table(result)}
    context |= {"problem": problem, "settings": shown_settings(result.settings), **_detector(result)}
    columns = [objective_column(result.settings), *parameter_columns([result.measured_pick.point])]
    context["titles"] = [column.title for column in columns]
    return _render("cell.html", figures, tables, summary, **context)


def render_sweep(results: Sequence[StudyResult]) -> Rendered:
    context = {
        "name": results[0].settings.name,
        "results": results,
        "scenarios": len({describe_scenario(result.settings) for result in results}),
        "compromises": compromise_sentences(results),
    }
    tables = {"sweep": sweep_table(results), "claims": claims_table(results)}
    return _render(
        "sweep.html", [draw(sweep_chart(results))], tables, list(map(_portable, summaries(results))), **context
    )


def _detector(result: StudyResult) -> dict[str, Any]:
    """The detector's file, relative to the study's folder, unless it was refused; and the command that copies it."""
    cell = result.cell
    study, choice = (cell.folder.parent, f" --cell {cell.index}") if result.swept else (cell.folder, "")
    path = cell.folder.relative_to(study.parents[2]) / "detector.onnx"
    return {
        "detector_file": None if cell.detector.files() == [] else path.as_posix(),
        "exported": cell.exported(),
        "export_command": f"npopt export {shlex.quote(study.name)}{choice} --out detector.onnx",
    }


def _portable(summary: dict[str, Any]) -> dict[str, Any]:
    """The findings without the report's own path, since they travel with it."""
    return {key: value for key, value in summary.items() if key != "report"}


def _render(
    template: str, figures: Sequence[Drawn], tables: dict[str, Table], summary: object, **context: Any
) -> Rendered:
    files = {"findings.json": json.dumps(summary, indent=2).encode()}
    files |= {f"{name}.csv": table.csv().encode() for name, table in tables.items() if table.rows}
    for figure in figures:
        files |= figure.files
    if any(figure.chart.name in OVERVIEW_CHARTS for figure in figures):
        files[OVERVIEW] = overview(figures)
    return fill(template, figures=figures, tables=tables, **context), files
