"""Change capture from Postgres: what lands, and the way from the first copy to the stream."""

import threading

import psycopg
import pytest
from conftest import wait_for
from postgres import PASSWORD

# Too long and too irregular to stay in its row.
TOASTED = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n)"
SMALL_RANGES = {"SKIPPR_TEST_RANGE_ROWS": "50"}


def filled(table, rows, key="int"):
    values = f"SELECT n::{key}, n FROM generate_series(1, {rows}) n"
    return f"CREATE TABLE {table} (id {key} PRIMARY KEY, v int); INSERT INTO {table} {values};"


@pytest.mark.parametrize("sink", ["Postgres", "Duckdb"])
def test_the_sink_follows_every_kind_of_change_under_default_settings(mirror, sink):
    if sink == "Duckdb":
        mirror.into(sink, path="main.duckdb")
    mirror.sql(f"""CREATE TABLE t (id int PRIMARY KEY, v int, body text);
        INSERT INTO t SELECT n, n, {TOASTED} || n FROM generate_series(1, 6) n;
        CREATE TABLE whole (LIKE t INCLUDING ALL); INSERT INTO whole TABLE t;
        ALTER TABLE whole REPLICA IDENTITY FULL;
        CREATE TABLE indexed (a text NOT NULL, b int NOT NULL, v int);
        CREATE UNIQUE INDEX pair ON indexed (a, b);
        ALTER TABLE indexed REPLICA IDENTITY USING INDEX pair;
        CREATE TABLE empty (id bigint PRIMARY KEY); {filled("emptied", 3)}""")
    assert mirror.sync() == ""
    mirror.assert_equal("t", "whole", "indexed", "empty", "emptied")

    for table in ["t", "whole"]:
        mirror.sql(f"""UPDATE {table} SET v = -v WHERE id < 3; DELETE FROM {table} WHERE id = 3;
            UPDATE {table} SET id = 40 WHERE id = 4; UPDATE {table} SET id = 3 WHERE id = 40;
            UPDATE {table} SET body = NULL WHERE id = 5; INSERT INTO {table} VALUES (4, 0, '')""")
    mirror.sql("""INSERT INTO indexed VALUES ('x', 1, 1), ('x', 2, 2); UPDATE indexed SET b = b + 5;
        TRUNCATE emptied; INSERT INTO emptied VALUES (2, 0)""")
    with pytest.raises(ZeroDivisionError), mirror.transaction() as other:
        other.execute("DELETE FROM t")
        raise ZeroDivisionError
    assert mirror.sync() == ""
    mirror.assert_equal("t", "whole", "indexed", "empty", "emptied")


def test_a_sink_of_files_gets_each_change_once_as_a_row(mirror):
    mirror.into("File")
    mirror.sql(
        filled("t", 2) + "CREATE TABLE log (a int, b int); ALTER TABLE log REPLICA IDENTITY FULL"
    )
    mirror.sync()
    mirror.sql("""UPDATE t SET v = 5 WHERE id = 1; UPDATE t SET id = 3 WHERE id = 2;
        DELETE FROM t WHERE id = 1; TRUNCATE t;
        INSERT INTO log VALUES (1, 1); UPDATE log SET b = 2""")
    mirror.sync()
    mirror.sync()
    assert mirror.changes("t") == [
        *[("insert", 1, 1), ("insert", 2, 2), ("update", 1, 5), ("old_key", 2, None)],
        *[("update", 3, 2), ("delete", 1, None), ("truncate", None, None)],
    ]
    assert mirror.changes("log") == [("insert", 1, 1), ("old_key", 1, 1), ("update", 1, 2)]


def test_no_change_is_missed_or_doubled_around_a_first_copy(mirror):
    """Every row is inserted once, so a gap or a double shows among the appended changes."""
    mirror.into("File")
    mirror.sql(filled("early", 300) + filled("late", 300))
    mirror.follow(tables=["early"])
    mirror.project.env |= SMALL_RANGES
    is_done = threading.Event()

    def write():
        with mirror.source.server.connect(mirror.source.name) as connection:
            for number in range(301, 1_000_000):
                connection.execute(f"""INSERT INTO early VALUES ({number}, 0);
                    INSERT INTO late VALUES ({-number}, 0); SELECT pg_sleep(0.005)""")
                if is_done.is_set():
                    return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        mirror.sync()
        mirror.follow(tables=["early", "late"])
        list(mirror.project.kill_syncs(4, 0.8))
        mirror.sync()
    finally:
        is_done.set()
        writer.join()
    mirror.sync()
    for table in ["early", "late"]:
        rows = mirror.sql(f"SELECT 'insert', * FROM {table}")
        assert sorted(mirror.changes(table)) == sorted(rows)


