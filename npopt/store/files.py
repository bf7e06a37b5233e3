"""Files that are either whole or absent, whenever the process dies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

from pydantic import BaseModel, ValidationError

from npopt.errors import NpoptError

Model = TypeVar("Model", bound=BaseModel)


@contextmanager
def writing_whole(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with writing_whole(path) as file:
        file.write(content)


def write_model(path: Path, model: BaseModel) -> None:
    write_whole(path, model.model_dump_json(by_alias=True).encode())


def read_model(path: Path, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(path.read_bytes())
    except ValidationError as refusal:
        problem = refusal.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise NpoptError(f"{path} is damaged ({where} {problem['msg']}). Restore it from a copy.") from None
