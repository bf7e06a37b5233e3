"""Open MLflow's backend, mending the two things that a kill or a move can break in a database."""

import shutil
from pathlib import Path

import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient

from npopt.tracking.destination import default_database, is_database, sqlite_uri


def ensure_default_database(root: Path) -> str:
    """A kill while the schema is being made leaves a file that never opens, so it is built elsewhere."""
    path, workshop = default_database(root), root / "mlruns" / ".new-database"
    with FileLock(root / "mlruns" / ".database.lock"):
        if not path.exists():
            shutil.rmtree(workshop, ignore_errors=True)
            workshop.mkdir()
            MlflowClient(sqlite_uri(workshop / path.name)).search_experiments(max_results=1)
            (workshop / path.name).replace(path)
            shutil.rmtree(workshop)
    return sqlite_uri(path)


def open_client(uri: str) -> MlflowClient:
    if is_database(uri) and not uri.startswith("sqlite"):
        # MLflow would go on trying a database that is down for two minutes.
        _engine(uri).connect().close()
    return MlflowClient(uri)


def _engine(uri: str) -> sqlalchemy.Engine:
    return sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)


def move_artifacts(uri: str, experiment_id: str, old: str, new: str) -> None:
    """MLflow stores absolute artifact paths, and has no call that changes them."""
    with _engine(uri).begin() as connection:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            connection.execute(
                sqlalchemy.text(
                    f"UPDATE {table} SET {column} = replace({column}, :old, :new) WHERE experiment_id = :id"
                ),
                {"old": old, "new": new, "id": int(experiment_id)},
            )
