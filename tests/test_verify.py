"""`verify` finds what was done to a sink behind its back, and nothing else."""

import json
import threading
from pathlib import Path

import pyarrow as pa
import pytest
import skippr
from conftest import ids, lines, parquet, wait_for
from source_database import SourceDatabase
from test_typed import EVERY_TYPE

DUCKDB = {"sink": {"path": "lake/main.duckdb"}, "sink_connector": "Duckdb"}
COUNTS = ("missing", "extra", "different", "pending", "kept", "dead_letters", "unverifiable")
TABLE = """CREATE TABLE t (id int PRIMARY KEY, name text, n numeric(9,2), doc json, at timestamptz);
    INSERT INTO t SELECT i, 'name ' || i, i / 4.0, '{"b": 1.50, "a": [1e2]}', now()
    FROM generate_series(1, 600) AS i"""


def verify(project, *args, code=0):
    report = json.loads(project.run("verify", "--output", "json", *args, code=code).stdout)
    assert report["ok"] == (code == 0)
    (namespace,) = report["namespaces"]
    return namespace


def counts(report):
    assert report["error"] is None
    return {name: report[name] for name in COUNTS if report[name]}


def named(report):
    return [
        (one["kind"], *one["key"].values(), *one.get("columns", ()))
        for one in report["differences"]
    ]


def places(report):
    return [(Path(one["input"]).name, one.get("line")) for one in report["differences"]]


def into_postgres(source):
    return {"sink": source.database.address | {"schema": "copy"}, "sink_connector": "Postgres"}


@pytest.fixture
def source(database):
    source = SourceDatabase(database)
    source.sql(TABLE)
    return source


@pytest.fixture(params=["postgres", "duckdb"])
def copy(request, source, duck_file):
    """The sink's keys, and a function that runs SQL on its table `{}`."""
    if request.param == "duckdb":
        return DUCKDB, lambda sql: duck_file.sql(sql.replace("{}", "t"))
    return into_postgres(source), lambda sql: source.sql(sql.replace("{}", "copy.t"))


def test_edited_keys_are_named_and_mended(source, project, copy):
    sink, sql = copy
    source.read({"write_mode": "merge", "deletes": "apply", **sink}, cursor="at")
    project.sync()
    assert project.run("verify").stdout == "t: equal, 600 rows\n"

    sql("DELETE FROM {} WHERE id BETWEEN 100 AND 129; INSERT INTO {} (id) VALUES (9000)")
    sql("UPDATE {} SET name = 'name 7 ', n = NULL WHERE id = 7")
    sql("UPDATE {} SET name = 'name ' || (17 - id) WHERE id IN (8, 9)")
    source.sql("UPDATE t SET n = 0, at = now() WHERE id = 1; INSERT INTO t (id) VALUES (601)")
    state = {path: path.read_bytes() for path in project.root.glob(".skippr/*/p/commits/*")}
    report = verify(project, code=1)
    assert counts(report) == {"missing": 30, "extra": 1, "different": 3, "pending": 2}
    assert named(report) == [
        *(("missing", key) for key in range(100, 120)),
        ("extra", 9000),
        ("different", 7, "name", "n"),
        ("different", 8, "name"),
        ("different", 9, "name"),
    ]
    said = project.run("verify", code=1).stdout
    assert "  different  id=7 in name, n\n" in said and "and 10 more" in said
    assert state == {path: path.read_bytes() for path in project.root.glob(".skippr/*/p/commits/*")}

    assert "deletes 1 row and writes 33 rows" in project.run("verify", "--repair", code=1).stderr
    assert sql("SELECT count(*) FROM {}") == [(571,)]
    report = verify(project, "--repair", "--yes")
    assert (report["rows_written"], report["rows_deleted"]) == (33, 1)
    assert counts(report) == {"pending": 2}
    project.sync()
    rows = "SELECT id, name, n FROM {} ORDER BY id"
    assert sql(rows) == source.sql(rows.format("t"))

    source.sql("DELETE FROM t WHERE id = 5; ALTER TABLE t DROP name")
    report = verify(project)
    assert counts(report) == {"pending": 1} and "no longer has name" in report["notes"][0]

    project.sync()
    sql("DROP TABLE {}")
    assert counts(verify(project, code=1)) == {"missing": 600}
    assert "skipprd reload" in project.run("verify", "--repair", code=1).stderr


