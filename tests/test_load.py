"""`skipprd load` and `skippr.load`, read back with other clients."""

import gzip
import io
import json
import shutil
import subprocess
from datetime import date
from urllib.parse import quote

import duckdb
import fastavro
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import skippr
from aws import s3_refusal
from conftest import ids, lines, wait_for
from mysql import PASSWORD as MYSQL_PASSWORD
from mysql import MysqlMirror
from postgres import PASSWORD, Database
from sqlserver import INT, little, result
from sqlserver import PASSWORD as SQL_SERVER_PASSWORD

LEDGER = 'Ledger\n\nDay;Account;Amount\n13.03.2026;0042;"1.234,50"\n14.03.2026;0107;12,00\n'
LEDGER_ROWS = [(date(2026, 3, 13), "0042", 1234.5), (date(2026, 3, 14), "0107", 12.0)]


@pytest.fixture(autouse=True)
def no_config(project):
    (project.root / "skippr.yml").unlink()
    (project.root / "tmp").mkdir()
    project.env["TMPDIR"] = str(project.root / "tmp")


def url(database, password=PASSWORD):
    return f"postgres://admin:{quote(password)}@127.0.0.1:{database.server.port}/{database.name}"


def drop_config(project):
    (project.root / "skippr.yml").unlink(missing_ok=True)


class Folder:
    """Reads a folder of tables as the fixtures of the SQL sinks read theirs."""

    def __init__(self, project):
        self.path, self.address = project.root / "lake", "lake"

    def sql(self, statement):
        with duckdb.connect() as connection:
            for table in self.path.glob("[!.]*"):
                files = f"read_parquet('{table}/*.parquet')"
                connection.execute(f"CREATE VIEW {table.name.replace('.', '_')} AS FROM {files}")
            return connection.execute(statement).fetchall()


@pytest.fixture(params=["database", "duck_file"])
def sql(request):
    return addressed(request.getfixturevalue(request.param))


@pytest.fixture(params=["database", "duck_file", "folder"])
def dest(request, project):
    is_folder = request.param == "folder"
    return Folder(project) if is_folder else addressed(request.getfixturevalue(request.param))


def addressed(sink):
    sink.address = url(sink) if isinstance(sink, Database) else "lake/main.duckdb"
    drop_config(sink.project)
    return sink


def load(project, *args, **options):
    return json.loads(project.run("load", *args, "--output", "json", **options).stdout)


def refused(project, *args, **options):
    return project.run("load", *args, code=1, **options).stderr


def files(project):
    found = (path for path in project.root.rglob("*") if path.is_file())
    return {str(path.relative_to(project.root)): path.read_bytes() for path in found}


def table_names(sql):
    names = "SELECT table_name FROM information_schema.tables"
    return sorted(sql.sql(f"{names} WHERE table_schema IN ('public', 'main')"))


def test_ugly_file_lands_under_its_own_name_and_leaves_nothing_else(project, dest):
    project.write("Q1 Ledger.csv", LEDGER)
    said = project.run("load", "in/Q1 Ledger.csv", dest.address)
    assert "q1_ledger: 2 rows, 3 columns" in said.stdout and "--skip-rows" in said.stderr
    assert dest.sql("SELECT * FROM q1_ledger") == LEDGER_ROWS
    made = [name for name in files(project) if not name.startswith("in/")]
    assert len(made) == (0 if isinstance(dest, Database) else 1)
    assert not list(project.root.rglob(".*"))


def test_table_with_rows_is_touched_only_as_the_mode_says(project, dest):
    project.write("t.csv", "id,km\n1,1.5\n2,2.5\n")
    load(project, "in/t.csv", dest.address)
    project.write("t.csv", "id,km\n3,4\n")
    assert "--mode append" in refused(project, "in/t.csv", dest.address)
    assert dest.sql("SELECT count(*) FROM t") == [(2,)]
    load(project, "in/t.csv", dest.address, "--mode", "append")
    assert dest.sql("SELECT * FROM t ORDER BY 1") == [(1, 1.5), (2, 2.5), (3, 4.0)]


