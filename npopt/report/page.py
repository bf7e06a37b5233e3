"""Fill the report's templates. Each function returns the page, and the files that go beside it."""

import base64
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from npopt.report.pick_figures import pick_figures, sweep_figure
from npopt.report.search_figures import search_figures
from npopt.report.style import Drawn
from npopt.settings.reading import shown_settings
from npopt.study import narrative
from npopt.study.result import StudyResult
from npopt.study.sweep_summary import sweep_table
from npopt.trials.problem import Problem

_TEMPLATES = Environment(loader=PackageLoader("npopt.report", ""), autoescape=True, undefined=StrictUndefined)
_TEMPLATES.filters["base64"] = lambda content: base64.b64encode(content).decode()
_TEMPLATES.filters["spec"] = format

Rendered = tuple[str, dict[str, bytes]]


def render_cell(job: tuple[Problem, StudyResult], _device: str) -> Rendered:
    problem, result = job
    if result.failed:
        return _render("failed.html", [], _portable(result), name=result.settings.name, result=result)
    settings = shown_settings(result.settings)
    figures = [*search_figures(problem, result), *pick_figures(problem, result)]
    context = {"result": result, "problem": problem, "narrative": narrative, "settings": settings}
    return _render("cell.html", figures, _portable(result), name=result.settings.name, **context)


def render_sweep(results: Sequence[StudyResult]) -> Rendered:
    header, rows = sweep_table(results)
    verdicts = Counter(result.verdict for result in results)
    context = {
        "results": results,
        "header": header,
        "rows": rows,
        "verdicts": verdicts,
        "narrative": narrative,
    }
    summary = list(map(_portable, results))
    return _render("sweep.html", [sweep_figure(results)], summary, name=results[0].settings.name, **context)


def _portable(result: StudyResult) -> dict[str, Any]:
    """The findings without the report's own path, since they travel with it."""
    return {key: value for key, value in result.to_dict().items() if key != "report"}


def _render(template: str, figures: list[Drawn], summary: object, **context: Any) -> Rendered:
    files = {"findings.json": json.dumps(summary, indent=2).encode()}
    for figure in figures:
        files |= {f"{figure.name}.png": figure.png, f"{figure.name}.pdf": figure.pdf}
    return _TEMPLATES.get_template(template).render(figures=figures, **context), files