@pytest.mark.parametrize(
    ("pipeline", "expected"),
    [
        ({"write_mode": "merge"}, {"kept": 1}),
        ({"write_mode": "merge", "deletes": "mark"}, {}),
        ({"write_mode": "history", "deletes": "apply"}, {}),
        ({"write_mode": "append"}, {"kept": 2}),
        ({"write_mode": "replace"}, {}),
    ],
)
def test_each_mode_is_held_to_what_it_promises(source, project, pipeline, expected):
    source.read(pipeline | into_postgres(source))
    project.sync()
    source.sql("DELETE FROM t WHERE id = 1; UPDATE t SET n = 0 WHERE id = 2")
    project.sync()
    assert counts(verify(project)) == expected
    source.sql("DELETE FROM copy.t WHERE id = 3")
    report = verify(project, code=1)
    assert counts(report) == expected | {"missing": 1} and named(report)[0][:2] == ("missing", 3)
    is_keyed = pipeline["write_mode"] in ("merge", "history")
    report = verify(project, "--repair", code=0 if is_keyed else 1)
    assert is_keyed or "skipprd reload -p p --namespace t" in report["fix"]


def test_private_keys_stay_private_and_refused_rows_are_no_failure(source, project):
    source.sql("""CREATE SCHEMA copy; CREATE TABLE copy.t (n numeric CHECK (n <> 1));
        ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (name)""")
    project.env["KEY"] = "a key that is long enough for hashing"
    transform = {"hash_fields": ["name"], "hash_key": "${KEY}", "drop_fields": ["doc"]}
    pipeline = {"write_mode": "merge", "deletes": "apply", "transform": transform}
    source.read(pipeline | into_postgres(source))
    project.sync()
    assert counts(verify(project)) == {"dead_letters": 1}
    ((hashed,),) = source.sql("UPDATE copy.t SET name = 'name 9' WHERE id = 9 RETURNING name")
    done = project.run("verify", code=1)
    assert hashed not in done.stdout + done.stderr and 'name="(private)"' in done.stdout
    verify(project, "--repair", "--yes")
    ((hashed,),) = source.sql("DELETE FROM copy.t WHERE id = 9 RETURNING name")
    assert len(hashed) == 64 and named(verify(project, code=1)) == [("missing", hashed)]


def test_repair_never_makes_a_row_older(source, project):
    source.read({"write_mode": "merge", "order_by": "n", **into_postgres(source)})
    project.sync()
    source.sql("UPDATE copy.t SET n = 99 WHERE id = 1; UPDATE copy.t SET n = 0 WHERE id = 2")
    assert named(verify(project, "--repair", code=1)) == [("different", 1, "n")]
    assert source.sql("SELECT n FROM copy.t WHERE id < 3 ORDER BY id") == [(99,), (0.5,)]


@pytest.mark.parametrize("sink", ["database", "duck_file", "project"])
def test_every_type_is_equal_in_every_sink(request, project, sink):
    sink = request.getfixturevalue(sink)
    sink.configure(sink={})
    scalars = {name: one for name, one in EVERY_TYPE.items() if not pa.types.is_nested(one.type)}
    for columns in (scalars | {"nan": pa.array([float("nan"), None])}, EVERY_TYPE):
        project.load(f"{len(columns)}.parquet", parquet(columns))
        report = verify(project)
        assert counts(report) == {} and report["sink_rows"] == len(project.rows())


def test_columns_of_the_users_own_types_raise_no_alarm(project, database):
    database.sql("""CREATE TABLE p (id numeric(5), code char(4), ok boolean, host inet, u uuid,
        x real, opens time, doc jsonb, note varchar(9))""")
    record = {"id": 1, "code": "ab  ", "ok": "yes", "host": "10.0.0.1", "x": 0.1, "opens": "9:05"}
    record |= {"u": "0191E3A47C1B7DEF800000000000ABCD", "doc": '{"b":1,"a":2}', "note": "yes"}
    project.load("a.jsonl", lines(record))
    assert counts(verify(project)) == {}
    for edit in ("note = 'true'", "ok = false", "code = 'b'"):
        database.sql(f"CREATE TABLE saved AS TABLE p; UPDATE p SET {edit}")
        assert counts(verify(project, code=1)) == {"missing": 1, "extra": 1}
        database.sql("DELETE FROM p; INSERT INTO p TABLE saved; DROP TABLE saved")


