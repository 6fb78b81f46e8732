"""The quick tests on both MySQL and MariaDB, and what takes a server of its own or many rows."""

import contextlib
import json
import random
import re
import signal
import struct
import subprocess
import threading
import time

import pytest
from conftest import wait_for
from mysql import MysqlMirror, MysqlServer, run
from test_mysql import *  # noqa: F403
from test_mysql import ROWS

pytestmark = pytest.mark.xdist_group("mysql")
LIVE = {"buffer_threshold_seconds": 1}
# Doubles the rows of `t`, which has ids from 1.
DOUBLE = "SELECT max(id) FROM t INTO @top; INSERT INTO t SELECT id + @top, v FROM t;"


@pytest.fixture(scope="module", params=["mariadb", "mysql"])
def mysql(request):
    with contextlib.closing(MysqlServer(request.param)) as server:
        yield server


@pytest.fixture
def own_server(mysql):
    """Starts further servers of the same flavor, with these options."""
    flavor = "mariadb" if mysql.is_mariadb else "mysql"
    with contextlib.ExitStack() as servers:
        yield lambda *own: servers.enter_context(contextlib.closing(MysqlServer(flavor, *own)))


def said_by_doctor(mirror):
    done = mirror.project.run("doctor", code=1)
    return done.stdout + done.stderr


def test_compressed_log_and_a_transaction_larger_than_a_portion(mirror):
    server = mirror.server
    mirror.sql("""CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE u LIKE t;
        INSERT INTO t VALUES (1, REPEAT('x', 900)); INSERT INTO u VALUES (1, 'a')""")
    mirror.follow()
    setting = "log_bin_compress" if server.is_mariadb else "binlog_transaction_compression"
    with server.setting(setting, "ON"):
        mirror.sql(f"""BEGIN; {DOUBLE * 14} UPDATE t SET v = CONCAT(v, id) WHERE id % 3 = 0;
            DELETE FROM t WHERE id % 7 = 0; COMMIT; TRUNCATE /* {"padding " * 50} */ u""")
    newest = mirror.sql("SHOW BINARY LOGS")[-1][0]
    kinds = {event[2] for event in mirror.sql("SHOW BINLOG EVENTS IN %s", newest)}
    assert kinds & {"Transaction_payload", "Query_compressed"}
    assert mirror.sync("t", "u") == ""
    with server.setting("binlog_checksum", "NONE"):
        mirror.sql("DELETE FROM t WHERE id > 9; FLUSH BINARY LOGS")
        assert mirror.sync("t") == ""
        mirror.sql("DELETE FROM t WHERE id = 1")
    mirror.sql("DELETE FROM t WHERE id = 2")
    assert mirror.sync("t") == ""


def test_large_transaction_that_is_logged_with_its_rollback_leaves_nothing(mirror):
    mirror.sql("""CREATE TABLE t (id int PRIMARY KEY, v text);
        CREATE TABLE plain (id int) ENGINE = MyISAM;
        INSERT INTO t VALUES (1, REPEAT('x', 900))""")
    mirror.follow("t")
    mirror.sql(f"""BEGIN; INSERT INTO t VALUES (2, 'kept'); SAVEPOINT s; {DOUBLE * 14}
        INSERT INTO plain VALUES (1); ROLLBACK TO s; COMMIT""")
    # MySQL takes those rows out of its log.
    assert ("has rolled rows back" in mirror.sync("t")) == mirror.server.is_mariadb


def random_json(rng, depth=0):
    def double():
        (any_bits,) = struct.unpack("d", struct.pack("Q", rng.randrange(0x7FF << 52)))
        return rng.choice(
            [any_bits, rng.random() * 10 ** rng.randint(-20, 20), 10.0 ** rng.randint(-20, 20)]
        )

    def text():
        return "".join(
            rng.choices([*map(chr, range(1, 128)), "é", "😀"], k=rng.choice([0, 5, 200]))
        )

    def items():
        return [random_json(rng, depth + 1) for _ in range(rng.randint(0, 6))]

    kinds = [double, lambda: -double(), text, lambda: rng.choice([None, True, False])]
    kinds += [lambda: rng.randrange(-(2 ** (bits := rng.choice([7, 15, 31, 63]))), 2 ** (bits + 1))]
    kinds += [items, lambda: {text(): item for item in items()}] * (3 - depth)
    return rng.choice(kinds)()


