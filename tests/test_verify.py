"""`verify` finds what was done to a sink behind its back, and nothing else."""

import json
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest
import skippr
from conftest import BINARY, ids, lines, parquet
from source_database import SourceDatabase
from test_typed import EVERY_TYPE

COUNTS = ("missing", "extra", "different", "pending", "kept", "dead_letters", "unverifiable")
TABLE = """CREATE TABLE t (id int PRIMARY KEY, name text, n numeric(9,2), doc json, at timestamptz);
    INSERT INTO t SELECT i, 'name ' || i, i / 4.0, '{"b": 1.50, "a": [1e2]}', now()
    FROM generate_series(1, 600) AS i"""


def verify(project, *args, code=0):
    command = [BINARY, "verify", "--output", "json", *args]
    options = {"cwd": project.root, "env": project.env, "input": "", "timeout": 180}
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == code and done.stdout, done.stdout + done.stderr
    report = json.loads(done.stdout)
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


def with_table(database):
    source = SourceDatabase(database)
    source.sql(TABLE)
    return source


@pytest.fixture
def source(database):
    return with_table(database)


def test_edited_keys_are_named_and_mended(source, project):
    edit_and_mend(
        source,
        project,
        into_postgres(source),
        lambda sql: source.sql(sql.format("copy.t", "copy.t")),
    )


def test_new_table_fails_if_it_has_no_key_for_its_merge(source, project):
    source.read({"write_mode": "merge", **into_postgres(source)}, tables="public.*")
    project.sync()
    source.sql("CREATE TABLE keyed (id int PRIMARY KEY); INSERT INTO keyed VALUES (1)")
    assert "keyed: not loaded yet" in project.run("verify").stdout
    source.sql("CREATE TABLE notes (id int); INSERT INTO notes VALUES (1)")
    assert "notes has no key to merge by" in project.run("verify", code=1).stdout
    project.run("verify", "--namespace", "t")


def edit_and_mend(source, project, sink, sql):
    """`sql` runs a statement in the sink, whose table is `{}`."""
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


def test_changes_in_the_log_are_pending_and_a_repair_leaves_them(source, project):
    source.read(into_postgres(source), cdc_mode="snapshot_then_cdc")
    project.sync()
    source.sql("""UPDATE t SET id = 700 WHERE id = 1; DELETE FROM t WHERE id = 2;
        DELETE FROM copy.t WHERE id = 3; INSERT INTO copy.t (id) VALUES (0)""")
    report = verify(project, "--repair", "--yes")
    assert counts(report) == {"pending": 3}
    assert source.sql("SELECT id FROM copy.t WHERE id < 4 ORDER BY id") == [(1,), (2,), (3,)]
    source.sql("TRUNCATE t")
    assert counts(verify(project)) == {"pending": 600}
