"""MLflow's writes to SQLite, joined into one commit."""

import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from driving import mlflow_client
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from sqlalchemy import Engine, event
from sqlalchemy.orm import Session

from npopt.tracking import commits


@pytest.fixture
def client(copied):
    commits.allow_joint_commits()
    yield mlflow_client(copied)
    event.remove(Engine, "do_connect", commits._join)
    event.remove(Session, "do_orm_execute", commits._skip_repeated_pragma)


def test_a_block_lands_whole_or_not_at_all_and_mlflow_still_undoes_its_own_steps(client, copied):
    def stored():
        with closing(sqlite3.connect(copied / "mlflow.db")) as other:
            return other.execute("SELECT name FROM runs WHERE experiment_id = 0").fetchall()

    with pytest.raises(KeyError), commits.one_commit():
        client.create_run("0", run_name="lost")
        raise KeyError
    with commits.one_commit():
        run_id = client.create_run("0", run_name="kept").info.run_id
        old, new = Metric("loss", 2.0, 1, 0), Metric("loss", 1.0, 1, 1)
        client.log_batch(run_id, [old], [Param("alpha", "1")])
        # MLflow meets the duplicate half-way through, rolls back and tries again without it.
        client.log_batch(run_id, [new, old])
        with pytest.raises(MlflowException, match="Changing param values"):
            client.log_batch(run_id, params=[Param("beta", "2"), Param("alpha", "3")])
        assert stored() == []
    assert stored() == [("kept",)]
    data = client.get_run(run_id).data
    assert (data.params, data.metrics) == ({"alpha": "1"}, {"loss": 1.0})
    assert sorted(metric.step for metric in client.get_metric_history(run_id, "loss")) == [0, 1]


def test_each_block_sets_mlflows_pragmas_once_and_they_hold_throughout(client):
    statements = []

    def note(_connection, _cursor, statement, *_):
        statements.append(statement)

    client.create_run("0", run_name="Upper")
    event.listen(Engine, "before_cursor_execute", note)
    try:
        for _ in range(2):
            with commits.one_commit():
                # SQLite's LIKE ignores case unless a pragma says otherwise.
                found = [len(client.search_runs(["0"], f"run_name LIKE '{name}%'")) for name in ("Up", "up", "Up")]
            assert found == [1, 0, 1]
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    pragmas = Counter(statement for statement in statements if statement.startswith("PRAGMA"))
    assert set(pragmas.values()) == {2}