@pytest.mark.parametrize("key", ["int", "text"])
def test_a_first_copy_resumes_and_takes_in_what_has_changed_meanwhile(mirror, key):
    mirror.sql(filled("t", 3000, key))
    mirror.project.env |= {"SKIPPR_TEST_RANGE_ROWS": "10"}
    sync = mirror.project.start("sync", "--once")
    commits = mirror.project.root / ".skippr/default/p/commits"
    wait_for(lambda: any(b"capture:range:" in it.read_bytes() for it in commits.glob("[0-9]*")))
    sync.kill()
    sync.wait()
    mirror.sql("""UPDATE t SET v = -v WHERE v % 7 = 0; DELETE FROM t WHERE v IN (1, 2, 2999);
        UPDATE t SET id = '2999' WHERE v = 3; UPDATE t SET id = '1' WHERE v = 2998""")
    said = mirror.sync()
    mirror.assert_equal("t")
    # Only the server knows in which range a text lies.
    assert key == "text" or said == ""


def test_a_running_sync_picks_up_new_tables_and_shows_transactions_whole(mirror):
    mirror.sql(filled("t", 100) + "UPDATE t SET v = 0")
    mirror.start()
    mirror.wait_until_equal("t")
    mirror.sql(filled("later", 3) + "CREATE TABLE empty (id int PRIMARY KEY)")
    with mirror.source.server.connect(mirror.source.name) as connection:
        for turn in range(60):
            connection.execute(f"""UPDATE t SET v = v + 1 WHERE id <= 50; SELECT pg_sleep(0.02);
                UPDATE t SET v = v - 1 WHERE id > 50; UPDATE later SET v = {turn}""")
            assert mirror.landed("SELECT sum(v) FROM t") == [(0,)]
    mirror.wait_until_equal("t", "later", "empty")


def test_a_transaction_of_many_windows_is_one_commit(mirror):
    mirror.sql("CREATE TABLE t (id int PRIMARY KEY, body text)")
    mirror.follow({"buffer_threshold_bytes": 1000})
    mirror.sync()
    mirror.sql("INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 15000) n")
    mirror.sync()
    # The first load has made the empty table.
    ledger = "SELECT max(last_load) FROM _skippr_loads"
    assert mirror.landed(f"SELECT count(*), ({ledger}) FROM t") == [(15000, 2)]


def test_a_table_that_was_left_out_for_a_while_is_copied_again(mirror):
    mirror.sql(filled("t", 3) + filled("u", 3))
    mirror.sync()
    mirror.follow(exclude_tables=["u"])
    mirror.sql("DELETE FROM u WHERE id = 1; UPDATE u SET v = 0")
    mirror.sync()
    assert mirror.published() == ["t"]
    mirror.follow(exclude_tables=[])
    assert "u: some of its changes were not followed" in mirror.sync()
    mirror.assert_equal("t", "u")


def test_a_pipeline_goes_from_a_cursor_to_the_log_and_cdc_only_makes_no_copy(mirror):
    mirror.sql(filled("t", 3) + filled("u", 3))
    mirror.follow({"write_mode": "merge"}, cdc_mode="snapshot", tables=["t"], cursor="id")
    mirror.sync()
    mirror.sql("DELETE FROM t WHERE id = 1")
    mirror.follow(cdc_mode="cdc_only", tables=["t", "u"])
    mirror.sync()
    mirror.sql("UPDATE u SET v = 0 WHERE id = 2")
    mirror.sync()
    mirror.assert_equal("t")
    assert mirror.landed("TABLE u") == [(2, 0)]
    mirror.follow(cdc_mode="snapshot")
    assert "the server still keeps its log for this pipeline" in mirror.sync()


def test_marks_and_histories_follow_the_log_and_outlast_a_new_copy(mirror):
    mirror.sql(filled("marked", 3) + filled("kept", 2))
    mirror.follow(
        {"namespaces": {"marked": {"deletes": "mark"}, "kept": {"write_mode": "history"}}}
    )
    mirror.sync()
    for change in ["DELETE FROM {} WHERE id = 1", *["UPDATE {} SET v = v + 10 WHERE id = 2"] * 2]:
        mirror.sql(change.format("marked") + ";" + change.format("kept"))
    mirror.sync()
    mirror.project.run("reload", "--input", "*", "--yes")
    marks = "SELECT id, v, _skippr_deleted_at IS NOT NULL FROM marked ORDER BY 1"
    assert mirror.landed(marks) == [(1, 1, True), (2, 22, False), (3, 3, False)]
    versions = "SELECT id, v, _skippr_valid_to IS NULL FROM kept ORDER BY 1, _skippr_valid_from"
    assert mirror.landed(versions) == [(1, 1, False), (2, 2, False), (2, 12, False), (2, 22, True)]


