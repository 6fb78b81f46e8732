"""`Session`, in this process and as a notebook or an orchestrator would use it."""

import dataclasses
import logging
import re
import signal
import subprocess
import sys
import threading
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skippr
from conftest import ROOT, ids, parquet, without_nulls
from test_typed import EVERY_TYPE

OPENING = "import skippr\ns = skippr.Session(skippr.Config.discover().get_pipeline('p'))\n"


@pytest.fixture
def session(project):
    return skippr.Session(skippr.Config.load(project.root / "skippr.yml").get_pipeline("p"))


def python(project, code, **options):
    env = project.env | {"PYTHONPATH": str(ROOT / "python")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    project.processes.append(
        subprocess.Popen([sys.executable, "-c", code], cwd=project.root, env=env, **pipes | options)
    )
    return project.processes[-1]


def test_unsaved_config_runs_every_verb(project, monkeypatch, caplog):
    (project.root / "skippr.yml").unlink()
    monkeypatch.chdir(project.root)
    project.write("a.jsonl", ids(1, 2) + "?\n")
    config, events = skippr.Config(), []
    source = config.data_source("s", skippr.DataSourceFile(path="in"))
    sink = config.data_sink("o", skippr.DataSinkDuckdb(path="lake.duckdb"))
    session = skippr.Session(
        config.pipeline("p", skippr.Pipeline(data_source=source, data_sink=sink)),
        on_event=events.append,
    )
    assert session.doctor()["ok"] and session.df().num_rows == 0
    assert session.discover()["total_fields"] == 1
    with caplog.at_level(logging.INFO, "skippr"):
        closing = session.sync(once=True)
    assert (closing["total_rows"], closing["dead_letters"], closing) == (2, 1, events[-1])
    assert "committed 2 rows" in caplog.text and "is a dead letter" in caplog.text
    assert session.df().to_pydict() == {"id": [1, 2]}
    assert session.deadletters()["record"].to_pylist() == ["?"]
    assert session.query("SELECT max(id) AS top FROM p").to_pylist() == [{"top": 2}]
    assert not (project.root / "skippr.yml").exists()


def test_failures_are_exceptions_with_cause_and_fix(project, session):
    project.configure({"path": "missing"})
    assert session.doctor()["ok"] is False
    with pytest.raises(skippr.UnavailableError, match="cause: it does not exist") as caught:
        session.sync(once=True)
    assert caught.value.fix.startswith("create it") and caught.value.event["ok"] is False
    with pytest.raises(skippr.DataError, match="statement failed"):
        session.query("SELECT nothing")
    for namespace in "ab":
        session.write({"id": 1}, namespace)
    with pytest.raises(skippr.DataError, match="namespace=: a, b"):
        session.df()
    min(project.root.glob(".skippr/default/p/segments/*")).write_text("")
    with pytest.raises(skippr.StateError, match="damaged"):
        session.df("a")


def test_python_values_keep_their_meaning(session):
    @dataclasses.dataclass
    class Point:
        x: int

    same = {
        "s": "é\n",
        "big": 2**70,
        "f": 1.0,
        "yes": True,
        "d": Decimal("0.10"),
        "raw": b"\xff",
        "u": UUID(int=7),
    }
    same |= {
        "on": date(2026, 1, 2),
        "at": datetime(2026, 1, 2, tzinfo=UTC),
        "local": datetime(2026, 1, 2, 3),
        "t": time(1, 2),
    }
    others = {
        "point": Point(1),
        "took": timedelta(seconds=-1.5),
        "n": np.int32(3),
        7: (1, 2),
        "gap": pd.NaT,
    }
    session.write([same | others, {"f": float("inf"), "d": Decimal("1.125")}])
    first, second = without_nulls(session.df().to_pylist())
    assert first == same | {"point": {"x": 1}, "took": "-PT1.5S", "n": 3, "7": [1, 2]}
    assert second == {"f": float("inf"), "d": Decimal("1.125")}
    assert session.write([{"s": "\ud800"}, 5])["dead_letters"] == 2


def test_write_lands_all_or_nothing(project, session):
    project.configure(buffer_threshold_bytes=1000, limits={"first_load_bytes": 1000})

    def records(last):
        yield from ({"id": id, "pad": "x" * 100} for id in range(20_000))
        yield last()

    with pytest.raises(ZeroDivisionError):
        session.write(records(lambda: 1 / 0))
    with pytest.raises(skippr.DataError, match="cannot write a object"):
        session.write(records(lambda: {"id": object()}))
    assert project.rows() == []
    assert session.write(records(lambda: {"id": 0.5}))["total_rows"] == 20_001
    assert project.types()["id"] == "double"


def test_write_returns_when_the_sink_is_down_since_its_rows_are_durable(project, session):
    project.configure(sink={})
    (project.root / "out").write_text("")
    assert session.write({"id": 1})["undelivered_rows"] == 1
    (project.root / "out").unlink()
    session.write([{"id": 2}])
    assert project.duckdb("SELECT id FROM {sink} ORDER BY 1") == [(1,), (2,)]


def test_write_replaces_its_own_namespace_alone(duck_file, session):
    duck_file.configure(write_mode="replace")
    for namespace, id in [("a", 1), ("b", 2), ("a", 3)]:
        session.write({"id": id}, namespace)
    assert [session.df(name).to_pylist() for name in "ab"] == [[{"id": 3}], [{"id": 2}]]


@pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch]
)
def test_frames_land_with_their_types(session, frame):
    columns = {"Id": [1, 2], "code": ["2026-01-01", None], "x": [0.5, None]}
    session.write(frame(columns))
    assert session.df().to_pydict() == {name.lower(): own for name, own in columns.items()}