def test_replace_gives_its_own_table_the_new_columns_and_types(project, dest):
    project.write("t.csv", "day,old\n01/02/2026,a\n")
    load(project, "in/t.csv", dest.address)
    project.write("t.csv", "day,new\n01/02/2026,1\n")
    load(project, "in/t.csv", dest.address, "--mode", "replace", "--date-format", "dmy")
    assert dest.sql("SELECT * FROM t") == [(date(2026, 2, 1), 1)]


def test_merge_goes_by_the_key_and_a_column_widens(project, sql):
    project.write("t.csv", "id,km\n1,1\n2,2\n")
    load(project, "in/t.csv", sql.address, "--table", "sales.trips")
    project.write("t.csv", "id,km\n2,2.5\n3,3\n")
    assert "needs a key" in refused(project, "in/t.csv", sql.address, "--mode", "merge")
    load(project, "in/t.csv", sql.address, "-t", "sales.trips", "--mode", "merge", "--key", "id")
    assert sql.sql("SELECT * FROM sales.trips ORDER BY 1") == [(1, 1), (2, 2.5), (3, 3)]
    assert sql.sql("SELECT count(*) FROM sales._skippr_loads") == [(1,)]


def test_users_table_keeps_its_types_and_what_it_refuses_is_rejected(project, sql):
    sql.sql("CREATE TABLE b (id int CHECK (id < 3), code text)")
    project.write("a.csv", "id\n1\n")
    project.write("b.csv", "id,code,more\n1,1.50,x\n7,2.50,y\n")
    report = load(project, "in", sql.address, "--namespace-by", "file", "--mode", "replace")
    assert sql.sql("SELECT * FROM a, b") == [(1, 1, "1.50", "x")]
    assert (report["total_rows"], report["dead_letters_by_code"]) == (2, {"refused_by_sink": 1})
    (letter,) = (project.root / report["rejected_file"]).read_text().splitlines()
    assert json.loads(json.loads(letter)["record"])["id"] == 7


def test_child_table_may_come_before_its_parent(project, sql):
    sql.sql("CREATE TABLE z (id bigint PRIMARY KEY); CREATE TABLE a (id bigint REFERENCES z)")
    project.write("a.json", ids(1, 9))
    project.write("z.json", ids(1, 2))
    assert load(project, "in", sql.address, "--namespace-by", "file")["dead_letters"] == 1
    assert sql.sql("SELECT id, (SELECT count(*) FROM z) FROM a") == [(1, 2)]


def test_failure_at_the_last_table_leaves_all_as_they_were(project, sql):
    sql.sql("CREATE TABLE b (id int); INSERT INTO b VALUES (5)")
    sql.sql("CREATE TABLE c (id int, needed int NOT NULL)")
    for name in "abc":
        project.write(f"{name}.csv", "id,extra\n1,x\n")
    said = refused(project, "in", sql.address, "--namespace-by", "file", "--mode", "replace")
    assert "takes no null" in said and "reload" not in said
    assert (table_names(sql), sql.sql("SELECT * FROM b")) == ([("b",), ("c",)], [(5,)])


@pytest.mark.parametrize("address", ["lake", "lake.duckdb", "out.parquet"])
def test_unreadable_file_leaves_no_destination(project, address):
    project.write("a.json", ids(1))
    project.write("b.json.gz", gzip.compress(ids(*range(9999)).encode())[:-40] + bytes(40))
    before = files(project)
    assert "b.json.gz" in refused(project, "in", address)
    assert files(project) == before and not (project.root / address).exists()