def test_a_private_key_is_hashed_alike_in_the_copy_and_the_stream(mirror):
    mirror.sql("""CREATE TABLE t (email text PRIMARY KEY, secret text, v int);
        INSERT INTO t VALUES ('ann@x', 'hush', 1), ('bo@x', 'hush', 2), ('cy@x', 'hush', 3)""")
    mirror.project.env["KEY"] = "k" * 32
    private = {"hash_fields": ["email"], "hash_key": "${KEY}", "drop_fields": ["secret"]}
    mirror.follow({"transform": private})
    mirror.sync()
    mirror.sql("DELETE FROM t WHERE v = 1; UPDATE t SET email = 'di@x', v = 4 WHERE v = 2")
    mirror.sync()
    assert mirror.landed("SELECT v, email LIKE '%@%' FROM t ORDER BY 1") == [(3, False), (4, False)]
    state = (mirror.project.root / ".skippr").rglob("*")
    assert not any(
        b"@x" in path.read_bytes() for path in state if path.suffix != ".parquet" and path.is_file()
    )
    with pytest.raises(psycopg.errors.UndefinedColumn):
        mirror.landed("SELECT secret FROM t")


TYPES = {
    "bool": ["true", "false"],
    "int2": ["-32768"],
    "int8": ["9223372036854775807"],
    "oid": ["4294967295"],
    "float4": ["1.1", "NaN", "-Infinity", "1e-45"],
    "float8": ["0.1", "-0", "1.7976931348623157e308", "Infinity"],
    "numeric(10,3)": ["-0.001", "1234567.5", "NaN"],
    "numeric(38,0)": ["9" * 38],
    "numeric(3,-2)": ["12345"],
    "numeric": ["1.50", "-7", "Infinity"],
    "money": ["-1234.56"],
    "text": ["", 'é\\\t"\n☃'],
    "char(4)": ["a"],
    '"char"': ["x"],
    "bytea": ["\\x00ff", ""],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "date": ["2024-02-29", "0044-03-15 BC", "12345-01-01", "-infinity"],
    "time": ["00:00:00.000001", "23:59:59.5", "24:00:00"],
    "timetz": ["12:00+05:30"],
    "timestamp": ["1969-12-31 23:59:59.999999", "0001-01-01 12:00 BC", "infinity"],
    "timestamptz": ["2024-10-27 02:30+02", "1800-01-01 00:00 Europe/Paris"],
    "interval": ["1 year -2 days 03:04:05.6"],
    "json": ['{"b": 1,  "a": [1.0]}', "null"],
    "jsonb": ['{"b": 1e2, "a": "x"}'],
    "inet": ["10.0.0.1", "10.0.0.0/8"],
    "bit(3)": ["101"],
    "point": ["(1.5,2)"],
    "int4range": ["[1,5)"],
    "tstzrange": ["[2024-01-01 00:00+02,)"],
    "int[]": ["{1,NULL}", "{{1,2},{3,4}}", "[0:0]={7}", "{}"],
    "text[]": ['{"a,b","NULL",NULL}'],
    "timestamptz[]": ['{"2024-01-01 00:00+02"}'],
    "bytea[]": ['{"\\\\x01"}'],
    "mood": ["sad"],
    "mood[]": ["{sad,glad}"],
    "pair": ['(1,"a b")', "(,)"],
    "price": ["1.5"],
    "prices": ["{1.5}"],
}