def test_unnamed_pandas_index_lands_unless_it_only_numbers_the_rows(session):
    by_day = pd.DataFrame({"v": [1]}, index=[date(2026, 3, 1)])
    session.write(by_day, "days")
    assert session.df("days").to_pylist() == [{"index": date(2026, 3, 1), "v": 1}]
    session.write(pd.concat({"lyon": pd.DataFrame({"v": [1]})}), "cities")
    assert session.df("cities").to_pylist() == [{"level_0": "lyon", "v": 1}]


def test_pandas_index_mixed_columns_and_chunks(session):
    session.write(
        pd.DataFrame({"v": [1, "a", None]}, index=pd.Index([7, 8, 9], name="id")), "mixed"
    )
    assert without_nulls(session.df("mixed").to_pylist()) == [
        {"id": 7, "v": 1},
        {"id": 8, "v_string": "a"},
        {"id": 9},
    ]
    session.write((pd.DataFrame({"v": [value]}, index=[5]) for value in (1, 2.5)), "chunks")
    assert session.df("chunks").to_pydict() == {"v": [1.0, 2.5]}


@pytest.mark.parametrize("name", EVERY_TYPE)
def test_batch_gives_the_rows_that_its_parquet_file_would(project, session, name):
    columns = {"id": pa.array([1, 2]), "v": EVERY_TYPE[name]}
    project.write("a.parquet", parquet(columns))
    session.sync(once=True)
    session.write(pa.table(columns), "direct")
    assert session.df("direct").equals(session.df("p"))


def test_batches_that_do_not_fit_follow_the_rules_in_their_order(project, duck_file, session):
    duck_file.configure(
        write_mode="merge", primary_key="id", buffer_threshold_bytes=1, lineage=True
    )
    rows = pa.table({"id": [1, None, 1, 2], "v": [1, 2, 3, 4]})
    assert session.write(pa.Table.from_batches(rows.to_batches(1)))["dead_letters"] == 1
    session.write(pa.table({"id": [3], "v": ["x"]}))
    assert duck_file.sql("SELECT id, v, v_string, _skippr_source FROM p ORDER BY 1") == [
        (1, 3, None, "python"),
        (2, 4, None, "python"),
        (3, None, "x", "python"),
    ]


def test_reader_streams_and_can_be_left(session):
    session.write(pa.table({"id": range(100_000)}))
    assert 0 < session.reader().read_next_batch().num_rows < 100_000
    assert sum(batch.num_rows for batch in session.reader()) == 100_000


