"""The default MLflow database, damaged or out of date."""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import mlflow.store
import psutil
import pytest
import sqlalchemy
from alembic import command
from alembic.config import Config
from driving import assert_mirrored, mirror, mlflow_client, mlflow_runs, npopt
from mlflow.store.tracking.dbmodels.initial_models import Base

from npopt.core.errors import InputError, NpoptError
from npopt.settings.reading import load_study
from npopt.store.record import Record, writing
from npopt.tracking.database import ensure_default_database


def add_own_run(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript("""
            INSERT INTO experiments (experiment_id, name, artifact_location, lifecycle_stage)
                VALUES (77, 'mine', 'elsewhere', 'active');
            INSERT INTO runs (run_uuid, user_id, status, start_time, lifecycle_stage, artifact_uri, experiment_id)
                VALUES ('abc', 'me', 'FINISHED', 1, 'active', 'elsewhere', 77);
            INSERT INTO params (key, value, run_uuid) VALUES ('alpha', '0.5', 'abc');
        """)


def trials(folder):
    return [trial.row() for trial in Record(folder, "tiny").cells[0].trials()]


def own_params(folder):
    return [run.data.params for run in mlflow_runs(mlflow_client(folder), "mine")]


def test_a_truncated_database_is_rebuilt_with_what_survives_of_the_users_own(copied, monkeypatch):
    # A pooled connection would go on reading the file that was set aside.
    monkeypatch.setenv("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")
    path = copied / "mlflow.db"
    path.unlink()
    ensure_default_database(copied, print)
    add_own_run(path)
    mirror(copied)
    whole = path.read_bytes()
    # The last cut leaves the user's run, and some of npopt's runs in pieces.
    for count, kept in enumerate([0, 10, len(whole) * 6 // 10, len(whole) - 100, len(whole) - 40_000], start=1):
        path.write_bytes(whole[:kept])
        ensure_default_database(copied, print)
        assert (copied / f"mlflow.db.damaged-{count}").read_bytes() == whole[:kept]
        with closing(sqlite3.connect(path)) as database:
            assert database.execute("SELECT name FROM experiments").fetchall().count(("mine",)) == (kept > 10)
    path.write_bytes(whole[:kept])
    err = npopt(copied, "run", "tiny.toml").stderr
    assert "kept as mlflow.db.damaged-6" in err and "behind" not in err
    assert_mirrored(mlflow_client(copied), trials(copied))
    assert own_params(copied) == [{"alpha": "0.5"}]
    client = mlflow_client(copied)
    assert len(client.search_logged_models([client.get_experiment_by_name("tiny").experiment_id])) == 1


def test_a_database_of_an_older_mlflow_is_upgraded(copied):
    path = copied / "mlflow.db"
    path.unlink()
    engine = sqlalchemy.create_engine("sqlite://", creator=lambda: sqlite3.connect(path))
    Base.metadata.create_all(engine)
    scripts = Path(mlflow.store.__file__).with_name("db_migrations")
    config = Config(scripts / "alembic.ini")
    config.set_main_option("script_location", str(scripts))
    with engine.begin() as config.attributes["connection"]:
        command.upgrade(config, "+20")
    engine.dispose()
    add_own_run(path)
    old = path.read_bytes()
    ensure_default_database(copied, print)
    mirror(copied)
    assert (copied / "mlflow.db.older-1").read_bytes() == old
    assert own_params(copied) == [{"alpha": "0.5"}]
    assert_mirrored(mlflow_client(copied), trials(copied))


def test_a_database_of_a_newer_mlflow_is_left_alone(copied):
    with closing(sqlite3.connect(copied / "mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(NpoptError, match="newer MLflow"):
        ensure_default_database(copied, print)
    assert not list(copied.glob("mlflow.db.*"))


def test_no_open_file_is_moved_or_deleted(tmp_path, monkeypatch):
    """Windows refuses both."""
    touched = []

    def watch(name):
        real = getattr(os, name)

        def checked(path, *arguments, **options):
            # filelock minds the system itself.
            if "filelock" not in sys._getframe(2).f_code.co_filename:
                touched.append(Path(path).name)
                held = [Path(file.path) for file in psutil.Process().open_files()]
                assert Path(path).name not in [each.name for each in held if each.is_relative_to(tmp_path)]
            return real(path, *arguments, **options)

        monkeypatch.setattr(os, name, checked)

    for name in ("rename", "replace", "unlink"):
        watch(name)
    with pytest.raises(InputError), writing(tmp_path, load_study("quick"), print):
        raise InputError
    ensure_default_database(tmp_path, print)
    os.truncate(tmp_path / "mlflow.db", 5000)
    ensure_default_database(tmp_path, print)
    assert {"mlflow.db", ".driver.lock"} <= set(touched) and not (tmp_path / "mlruns/studies/quick").exists()


@pytest.mark.parametrize("cache", ["new", "damaged", "unwritable"])
def test_a_new_database_is_whole_whatever_the_machines_cache_holds(tmp_path, monkeypatch, cache):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    if cache == "unwritable":
        (tmp_path / "cache").touch()
    if cache == "damaged":
        (tmp_path / "cache/npopt").mkdir(parents=True)
        (tmp_path / f"cache/npopt/mlflow-{mlflow.__version__}.db").write_bytes(b"cut short")
    for name in ("first", "second")[: 1 + (cache == "new")]:
        (tmp_path / name / "mlruns").mkdir(parents=True)
        client = mlflow.MlflowClient(ensure_default_database(tmp_path / name, pytest.fail))
        client.create_experiment(name, str(tmp_path))
        assert {each.name for each in client.search_experiments()} == {"Default", name}