def test_kill_in_the_last_table_leaves_none_and_the_next_load_clears_up(project, database):
    database.sql("CREATE TABLE b (id bigint)")
    project.write("a.json", ids(1))
    project.write("b.json", ids(2))
    words = ["load", "in", url(database), "--namespace-by", "file"]
    with database.server.connect(database.name) as holder, holder.transaction():
        holder.execute("LOCK TABLE b IN EXCLUSIVE MODE")
        process = project.start(*words)
        wait_for(lambda: database.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        process.kill()
        process.wait()
    assert table_names(database) == [("b",)]
    assert list((project.root / "tmp").iterdir())
    project.run(*words)
    assert database.sql("SELECT * FROM a, b") == [(1, 2)]
    assert not list((project.root / "tmp").iterdir())


def test_stream_that_is_stopped_replaces_nothing(project):
    load(project, "-", "out.jsonl", input=ids(1))
    words = ["load", "-", "out.jsonl", "--mode", "replace"]
    process = project.start(*words, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdin.write(ids(*range(20_000)).encode())
    process.stdin.flush()
    process.terminate()
    assert process.wait(timeout=60) == 1 and b"stopped" in process.stderr.read()
    assert (project.root / "out.jsonl").read_text() == '{"id":1}\n'


def test_pipe_becomes_one_file_of_each_format(project):
    readers = {
        "parquet": lambda path: pq.read_table(path).to_pylist(),
        "csv": lambda path: pl.read_csv(path).to_dicts(),
        "jsonl": lambda path: pl.read_ndjson(path).to_dicts(),
        "arrow": lambda path: pa.ipc.open_file(path).read_all().to_pylist(),
        "avro": lambda path: list(fastavro.reader(io.BytesIO(path.read_bytes()))),
    }
    rows = [{"id": 1, "city": "Lyon"}, {"id": 2, "city": "Oslo"}]
    for ending, read in readers.items():
        load(project, "-", f"out.{ending}", input=lines(*rows))
        assert read(project.root / f"out.{ending}") == rows
    assert "--mode replace" in refused(project, "-", "out.csv", input=ids(3))
    assert sorted(files(project)) == sorted(f"out.{ending}" for ending in readers)


def test_rejected_records_get_a_file_that_no_later_load_reads_or_overwrites(project):
    project.write("a.json", ids(1) + '{"id": 2, "cut')
    first = load(project, "in", "in/all.parquet")
    project.write("a.json", ids(1) + "[}\n" + ids(2))
    second = load(project, "in", "in/all.parquet", "--mode", "replace")
    assert [report["total_rows"] for report in (first, second)] == [1, 2]
    assert (first["rejected_file"], second["rejected_file"]) == (
        "in/in.rejected.jsonl",
        "in/in-2.rejected.jsonl",
    )
    assert json.loads((project.root / "in/in.rejected.jsonl").read_text())["line"] == 2
    assert "nothing was loaded" in refused(project, "in/a.json", "lake", "--fail-on=dead-letters")
    assert not (project.root / "lake").exists()


def test_folder_keeps_files_that_others_wrote_and_one_type_for_each_column(project):
    (project.root / "lake/t").mkdir(parents=True)
    pq.write_table(pa.table({"id": [1]}), project.root / "lake/t/mine.parquet")
    project.write("t.csv", "id\n1.5\n")
    before = files(project)
    assert "mine.parquet" in refused(project, "in/t.csv", "lake", "--mode", "replace")
    assert '"id" is long there' in refused(project, "in/t.csv", "lake", "--mode", "append")
    assert files(project) == before
    load(project, "-", "lake", "-t", "k", input='{"a": {"x": 1}}')
    nested = refused(project, "-", "lake", "-t", "k", "-m", "append", input='{"a": {"x": 2.5}}')
    assert '"a" is of another type there' in nested


def test_text_stays_as_written_where_the_table_has_text(project, dest):
    load(project, "-", dest.address, "-t", "t", input="sku,country\nA1,FR\n")
    load(
        project, "-", dest.address, "-t", "t", "-m", "append", input="sku,country\n1e3,NA\n1.10,5\n"
    )
    assert sorted(dest.sql("SELECT * FROM t")) == [("1.10", "5"), ("1e3", "NA"), ("A1", "FR")]


def test_reply_of_one_line_does_not_replace_a_table(project, dest):
    load(project, "-", dest.address, "-t", "t", input=ids(*range(500)))
    words, reply = ["-", dest.address, "-t", "t", "-m", "replace"], '{"error": "rate limit"}'
    assert "--allow-shrink" in refused(project, *words, input=reply)
    assert dest.sql("SELECT count(id) FROM t") == [(500,)]
    load(project, *words, "--allow-shrink", input=reply)
    assert dest.sql("SELECT * FROM t") == [("rate limit",)]


def test_table_keeps_its_name_when_another_schema_gains_a_namesake(project, database):
    database.sql("CREATE TABLE t AS SELECT 1 AS id; CREATE SCHEMA s; CREATE TABLE s.t (id int)")
    report = load(project, url(database), "db.duckdb")
    assert sorted(own["table"] for own in report["tables"]) == ["s.t", "t"]


def test_arguments_are_taken_as_typed(project):
    project.write("${HOME}.csv", "phone\n+44 20\n")
    load(project, "in/${HOME}.csv", "out.csv", "--raw")
    assert (project.root / "out.csv").read_text().splitlines() == ["phone", "+44 20"]


def test_workbook_lands_in_postgres_and_routes_give_workbooks_their_tables(project, database):
    drop_config(project)
    book = openpyxl.Workbook()
    book.active.append(["Account", "Amount"])
    book.active.append(["0042", 0.1 + 0.2])
    book.save(project.root / "in/ap_1.xlsx")
    load(project, "in/ap_1.xlsx", url(database), "--table", "ledger")
    assert database.sql("SELECT account, amount FROM ledger") == [("0042", 0.3)]
    project.write("gl_1.csv", "id\n1\n")
    load(
        project, "in", "lake", "--routes", "gl=gl_*.csv", "--routes", "ap=ap_*.xlsx", "--save", "p"
    )
    book.active.append(["0107", 5])
    book.save(project.root / "in/ap_1.xlsx")
    assert project.sync() == ""
    assert Folder(project).sql("SELECT id, amount FROM gl, ap ORDER BY 2") == [(1, 0.3), (1, 5)]


def test_pattern_in_a_bucket_loads_a_duckdb_file(project, bucket):
    drop_config(project)
    for id, key in enumerate(["logs/a.gz", "logs/b.gz", "logs/old/c.gz", "logs/d.txt", "logs2/e"]):
        bucket.put(key, gzip.compress(ids(id).encode()))
    load(project, f"s3://{bucket.name}/logs/*.gz", "lake.duckdb")
    load(project, f"s3://{bucket.name}/logs", "lake.duckdb", "--table", "every")
    with duckdb.connect(project.root / "lake.duckdb") as lake:
        assert lake.sql("SELECT list(id ORDER BY id) FROM logs").fetchall() == [([0, 1],)]
        assert lake.sql("SELECT list(id ORDER BY id) FROM every").fetchall() == [([0, 1, 2, 3],)]


def test_bucket_gets_all_tables_or_none(project, bucket):
    project.write("a.json", ids(1))
    project.write("b.json", ids(2))
    words = ["in", f"s3://{bucket.name}/out", "--namespace-by", "file"]
    denied = s3_refusal("AccessDenied", 403)
    for method in ("PUT", "POST"):
        bucket.proxy.fault = lambda request, method=method: (
            denied
            if request.command == method and "/b/" in request.path and "uploadId" in request.path
            else None
        )
        refused(project, *words)
        assert bucket.keys() == []
    assert not bucket.s3.list_multipart_uploads(Bucket=bucket.name).get("Uploads")
    bucket.proxy.fault = lambda request: None
    load(project, *words)
    assert "has rows already" in refused(project, *words)
    project.write("b.json", ids(3))
    load(project, *words, "--mode", "replace")
    load(project, "-", words[1], "--table", "b", "--mode", "append", input=ids(4))
    assert sorted(row["id"] for row in bucket.rows()) == [1, 3, 4]
    assert "is long there" in refused(project, "-", words[1], "-tb", "-mappend", input=ids(0.5))


def test_database_becomes_a_lake_and_a_saved_copy_follows_it(project, database):
    drop_config(project)
    database.sql("CREATE TABLE orders (id int PRIMARY KEY, total numeric(8,2))")
    database.sql("CREATE SCHEMA crm; CREATE TABLE crm.people AS SELECT 'Ann' AS name")
    database.sql("INSERT INTO orders VALUES (1, 9.5), (2, 3)")
    said = project.run("load", url(database), "./lake", "--save", "shop").stdout
    lake = Folder(project)
    assert lake.sql(
        "SELECT count(*), sum(total)::text, any_value(name) FROM orders, crm_people"
    ) == [(2, "12.50", "Ann")]
    assert "set SHOP_SOURCE_PASSWORD" in said
    secrets = (PASSWORD.encode(), quote(PASSWORD).encode())
    assert not any(secret in body for secret in secrets for body in files(project).values())
    database.sql("DELETE FROM orders WHERE id = 1")
    project.sync(env={"SHOP_SOURCE_PASSWORD": PASSWORD})
    assert lake.sql("SELECT id FROM orders") == [(2,)]


def test_tables_or_a_query_are_chosen_and_an_emptied_table_is_emptied(project, database):
    database.sql("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS SELECT 2 AS id")
    address = url(database) + "?application_name=mine"
    assert [own["table"] for own in load(project, address, "lake", "-t", "a")["tables"]] == ["a"]
    load(project, address, "out.csv", "--query", "SELECT a.id + b.id AS sum FROM a, b")
    assert (project.root / "out.csv").read_text().split() == ["sum", "3"]
    assert "several: a, b" in refused(project, address, "all.csv")
    database.sql("TRUNCATE a")
    load(project, address, "lake", "--mode", "replace")
    assert [path.parent.name for path in project.root.glob("lake/*/*")] == ["b"]


def test_mysql_is_merged_by_its_own_keys(project, mysql, duck_file):
    source = MysqlMirror(mysql, duck_file)
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    address = f"mariadb://loader:{quote(MYSQL_PASSWORD)}@127.0.0.1:{mysql.port}/{source.name}"
    load(project, address, "lake/main.duckdb")
    source.sql("UPDATE t SET v = 'b'; INSERT INTO t VALUES (2, 'c')")
    load(project, address, "lake/main.duckdb", "--mode", "merge")
    assert duck_file.sql("SELECT * FROM t ORDER BY 1") == [(1, "b"), (2, "c")]


def test_sql_server_is_reached_by_a_url(project, sqlserver):
    sqlserver.answers["FROM t"] = result({"id": INT}, [little(7, 4)])
    login = f"reader:{quote(SQL_SERVER_PASSWORD)}@localhost:{sqlserver.port}"
    address = f"mssql://{login}/{sqlserver.database}?ca_cert={sqlserver.authority}"
    load(project, address, "out.parquet", "--query", "SELECT * FROM t")
    assert pq.read_table(project.root / "out.parquet").to_pylist() == [{"id": 7}]


def test_saved_pipeline_goes_on_with_what_is_new(project, dest):
    project.write("log.json", ids(1))
    load(project, "in/log.json", dest.address, "--save", "daily")
    assert "already" in refused(project, "in/log.json", "other", "--save", "daily")
    project.append("log.json", ids(2))
    project.env["DAILY_SINK_PASSWORD"] = PASSWORD
    assert project.sync() == ""
    assert dest.sql("SELECT id FROM log ORDER BY 1") == [(1,), (2,)]
    project.run("verify", "-p", "daily")
    shutil.rmtree(project.root / ".skippr")
    assert "discovered: log " in project.run("discover", "-p", "daily").stdout


def test_password_is_never_shown(project, database):
    project.write("t.json", ids(1))
    port = database.server.port
    for code, *words in [
        (1, "in", url(database, "hunter2")),
        (1, "in", f"postgres://admin:hun@ter2@127.0.0.1:{port}/x"),
        (1, "in", f"postgres://admin:hun/ter2@127.0.0.1:{port}/x"),
        (1, "in", f"postgres:/admin:hunter2@127.0.0.1:{port}/x"),
        (1, f"jdbc:postgresql://127.0.0.1:{port}/x?password=hunter2"),
        (1, "in", "host=127.0.0.1 password=hunter2"),
        (2, "in", "in", url(database, "hunter2")),
    ]:
        said = project.run("load", *words, "--log", "trace", code=code)
        assert "ter2" not in said.stdout + said.stderr
    bare = f"postgres://127.0.0.1:{port}/{database.name}"
    load(project, "in/t.json", bare, env={"PGUSER": "admin", "PGPASSWORD": PASSWORD})
    assert database.sql("SELECT id FROM t") == [(1,)]


def test_with_no_destination_it_shows_the_schema_the_guesses_and_rows(project, database):
    drop_config(project)
    project.write("ledger.csv", LEDGER)
    before, said = files(project), project.run("load", "in/ledger.csv")
    for shown in ("amount: double", "2026-03-13  0042", "guessed:  1 ", "ledger: 2 rows"):
        assert shown in said.stdout
    assert files(project) == before
    database.sql("CREATE TABLE big AS SELECT generate_series(1, 100000) AS id, repeat('x', 99)")
    database.sql("CREATE TABLE small AS SELECT 'a' AS name")
    big, small = load(project, url(database), "--limit", "2")["tables"]
    assert ([row[0] for row in big["first_rows"]], big["is_whole"]) == (["1", "2"], False)
    assert (small["first_rows"], small["is_whole"]) == ([["a"]], True)


def test_mistakes_are_named_before_anything_is_read(project):
    project.write("ledger.csv", LEDGER)
    project.write("header.csv", "id,name\n")
    for words, cause in [
        (["in/legder.csv"], 'did you mean "ledger.csv"'),
        (["in/header.csv", "lake"], "found no records"),
        (["in", "out.xlsx"], "end its name in"),
        (["in", "lake", "--mode", "merge", "--key", "day"], "files cannot be merged"),
        (["in", "out.csv", "--mode", "append"], "can only be replaced"),
        (["in", "lake", "--skip-rows", "two"], "`--skip-rows` has a value"),
        (["-", "lake", "--include", "*.csv"], "--include does not apply"),
    ]:
        assert cause in refused(project, *words)


def test_python_loads_paths_and_frames(project, monkeypatch):
    monkeypatch.chdir(project.root)
    path = project.write("t.csv", "day\n01/02/2026\n")
    assert skippr.load(path, date_format="dmy")["tables"][0]["first_rows"] == [["2026-02-01"]]
    assert skippr.load(path, "lake", columns={"day": "string"})["total_rows"] == 1
    skippr.load(pd.DataFrame({"id": [1, 2], "v": ["a", "b"]}), "db.duckdb", table="t")
    frame = pl.DataFrame({"id": [2], "v": ["c"]})
    with pytest.raises(skippr.DataError, match="has rows already"):
        skippr.load(frame, "db.duckdb", table="t")
    skippr.load(frame, "db.duckdb", table="t", mode="merge", key="id")

    def failing():
        yield {"id": 3}
        raise OSError

    with pytest.raises(OSError):
        skippr.load(failing(), "db.duckdb", table="t", mode="replace")
    with pytest.raises(skippr.ConfigError, match="delimiter"):
        skippr.load(path, "lake", delimeter=";")
    assert duckdb.connect("db.duckdb").sql("FROM t ORDER BY 1").fetchall() == [(1, "a"), (2, "c")]