def test_other_threads_run_during_a_sync(project, session):
    project.configure(sync_frequency_seconds=1)

    def stop_at_the_row(event):
        if event["event"] == "namespace_discovered":
            raise InterruptedError

    threading.Timer(0.3, project.write, ["a.jsonl", ids(1)]).start()
    with pytest.raises(InterruptedError):
        skippr.Session(session.pipeline, on_event=stop_at_the_row).sync()
    assert session.sync(once=True)["total_rows"] == 0


def test_ctrl_c_stops_a_sync_cleanly(project):
    project.write("a.jsonl", ids(1))
    # A suite that a shell starts in the background inherits SIGINT as ignored, and so would this.
    as_in_a_terminal = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    code = "try: s.sync()\nexcept KeyboardInterrupt: print(s.sync(True)['ok'], len(s.df()))"
    process = python(project, as_in_a_terminal + OPENING + code)
    project.wait_for_rows(1)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30) == ("True 1\n", "")


def test_forked_child_can_write(project):
    code = "import os\ns.write({'id': 1})\nif os.fork(): os.wait()\nelse: s.write({'id': 2})"
    assert python(project, OPENING + code).wait(30) == 0
    assert project.ids() == [1, 2]


def test_progress_shows_when_asked(project, session, capsys, monkeypatch):
    monkeypatch.setattr("skippr._progress.REDRAW_SECONDS", 0)
    project.write("a.jsonl", ids(1, 2))
    skippr.Session(session.pipeline, progress=True).sync(once=True)
    assert "p: 100% of 0 MB, 2 records" in capsys.readouterr().err


def test_manual_runs_as_written_and_passes_mypy(project):
    page = (ROOT / "docs/python.md").read_text().split("## Under an orchestrator")[0]
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    (project.root / "skippr.yml").unlink()
    output, errors = python(project, code).communicate(timeout=60)
    assert "'rides': 3" in output, errors
    strict = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--config-file",
        ROOT / "pyproject.toml",
        "manual.py",
    ]
    (project.root / "manual.py").write_text(code + "skippr.DataSourceS3(s3_buckt='b')")
    options = {
        "cwd": project.root,
        "env": {"MYPYPATH": str(ROOT / "python")},
        "capture_output": True,
        "text": True,
    }
    said = subprocess.run(strict, **options).stdout
    assert "Found 1 error" in said and 'did you mean "s3_bucket"' in said, said


def test_columns_of_objects_are_not_made_to_fit(session):
    days = pd.Series([date(2026, 1, 1), datetime(2026, 1, 1, 5, 6)], dtype=object)
    frame = pd.DataFrame({"id": [1, 2], "d": days, "v": [1.5, True]}).set_index("id", drop=False)
    session.write(frame, "mixed")
    assert without_nulls(session.df("mixed").to_pylist())[1] == {
        "id": 2,
        "d": "2026-01-01T05:06:00",
        "v_boolean": True,
    }
    session.write(pd.DataFrame({"p": pd.period_range("2026-01", periods=1, freq="M")}), "period")
    session.write(pl.DataFrame({"p": pl.Series([UUID(int=1)], dtype=pl.Object)}), "object")
    session.write(np.array([(1,)], dtype=[("p", "M8[ns]")]), "numpy")
    found = [session.df(name)["p"][0].as_py() for name in ("period", "object", "numpy")]
    assert found == ["2026-01", UUID(int=1), pd.Timestamp(1)]


def test_duckdb_file_that_this_process_has_open_is_left_alone(duck_file, session):
    session.write({"id": 1})
    with duck_file.connect() as own:
        assert session.write({"id": 2})["undelivered_rows"] == 1
        own.execute("CREATE TABLE mine (a int)")
    session.write({"id": 3})
    assert [row["id"] for row in duck_file.rows()] == [1, 2, 3]


def test_write_that_has_landed_raises_no_error_of_a_listener(session):
    listener = skippr.Session(session.pipeline, on_event=lambda event: 1 / ("ok" not in event))
    assert listener.write({"id": 1})["total_rows"] == 1
