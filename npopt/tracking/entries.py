"""What each MLflow run holds."""

import json
import math
import statistics
from dataclasses import dataclass, field
from typing import Any

from npopt.settings.reading import shown_settings
from npopt.settings.study import CHANGEABLE_KEYS, Settings
from npopt.store.cell import CellRecord
from npopt.store.record import Record
from npopt.study import narrative
from npopt.study.result import StudyResult
from npopt.tracking.destination import VIEW_NAME
from npopt.trials.results import Round, Trial


@dataclass
class Entry:
    params: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, Any] = field(default_factory=dict)
    loss_curve: list[tuple[int, float]] = field(default_factory=list)


def experiment_tags(record: Record) -> dict[str, str]:
    """Who owns the experiment, and the saved view of its runs table that `npopt ui` opens."""
    columns = [f"params.`{name}`" for name in record.cells[0].settings.space.searched()]
    columns += ["metrics.`delta_pd`", "metrics.`log10_sensitivity`", "tags.`npopt.pick`"]
    columns += ["params.`cell`"] * record.study.is_sweep
    view = {"orderByKey": "metrics.`delta_pd`", "orderByAsc": True, "selectedColumns": columns}
    return {
        "npopt.study": record.id,
        "mlflow.experimentKind": "custom_model_development",
        f"mlflow.sharedViewState.{VIEW_NAME}": json.dumps(view),
    }


def study_entry(settings: Settings) -> Entry:
    """MLflow never lets a parameter change, so the settings that may change are tags."""
    entry = Entry()
    for key, value in shown_settings(settings).items():
        (entry.tags if key.startswith(CHANGEABLE_KEYS) else entry.params)[key] = value
    return entry


def trial_entry(cell: CellRecord, stored: Round, trial: Trial) -> Entry:
    settings, params = cell.settings, trial.point.parameters()
    metrics = _numbers(trial.row(), skip={"number", *params})
    if trial.log10_sensitivity is not None:
        metrics["sensitivity"] = 10 ** min(trial.log10_sensitivity, 308)
        # Wider targets lower the objective without limit; this product shows what is left.
        metrics["log10_sensitivity_times_span"] = trial.log10_sensitivity + math.log10(trial.point.span)
    tags = {
        "npopt.origin": trial.origin,
        "npopt.seeds": " ".join(str(network.seed) for network in trial.networks),
        "npopt.environment": ", ".join(f"{name} {value}" for name, value in stored.environment.items()),
    }
    if trial.divergence:
        tags["npopt.diverged"] = trial.divergence[:4000]
    curves = [network.loss_curve for network in trial.networks if not network.diverged]
    losses = list(map(statistics.median, zip(*curves, strict=False)))
    steps = [settings.training.steps * (at + 1) // len(losses) for at in range(len(losses))]
    params |= {"seed": settings.seed} | ({"cell": cell.label} if cell.label else {})
    return Entry(params, metrics, tags, list(zip(steps, losses, strict=True)))


def pick_entries(result: StudyResult) -> dict[str, Entry]:
    picks = {
        role: pick for role, pick in result.findings.picks.items() if role in narrative.PICK_NAMES and not result.failed
    }
    cell = {"cell": result.label} if result.label else {}
    return {
        role: Entry(pick.point.parameters() | cell, _numbers(pick.to_dict(), skip=set(pick.point.parameters())))
        for role, pick in picks.items()
    }


def findings_entry(result: StudyResult) -> Entry:
    summary = result.to_dict()
    metrics = _numbers(summary)
    for role, entry in pick_entries(result).items():
        metrics |= {f"{role}_{name}": value for name, value in entry.metrics.items() if "delta_pd" in name}
    use = f"Use {narrative.describe_point(result.measured_pick.point)}: ΔP_D {result.measured_pick.delta_pd:.3f}."
    note = result.headline if result.failed else f"{result.headline}\n\n{use}"
    return Entry({}, metrics, {"npopt.verdict": result.verdict, "mlflow.note.content": note})


def _numbers(fields: dict[str, Any], skip: set[str] | None = None) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for name, value in fields.items():
        if name.endswith("_ci") and value:
            numbers |= {name.replace("_ci", "_low"): value[0], name.replace("_ci", "_high"): value[1]}
        elif isinstance(value, int | float) and name not in (skip or ()):
            numbers[name] = value
    return numbers