def test_json_and_addresses_are_spelled_as_the_server_spells_them(mysql, duck_file):
    mirror, rng = MysqlMirror(mysql, duck_file), random.Random(1)
    mirror.sql(f"CREATE TABLE t (id int PRIMARY KEY, v {'inet6' if mysql.is_mariadb else 'json'})")
    mirror.follow()
    if mysql.is_mariadb:
        groups = (rng.choices(["0", "0", "ffff", "a0"], k=8) for _ in range(2000))
        values = [":".join(own) for own in groups]
    else:
        values = [json.dumps(random_json(rng)) for _ in range(500)]
        values += [json.dumps({"large": ["x" * 70_000, 70_000, 2**32 - 1, -5, None]})]
    with mirror.connect() as connection, connection.cursor() as cursor:
        cursor.executemany("INSERT INTO t VALUES (%s, %s)", list(enumerate(values)))
    if not mysql.is_mariadb:
        mirror.sql("""INSERT INTO t VALUES (-1, JSON_ARRAY(NOW(6), CURDATE(),
                TIME'-838:59:58.5', -1.50, 0.00, x'cafe', CAST(REPEAT('a', 57) AS binary),
                CAST(REPEAT('a', 200) AS binary), CAST(7 AS unsigned))),
                (-2, '{"a": "long enough", "b": [1, 2]}');
            UPDATE t SET v = JSON_REMOVE(JSON_SET(v, '$.a', 'short'), '$.b[0]') WHERE id = -2""")

    def sync():
        """JSON lands without the spaces between its parts."""
        said, (source, sink) = mirror.project.sync(), mirror.rows("t")
        tight = [(key, re.sub(r'("(?:\\.|[^"\\])*")| ', r"\1", text)) for key, text in source]
        assert [pair for pair in zip(tight, sink, strict=True) if pair[0] != pair[1]] == []
        return said

    assert sync() == ""
    if not mysql.is_mariadb:
        partial = "SET binlog_row_value_options = PARTIAL_JSON"
        mirror.sql(f"{partial}; UPDATE t SET v = JSON_SET(v, '$.large[1]', 1) WHERE id = 500")
        assert "only parts of JSON values" in sync()


def test_keys_and_indexes_that_the_server_adds_itself(mirror):
    if mirror.server.is_mariadb:
        mirror.sql(
            "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY INVISIBLE, v text, UNIQUE (v))"
        )
    else:
        mirror.sql("""SET sql_generate_invisible_primary_key = ON;
            CREATE TABLE t (v varchar(9), j json,
                KEY ((lower(v))), KEY ((CAST(j AS unsigned array))))""")
    mirror.sql("""CREATE TABLE `é x` (v int, w int NOT NULL UNIQUE);
        INSERT INTO `é x` VALUES (1, 1); INSERT INTO t (v) VALUES ('a'), ('b')""")
    mirror.follow()
    mirror.sql("UPDATE t SET v = 'c' WHERE v = 'a'; DELETE FROM t WHERE v = 'b'")
    with mirror.connect() as latin:
        latin.set_character_set("latin1")
        run(latin, "TRUNCATE `é x`; INSERT INTO `é x` VALUES (2, 2); UPDATE `é x` SET w = 3")
    assert mirror.sync("t") == ""
    assert mirror.sink.sql('SELECT v, w FROM "é_x"') == [(2, 3)]


def test_queries_keep_their_types_behind_a_cursor_and_tables_verify(mirror):
    mirror.sql("""CREATE TABLE t (id int PRIMARY KEY, v enum('a', 'b'), n tinyint, f float,
            at datetime(3), b bit(3));
        INSERT INTO t VALUES (1, 'a', 1, 0.5, '2020-01-01', 1),
            (2, 'b', 2, 1.5, '2020-01-02', 2)""")
    queries = {
        "grouped": """SELECT id, v, n, f, b, count(*) c, sum(n) s, avg(f) a, max(at) m, min(n) l,
            1 one, 1.5 d, NULL nothing, id + 1 next, id / 3 third, DATE(at) day
            FROM t GROUP BY id, v, n, f, b, at ORDER BY c""",
        "joined": """WITH w AS (SELECT DISTINCT id, v, n > 1 big, YEAR(at) y FROM t)
            SELECT * FROM w UNION SELECT 0, 'c', 0, 0""",
    }
    keys = {name: {"primary_key": "id"} for name in queries}
    pipeline = {"write_mode": "merge", "deletes": "apply", "namespaces": keys}
    mirror.project.env["SKIPPR_TEST_RANGE_ROWS"] = "1"
    mirror.read("t", pipeline, queries=queries, cursor="id", snapshot=True)
    mirror.project.sync()
    mirror.sql("INSERT INTO t (id, n) VALUES (3, 3); DELETE FROM t WHERE id = 1")
    mirror.project.sync()
    assert mirror.sink.sql("SELECT id, s, next FROM grouped ORDER BY 1") == [(2, 2, 3), (3, 3, 4)]
    assert mirror.sink.sql("SELECT id, big FROM joined ORDER BY 1") == [(0, 0), (2, 1), (3, 1)]
    mirror.project.run("verify", "-p", "p")


