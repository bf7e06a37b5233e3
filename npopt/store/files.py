"""Files that are either whole or absent, whenever the process dies."""

import os
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from npopt.errors import NpoptError

Model = TypeVar("Model", bound=BaseModel)


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_model(path: Path, model: BaseModel) -> None:
    write_whole(path, model.model_dump_json(by_alias=True).encode())


def read_model(path: Path, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(path.read_bytes())
    except ValidationError as refusal:
        problem = refusal.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise NpoptError(f"{path} is damaged ({where} {problem['msg']}). Restore it from a copy.") from None