def test_every_type_arrives_the_same_by_copy_and_by_stream(mirror):
    mirror.sql(f"""CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (n int, t text);
        CREATE DOMAIN price AS numeric(6,2); CREATE DOMAIN prices AS price[];
        CREATE TABLE t (id int PRIMARY KEY,
            {", ".join(f"c{at} {ty}" for at, ty in enumerate(TYPES))},
            doubled numeric(12,1) GENERATED ALWAYS AS (c2 / 1e10) STORED,
            listed int[] GENERATED ALWAYS AS (ARRAY[c1::int]) STORED);
        ALTER DATABASE {mirror.source.name} SET TimeZone = 'Asia/Kolkata';
        ALTER DATABASE {mirror.source.name} SET DateStyle = 'German';
        ALTER DATABASE {mirror.source.name} SET extra_float_digits = -3""")

    def insert(first):
        with mirror.transaction() as other:
            for row in range(5):
                values = [(texts[row:] or [None])[0] for texts in TYPES.values()]
                other.execute(f"INSERT INTO t VALUES ({first + row}{', %s' * len(TYPES)})", values)

    insert(0)
    mirror.sync()
    insert(10)
    assert "copied again" not in mirror.sync()
    rows = [text for (text,) in mirror.landed("SELECT t::text FROM t ORDER BY id")]
    values = [text.split(",", 1)[1] for text in rows]
    assert len(values) == 10
    assert values[5:] == values[:5]


def test_a_generated_column_follows_an_input_that_was_not_sent(mirror):
    mirror.sql(f"""CREATE TABLE t (id int PRIMARY KEY, title text, body text,
            digest text GENERATED ALWAYS AS (md5(title || body)) STORED);
        INSERT INTO t VALUES (1, 'a', {TOASTED}), (2, 'b', 'short')""")
    mirror.sync()
    mirror.sql("UPDATE t SET title = 'new', id = id + 10")
    assert mirror.sync() == ""
    mirror.assert_equal("t")


def test_workers_share_a_first_copy_and_one_follows_the_log(mirror, workers, bucket):
    mirror.sql(filled("t", 3000))
    mirror.follow()
    mirror.project.env |= SMALL_RANGES
    # Left to run, the first worker takes over the ranges of a slower one, and may get them all.
    with bucket.holding_first_segment() as is_held:
        first = workers.start_once(0, 2)
        assert is_held.wait(60)
        share = workers.rows_of(workers.start_once(1, 2))
    assert 1000 < share < 2000 and workers.rows_of(first) == 3000 - share
    mirror.assert_equal("t")
    mirror.sql("UPDATE t SET v = 0 WHERE id % 100 = 0")
    assert workers.finish(2) == [30, 0]
    mirror.assert_equal("t")


def test_the_first_worker_ends_a_first_copy_that_no_other_joins(mirror, workers):
    mirror.sql(filled("t", 600))
    mirror.follow()
    mirror.project.env |= SMALL_RANGES
    assert workers.rows_of(workers.start_once(0, 2)) == 600
    mirror.assert_equal("t")


def test_snowflake_follows_the_log(mirror, account):
    mirror.sql(f"""{filled("p", 4)} ALTER TABLE p ADD body text; UPDATE p SET body = {TOASTED}""")
    mirror.project.env["SNOWFLAKE_PASSWORD"], mirror.project.env["PASSWORD"] = "s3cret", PASSWORD
    login = {"account": "org-acme", "user": "loader", "password": "${SNOWFLAKE_PASSWORD}"}
    endpoint = f"http://127.0.0.1:{account.emulator.port}"
    mirror.into("Snowflake", database=account.name, endpoint_url=endpoint, **login)
    for change in [
        "SELECT",
        "UPDATE p SET id = 9, v = 0 WHERE id = 1; DELETE FROM p WHERE id = 2",
        "ALTER TABLE p ADD n int DEFAULT 7; DELETE FROM p WHERE id = 3",
        "TRUNCATE p; INSERT INTO p VALUES (1, 1)",
    ]:
        mirror.sql(change)
        mirror.sync()
        assert account.sql("SELECT * FROM p ORDER BY 1") == mirror.sql("TABLE p ORDER BY 1")


def test_changes_stop_where_they_would_not_find_their_rows(mirror):
    mirror.sql(filled("t", 2, "text"))
    mirror.sync()
    mirror.sql("UPDATE t SET v = 0")
    mirror.follow({"write_mode": "append"})
    assert "cannot be appended" in mirror.sync(code=1)
    mirror.project.env["KEY"] = "k" * 32
    private = {"hash_fields": ["id"], "hash_key": "${KEY}"}
    mirror.follow({"write_mode": "merge", "transform": private})
    assert "is not hashed as it was" in mirror.sync(code=1)
    mirror.project.run("reload", "--namespace", "t", "--yes")
    mirror.sql("UPDATE t SET v = 1")
    mirror.sync()
    assert mirror.landed("SELECT v, length(id) > 1 FROM t") == [(1, True), (1, True)]