def test_verify_mends_a_write_that_was_not_logged(mirror):
    mirror.sql(ROWS)
    mirror.follow()
    mirror.project.run("verify", "-p", "p")
    mirror.sql("SET sql_log_bin = 0; UPDATE t SET v = 'unseen' WHERE id = 2")
    mirror.project.run("verify", "-p", "p", code=1)
    mirror.project.run("verify", "-p", "p", "--repair")
    mirror.sync("t")


def test_rows_that_were_logged_under_a_wrong_setting_are_not_skipped(mirror):
    mirror.sql(ROWS)
    mirror.follow(pipeline=LIVE)
    with mirror.server.setting("binlog_row_metadata", "MINIMAL"):
        mirror.sql("UPDATE t SET v = 'nameless'")
        assert "binlog_row_metadata = 'FULL'" in mirror.project.sync(code=1)
    assert "binlog_row_metadata was not FULL" in mirror.sync("t")


def test_parent_that_the_login_cannot_see_stops_its_child(mirror):
    name = mirror.name
    mirror.sql(f"""{ROWS}; CREATE TABLE child (id int PRIMARY KEY,
            FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE);
        CREATE USER {name}; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {name};
        GRANT LOCK TABLES ON {name}.* TO {name}; GRANT SELECT ON child TO {name}""")
    del mirror.address["password"]
    mirror.read("child", cdc_mode="snapshot_then_cdc", user=name)
    assert f"GRANT SELECT ON `{name}`.`t` TO" in mirror.project.sync(code=1)


def test_copy_under_writes_has_no_gap_and_no_double(mirror):
    """Among appended changes, a row that both the copy and the stream brought would show."""
    mirror.sql(f"{ROWS}; {DOUBLE * 8}")
    # These writers always overlap, which on MySQL takes the lock that does not yield.
    mirror.sql("GRANT RELOAD, PROCESS ON *.* TO loader")
    is_done, numbers = threading.Event(), iter(range(1000, 10**9))

    def write():
        with mirror.connect() as connection:
            while not is_done.wait(0.002):
                run(
                    connection,
                    f"BEGIN; INSERT INTO t VALUES ({next(numbers)}, 'w'); DO SLEEP(0.02); COMMIT",
                )

    writers = [threading.Thread(target=write) for _ in range(4)]
    for writer in writers:
        writer.start()
    try:
        mirror.project.env["SKIPPR_TEST_RANGE_ROWS"] = "100"
        mirror.follow(pipeline={"write_mode": "append"})
    finally:
        is_done.set()
        for writer in writers:
            writer.join()
        mirror.sql("REVOKE RELOAD, PROCESS ON *.* FROM loader")
    assert mirror.sync("t") == ""


def test_copy_fails_no_transaction_that_goes_from_one_table_to_another(mirror):
    mirror.sql(f"{ROWS}; CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t")
    mirror.read(cdc_mode="snapshot_then_cdc")
    sync, steps = mirror.project.start("sync", "--once"), "UPDATE {} SET v = UUID_SHORT()"
    with mirror.connect() as application:
        while sync.poll() is None:
            first, second = steps.format("u"), steps.format("t")
            run(application, f"BEGIN; SELECT * FROM t; {first}; DO SLEEP(0.1); {second}; COMMIT")
            time.sleep(0.1)
    mirror.sync("t", "u")


def test_copy_waits_for_an_open_writer_only_where_it_must_and_lets_others_by(mirror):
    mirror.sql(ROWS)
    mirror.read(cdc_mode="snapshot_then_cdc")
    with mirror.connect() as open_writer, mirror.connect() as application:
        run(open_writer, "BEGIN; INSERT INTO t VALUES (4, 'open')")
        environment = mirror.project.env | {"SKIPPR_DATABASE_TIMEOUT_SECONDS": "6"}
        sync = mirror.project.start("sync", "--once", env=environment, stderr=subprocess.PIPE)
        run(application, "SET lock_wait_timeout = 3")
        while sync.poll() is None:
            run(application, "UPDATE t SET v = UUID_SHORT() WHERE id = 1; DO SLEEP(0.05)")
        assert (b"no open transaction" in sync.stderr.read()) != mirror.server.is_mariadb
        open_writer.commit()
    mirror.sync("t")


