"""A study's folder: who may write to it, and whether new settings may continue it."""

import hashlib
import shutil
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from npopt.errors import InputError
from npopt.results import Stored
from npopt.settings.messages import shown
from npopt.settings.reading import flattened, load_study
from npopt.settings.study import CHANGEABLE_KEYS, Cell, Study
from npopt.store.cell import REPORT_PAGE, CellRecord
from npopt.store.files import read_model, write_model

FORMAT = 1
DRIVER_LOCK = ".driver.lock"


class _Version(Stored):
    format: int


class Header(_Version):
    id: str
    study: Study


def studies_folder(root: Path) -> Path:
    return root / "mlruns" / "studies"


def stored_names(root: Path) -> list[str]:
    """The studies in a working folder, the one most lately run coming last."""
    headers = sorted(studies_folder(root).glob("*/study.json"), key=lambda path: path.stat().st_mtime)
    return [header.parent.name for header in headers]


class Record:
    """`root` is the working folder, which holds `mlruns/` and `mlflow.db`."""

    def __init__(self, root: Path, name: str) -> None:
        self.root, self.name, self.folder = root, name, studies_folder(root) / name
        path = self.folder / "study.json"
        if (version := read_model(path, _Version).format) > FORMAT:
            raise InputError(
                f"The study {name} is stored in format {version}, and this npopt reads up to format {FORMAT}. "
                "Upgrade npopt to open it."
            )
        header = read_model(path, Header)
        self.id, self.study = header.id, header.study
        self.cells = [
            CellRecord(self.folder / f"cell-{index}" if self.study.is_sweep else self.folder, index, cell)
            for index, cell in enumerate(self.study.cells)
        ]
        self.report_page = self.folder / REPORT_PAGE
        self.mirror_behind = self.folder / ".mirror-behind"

    def has_trials(self) -> bool:
        return self.cells[0].trial_count() > 0

    def is_being_run(self) -> bool:
        try:
            with FileLock(self.folder / DRIVER_LOCK, blocking=False):
                return False
        except Timeout:
            return True

    def cell(self, index: int | None) -> CellRecord:
        if index is None and not self.study.is_sweep:
            return self.cells[0]
        if not self.study.is_sweep and index != 0:
            raise InputError(f"--cell {index}: {self.name} is not a sweep, so leave it out.")
        if index is None or not 0 <= index < len(self.cells):
            listed = "\n".join(f"  {cell.index}: {cell.label}" for cell in self.cells)
            raise InputError(f"Choose one of the cells of {self.name} with --cell:\n{listed}")
        return self.cells[index]


def find_record(root: Path, name: str) -> Record:
    """Open a stored study by its name, or by the path of its study file."""
    if name.endswith(".toml") and Path(name).is_file():
        name = load_study(name).name
    names = stored_names(root)
    if (name := unicodedata.normalize("NFC", name)) in names:
        return Record(root, name)
    known = f"The studies here: {', '.join(names)}." if names else "Start one with `npopt run`."
    raise InputError(f"There is no study named {shown(name)} in {root}. {known}")


@contextmanager
def writing(root: Path, study: Study) -> Iterator[Record]:
    """Start or continue the study as its only driver. The system frees the lock if the process dies."""
    folder = studies_folder(root) / study.name
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / DRIVER_LOCK).acquire(timeout=0.2)
    except Timeout:
        raise InputError(
            f"The study {study.name} is already being run by another process. Wait for it, or stop it first."
        ) from None
    with held:
        for leftover in folder.rglob(".*.partial"):
            leftover.unlink(missing_ok=True)
        identity = uuid.uuid4().hex
        if (folder / "study.json").exists():
            stored = Record(root, study.name)
            if stored.has_trials():
                identity, study = stored.id, _continuing(stored, study)
            elif stored.study != study:
                # Nothing was trained under the old settings, so the new ones simply replace them.
                for cell in stored.cells:
                    cell.theory_table.unlink(missing_ok=True)
        write_model(folder / "study.json", Header(format=FORMAT, id=identity, study=study))
        record = Record(root, study.name)
        try:
            yield record
        except InputError:
            if not record.has_trials():
                shutil.rmtree(folder)
            raise


def _fixed_keys(study: Study) -> dict[str, Any]:
    """The settings that decide the trials, the first cell speaking for those that are not swept."""
    keys = dict(flattened(study.cells[0].settings.model_dump(mode="json", by_alias=True)))
    keys = {key: value for key, value in keys.items() if not key.startswith(CHANGEABLE_KEYS)}
    if source := keys.pop("scenario.source", None):
        keys["the checksum of the scenario's Python file"] = hashlib.sha256(source.encode()).hexdigest()[:12]
    for key in study.cells[0].swept:
        keys.pop(key, None)
        values = [cell.swept[key] for cell in study.cells]
        keys[f"sweep.{key}"] = [value for at, value in enumerate(values) if value not in values[:at]]
    return keys | ({"the order of [sweep]": list(study.cells[0].swept)} if study.is_sweep else {})


def _continuing(stored: Record, study: Study) -> Study:
    old, new = _fixed_keys(stored.study), _fixed_keys(study)
    if changed := [key for key in old | new if old.get(key) != new.get(key)]:
        lines = "".join(f"\n  {key}: was {shown(old.get(key))}, now {shown(new.get(key))}" for key in changed)
        raise InputError(
            f"The study {study.name} was started with other settings:{lines}\n"
            "Give these settings a new name with --set name=NEW, or restore the old values to continue."
        )
    cells = []
    for cell, kept in zip(study.cells, stored.cells, strict=True):
        # A lower total never throws trials away.
        total = max(cell.settings.search.trials, kept.trial_count())
        search = cell.settings.search.model_copy(update={"trials": total})
        cells.append(Cell(swept=cell.swept, settings=cell.settings.model_copy(update={"search": search})))
    return Study(cells=tuple(cells))