def test_every_record_of_every_file_is_accounted_for(project, database):
    database.configure(deadletter_sink="deadletter_sinks.d")
    project.write("a.jsonl", ids(1, 2) + "{{\n" + ids(2, 3))
    project.write("b.csv", "id\n4\n5\n")
    project.load("c.jsonl", ids(6, 7))
    assert counts(verify(project)) == {"dead_letters": 1}

    project.append("a.jsonl", ids(8))
    project.write("d.jsonl", ids(9, 10))
    (project.root / "in/c.jsonl").unlink()
    report = verify(project)
    assert counts(report) == {"dead_letters": 1, "pending": 3, "unverifiable": 2}
    assert [Path(name).name for name in report["unread_inputs"]] == ["c.jsonl"]
    project.sync()

    database.sql("DELETE FROM p WHERE id IN (3, 5, 6)")
    report = verify(project, code=1)
    assert report["missing"] == 3 and places(report) == [("a.jsonl", 5), ("b.csv", 3)]
    database.sql("INSERT INTO p VALUES (3), (5), (6), (1)")
    assert verify(project, code=1)["extra"] == 1
    database.sql("DELETE FROM p WHERE id = 1; INSERT INTO p VALUES (1)")
    verify(project)

    next(project.root.glob("dead/**/*.parquet")).unlink()
    assert "has lost 1 dead letter" in project.run("verify", code=1).stdout


def test_lake_and_wal_are_compared_too(project):
    project.load("a.jsonl", ids(1, 2))
    assert verify(project)["sink_rows"] == 2
    project.configure(sink={})
    project.load("b.jsonl", ids(3))
    session = skippr.Session(skippr.Config.load(project.root / "skippr.yml").get_pipeline("p"))
    assert session.verify()["ok"]
    max(project.root.glob("out/p/*.parquet")).unlink()
    (report,) = session.verify("p", repair=True)["namespaces"]
    assert places(report) == [("b.jsonl", 1)] and "skipprd reload" in report["fix"]


@pytest.mark.parametrize(("order", "winner"), [({}, 1), ({"order_by": "v"}, 10)])
def test_merged_files_are_compared_by_their_winners(project, database, order, winner):
    database.configure(write_mode="merge", primary_key="id", **order)
    project.load("b.jsonl", lines({"id": 1, "v": 9}, {"id": 1, "v": 10}, {"id": 2, "v": 0}))
    project.load("a.jsonl", lines({"id": 1, "v": 2}, {"id": 1, "v": 1}))
    assert counts(verify(project)) == {}
    database.sql(f"UPDATE p SET v = {9 if order else 10} WHERE id = 1")
    assert named(verify(project, code=1)) == [("different", 1, "v")]
    verify(project, "--repair")
    assert database.sql("SELECT v FROM p WHERE id = 1") == [(winner,)]
    (project.root / "in/a.jsonl").unlink()
    assert counts(verify(project)) == ({} if order else {"unverifiable": 1})


def test_source_that_cannot_be_read_again_is_refused(project):
    assert "has loaded nothing yet" in project.run("verify", code=1).stderr
    project.configure({}, connector="Stdin")
    assert "cannot be read again" in project.run("verify", code=1).stderr


@pytest.mark.parametrize("keys", [{"cursor": "at"}, {"cdc_mode": "snapshot_then_cdc"}])
@pytest.mark.parametrize("is_syncing", [False, True])
def test_only_real_damage_is_reported_while_the_source_is_written(
    source, project, keys, is_syncing
):
    pipeline = {"write_mode": "merge", "deletes": "apply", **into_postgres(source)}
    source.read(pipeline | {"buffer_threshold_seconds": 1, "sync_frequency_seconds": 1}, **keys)
    project.sync()
    done, steps = threading.Event(), [0]

    def write():
        """Rows go back and forth between two states, so no two looks can tell that they moved."""
        with source.database.server.connect(source.database.name) as connection:
            while not done.wait(0.005):
                key = steps[0] % 40
                connection.execute(f"""UPDATE t SET n = -n, at = now() WHERE id = {key + 100};
                    WITH gone AS (DELETE FROM t WHERE id = {key + 5000} RETURNING id)
                    INSERT INTO t (id, at) SELECT {key + 5000}, now()
                    WHERE NOT EXISTS (TABLE gone)""")
                steps[0] += 1

    writer = threading.Thread(target=write)
    writer.start()
    try:
        if is_syncing:
            project.start("sync")
            wait_for(lambda: source.sql("SELECT 1 FROM copy.t WHERE n < 0"))
            assert "is running" in project.run("verify", "--repair", code=1).stderr
        wait_for(lambda: steps[0] > 50)
        verify(project)
        source.sql("UPDATE copy.t SET name = '' WHERE id = 500")
        assert named(verify(project, code=1)) == [("different", 500, "name")]
        if not is_syncing:
            assert verify(project, "--repair")["rows_written"] == 1
    finally:
        done.set()
        writer.join()
    for process in project.processes:
        process.terminate()
        process.wait()
    project.sync()
    assert counts(verify(project, "--repair")) == {}
    differing = "SELECT id, name, n FROM {} EXCEPT SELECT id, name, n FROM {}"
    assert source.sql(differing.format("t", "copy.t")) == []
    assert source.sql(differing.format("copy.t", "t")) == []