def test_stream_outlasts_a_reader_that_is_frozen_and_gives_up_on_a_server_that_is(mirror):
    server, project = mirror.server, mirror.project
    mirror.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, REPEAT('x', 900))"
    )
    mirror.follow(pipeline=LIVE, server_id=77)

    def streams():
        return mirror.sql("""SELECT id FROM information_schema.processlist
            WHERE command = 'Binlog Dump' AND db = DATABASE()""")

    def has_landed():
        return mirror.sink.sql("SELECT count(*) FROM t") == mirror.sql("SELECT count(*) FROM t")

    with server.setting("net_write_timeout", 1), server.setting("wait_timeout", 2):
        sync = project.start("sync")
        mirror.sql(DOUBLE)
        wait_for(has_landed)
    before = streams()
    sync.send_signal(signal.SIGSTOP)
    mirror.sql(DOUBLE * 14)
    time.sleep(4)
    sync.send_signal(signal.SIGCONT)
    wait_for(has_landed, 180)
    assert before[-1] in streams()
    sync.kill()
    server.process.send_signal(signal.SIGSTOP)
    try:
        assert "MySQL at" in project.sync(code=1, env={"SKIPPR_DATABASE_TIMEOUT_SECONDS": "1"})
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_reset_log_and_another_server_are_gaps(own_server, database):
    server = own_server()
    mirror = MysqlMirror(server, database)
    mirror.sql(ROWS)
    mirror.follow()
    ((_, end, *_),) = mirror.sql("SHOW BINARY LOGS")
    # A file's age is known to the second.
    time.sleep(1)
    mirror.sql("RESET MASTER" if server.is_mariadb else "RESET BINARY LOGS AND GTIDS")
    assert "has been reset" in mirror.project.sync(code=1)
    while mirror.sql("SHOW BINARY LOGS")[0][1] < end:
        mirror.sql("UPDATE t SET v = UUID_SHORT()")
    assert "has been reset" in mirror.project.sync(code=1)
    other = own_server("--server-id=2")
    MysqlMirror(other, database).sql(ROWS)
    mirror.read(cdc_mode="snapshot_then_cdc", port=other.port)
    assert "the log was that of the server" in mirror.project.sync(code=1)


def test_log_that_is_off_filtered_or_without_replicated_rows_is_refused(own_server, database):
    server = own_server("--binlog-ignore-db=scratch", "--log-slave-updates=OFF")
    mirror = MysqlMirror(server, database)
    mirror.sql(ROWS)
    mirror.read(cdc_mode="snapshot_then_cdc")
    assert "does not log what it replicates" not in said_by_doctor(mirror)
    primary = own_server("--server-id=2")
    words = (
        ("MASTER", "MASTER", "SLAVE")
        if server.is_mariadb
        else ("REPLICATION SOURCE", "SOURCE", "REPLICA")
    )
    file, offset, *_ = primary.sql("SHOW BINARY LOGS")[-1]
    link = f"""CHANGE {{0}} TO {{1}}_HOST = '127.0.0.1', {{1}}_PORT = {primary.port},
        {{1}}_USER = 'root', {{1}}_LOG_FILE = '{file}', {{1}}_LOG_POS = {offset}; START {{2}}"""
    server.sql(link.format(*words))
    wait_for(lambda: "does not log what it replicates" in said_by_doctor(mirror))
    assert "binlog_ignore_db" in mirror.project.sync(code=1)
    server.stop()
    server.options = ["--skip-log-bin"]
    server.start()
    assert "keeps no binary log" in said_by_doctor(mirror)
    mirror.read()
    mirror.sync("t")


def test_tls_checks_the_authority_and_the_name(own_server, database, postgres):
    """It borrows the certificates of the Postgres server."""
    files = [
        f"--ssl-{kind}={postgres.folder}/data/server.{end}"
        for kind, end in (("cert", "crt"), ("key", "key"))
    ]
    mirror = MysqlMirror(own_server(*files, "--require-secure-transport=OFF"), database)
    mirror.sql(f"{ROWS}; ALTER USER loader REQUIRE SSL")
    trusted, stranger = (str(postgres.folder / f"{name}.crt") for name in ("authority", "stranger"))
    mirror.follow(host="localhost", sslmode="verify-full", sslrootcert=trusted)
    mirror.read(cdc_mode="snapshot_then_cdc", host="localhost")
    mirror.sync("t")
    for wrong in [
        {"host": "localhost", "sslmode": "disable"},
        {"host": "localhost", "sslmode": "require", "sslrootcert": stranger},
        {"sslmode": "verify-ca", "sslrootcert": trusted},
    ]:
        mirror.read(**wrong)
        assert "sslmode" in said_by_doctor(mirror)
