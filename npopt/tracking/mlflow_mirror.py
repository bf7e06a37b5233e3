"""Bring MLflow up to date with the record. Any step may be cut short, and doing it again finishes it."""

import hashlib
import re
import tempfile
import time
from pathlib import Path

from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from npopt.store.cell import CellRecord
from npopt.store.record import Record
from npopt.study.result import StudyResult
from npopt.tracking import entries
from npopt.tracking.database import move_artifacts, open_client
from npopt.tracking.destination import is_database
from npopt.tracking.entries import Entry

PARENT = "mlflow.parentRunId"
# Tags on a parent run that say how far the mirror has come.
MIRRORED_TRIALS, MIRRORED_REPORT = "npopt.mirrored_trials", "npopt.mirrored_report"
# MLflow's limits.
LONGEST_NAME, LONGEST_VALUE = 250, 6000


class MlflowMirror:
    def __init__(self, record: Record, uri: str) -> None:
        self.record, self.uri, self.client = record, uri, open_client(uri)
        self.artifacts = record.root / "mlruns" / "artifacts" / record.id if is_database(uri) else None
        self.experiment_id = self._experiment()

    def _experiment(self) -> str:
        """The experiment is known by a tag, so that one of the user's with the same name is never touched."""
        client, record = self.client, self.record
        location = self.artifacts.as_uri() if self.artifacts else None
        found = client.search_experiments(ViewType.ALL, filter_string=f"tags.`npopt.study` = '{record.id}'")
        if not found:
            taken = client.get_experiment_by_name(record.name)
            name = f"{record.name} (npopt {record.id[:8]})" if taken else record.name
            return str(client.create_experiment(name, location, entries.experiment_tags(record)))
        experiment = found[0]
        if experiment.lifecycle_stage != "active":
            client.restore_experiment(experiment.experiment_id)
        if location and experiment.artifact_location != location:
            move_artifacts(self.uri, experiment.experiment_id, experiment.artifact_location, location)
        return str(experiment.experiment_id)

    def sync(self, cell: CellRecord, running: bool) -> None:
        tags = {"npopt.cell": str(cell.index)}
        parent = self._parent(cell.label[:LONGEST_NAME] or self.record.name, tags)
        if not running or MIRRORED_TRIALS not in parent.data.tags:
            self._log(parent.info.run_id, entries.study_entry(cell.settings))
        self._trials(cell, parent)
        finished = cell.report_page.exists() and cell.confirmation() is not None
        verdict = parent.data.tags.get("npopt.verdict")
        if finished and self._report_is_behind(parent, cell.report_page):
            self._findings(result := StudyResult.load(cell), parent.info.run_id)
            self._model(cell, parent.info.run_id)
            self._report(parent, cell.report_page)
            verdict = result.verdict
        ended = "FAILED" if verdict == "failed" else "FINISHED"
        status = ended if finished else "RUNNING" if running else "KILLED"
        if parent.info.status != status:
            self.client.set_terminated(parent.info.run_id, status)

    def sync_sweep(self) -> None:
        """A sweep's table and figure get a run of their own."""
        if self.record.study.is_sweep and self.record.report_page.exists():
            run = self._parent(f"{self.record.name}: all cells", {"npopt.cell": "all"})
            if self._report_is_behind(run, self.record.report_page):
                self.client.set_terminated(run.info.run_id)
                self._report(run, self.record.report_page)

    def _find(self, tags: dict[str, str], view: int = ViewType.ALL) -> list[Run]:
        query = " AND ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        return list(self.client.search_runs([self.experiment_id], query, view, max_results=50_000))

    def _parent(self, name: str, tags: dict[str, str]) -> Run:
        found = self._find(tags)
        if found and found[0].info.lifecycle_stage != "active":
            for run in (found[0], *self._find({PARENT: found[0].info.run_id}, ViewType.DELETED_ONLY)):
                if run is found[0] or "npopt.trial" in run.data.tags:
                    self.client.restore_run(run.info.run_id)
        return found[0] if found else self.client.create_run(self.experiment_id, tags=tags, run_name=name)

    def _log(self, run_id: str, entry: Entry, time_ms: int | None = None) -> None:
        time_ms = time_ms or int(time.time() * 1000)
        metrics = [Metric(name, value, time_ms, 0) for name, value in entry.metrics.items()]
        metrics += [Metric("training_loss", loss, time_ms, step) for step, loss in entry.loss_curve]
        params = [Param(_legal_key(name), str(value)[:LONGEST_VALUE]) for name, value in entry.params.items()]
        self.client.log_batch(run_id, metrics, params, [RunTag(k, str(v)) for k, v in entry.tags.items()])

    def _trials(self, cell: CellRecord, parent: Run) -> None:
        parent_id, start = parent.info.run_id, int(parent.data.tags.get(MIRRORED_TRIALS, 0))
        # Runs are made in order, so once one is missing, all the later ones are.
        may_exist = True
        for stored in cell.rounds(start):
            fresh = [trial for trial in stored.trials if trial.number >= start]
            for trial in fresh:
                identity = {"npopt.trial": str(trial.number), PARENT: parent_id}
                found = self._find(identity) if may_exist else []
                may_exist = bool(found)
                if found and (found[0].info.status != "RUNNING" or found[0].info.lifecycle_stage != "active"):
                    continue
                entry = entries.trial_entry(cell, stored, trial)
                # Tags cost far less when the run is created with them.
                tags, entry.tags = identity | entry.tags, {}
                name = f"trial {trial.number}"
                run = found[0] if found else self.client.create_run(self.experiment_id, stored.started_ms, tags, name)
                self._log(run.info.run_id, entry, stored.finished_ms)
                status = "FAILED" if trial.failed else "FINISHED"
                self.client.set_terminated(run.info.run_id, status, stored.finished_ms)
            if fresh:
                self.client.set_tag(parent_id, MIRRORED_TRIALS, fresh[-1].number + 1)

    def _findings(self, result: StudyResult, parent_id: str) -> None:
        self._log(parent_id, entries.findings_entry(result))
        self._retag(parent_id, "npopt.pareto", "true", {trial.number for trial in result.pareto_front})
        self._retag(
            parent_id, "npopt.pick", "measured", set() if result.failed else {result.confirmation.measured_trial}
        )
        for stale in self._find({"npopt.stage": "final", PARENT: parent_id}, ViewType.ACTIVE_ONLY):
            self.client.set_terminated(stale.info.run_id)
            self.client.delete_run(stale.info.run_id)
        for role, entry in entries.pick_entries(result).items():
            tags = {"npopt.stage": "final", "npopt.pick": role, PARENT: parent_id}
            run = self.client.create_run(self.experiment_id, tags=tags, run_name=f"{role}, confirmed")
            self._log(run.info.run_id, entry)
            self.client.set_terminated(run.info.run_id)

    def _model(self, cell: CellRecord, run_id: str) -> None:
        """The pick's detector as an MLflow model. Naming its requirements spares MLflow a slow search."""
        if not (files := cell.detector.files()):
            return
        import mlflow.onnx
        import onnx

        with tempfile.TemporaryDirectory() as scratch:
            folder = str(Path(scratch, "detector"))
            mlflow.onnx.save_model(
                onnx.load(files[0]),
                folder,
                pip_requirements=["onnx", "onnxruntime"],
                onnx_execution_providers=["CPUExecutionProvider"],
                save_as_external_data=False,
            )
            self.client.log_artifacts(run_id, folder, "detector")
        self.client.set_tag(run_id, "npopt.model_uri", f"runs:/{run_id}/detector")

    def _retag(self, parent_id: str, key: str, value: str, numbers: set[int]) -> None:
        """Leave the tag on the trials with these numbers, and on no others."""
        tagged = self._find({key: value, PARENT: parent_id}, ViewType.ACTIVE_ONLY)
        holders = {int(r.data.tags["npopt.trial"]): r for r in tagged if "npopt.trial" in r.data.tags}
        for number in holders.keys() - numbers:
            self.client.delete_tag(holders[number].info.run_id, key)
        for number in numbers - holders.keys():
            for run in self._find({"npopt.trial": str(number), PARENT: parent_id}, ViewType.ACTIVE_ONLY):
                self.client.set_tag(run.info.run_id, key, value)

    def _report_is_behind(self, run: Run, page: Path) -> bool:
        lost = self.artifacts and not (self.artifacts / run.info.run_id / "artifacts" / page.name).exists()
        return bool(lost) or run.data.tags.get(MIRRORED_REPORT) != _digest(page)

    def _report(self, run: Run, page: Path) -> None:
        self.client.log_artifacts(run.info.run_id, str(page.parent))
        self.client.set_tag(run.info.run_id, MIRRORED_REPORT, _digest(page))


def _digest(page: Path) -> str:
    """Of the report and the detector beside it, either of which may be made again."""
    parts = (page, page.parents[1] / "detector.onnx")
    return hashlib.sha256(b"".join(part.read_bytes() for part in parts if part.exists())).hexdigest()[:16]


def _legal_key(name: str) -> str:
    """A user's option may have any name. One that MLflow refuses is respelt, and a checksum keeps it distinct."""
    plain = re.sub(r"[^\w. -]+", "_", name)
    if plain == name and len(name) <= LONGEST_NAME:
        return name
    return f"{plain[: LONGEST_NAME - 7].rstrip('_')}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"
