"""The Mysql source. tests/slow runs this against MySQL too, with the rarer cases."""

import json
from urllib.parse import quote

import pytest
from conftest import wait_for
from mysql import PASSWORD, MysqlMirror, run
from mysql_types import COMMON, MARIADB, MISFITS, MYSQL

pytestmark = pytest.mark.xdist_group("mysql")
ROWS = """CREATE TABLE t (id int PRIMARY KEY, v varchar(20));
    INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')"""


@pytest.fixture
def mirror(mysql, database):
    return MysqlMirror(mysql, database)


def test_every_type_lands_the_same_by_snapshot_and_by_stream(mysql, duck_file):
    mirror, own = MysqlMirror(mysql, duck_file), MARIADB if mysql.is_mariadb else MYSQL
    types, values = zip(*(COMMON | own).items(), *MISFITS.items(), strict=True)
    columns = {f"c{at}": list(own.items()) for at, own in enumerate(values)}
    declared = ", ".join(f"{name} {kind}" for name, kind in zip(columns, types, strict=True))
    generated = "twice int AS (id % 100 * 2) VIRTUAL, thrice int AS (id % 100 * 3) STORED"
    mirror.sql(f"CREATE TABLE t (id int PRIMARY KEY, {declared}, {generated}, KEY (twice))")

    def insert(first):
        for at in range(6):
            row = ", ".join(own[at][0] if at < len(own) else "NULL" for own in columns.values())
            into = f"INSERT INTO t (id, {', '.join(columns)}) VALUES ({first + at}, {row})"
            mirror.sql(f"SET sql_mode = 'ALLOW_INVALID_DATES'; {into}")

    insert(0)
    mirror.follow()
    insert(100)
    insert(200)
    mirror.sql("SET sql_mode = 'ALLOW_INVALID_DATES'; UPDATE t SET id = id + 100 WHERE id >= 200")
    assert "copied again" not in mirror.project.sync()
    with duck_file.connect() as sink:
        landed = sink.sql("SELECT * FROM t ORDER BY id").to_arrow_table().to_pylist()
    assert [row.pop("id") for row in landed] == [*range(6), *range(100, 106), *range(300, 306)]
    assert landed[6:12] == landed[:6] and landed[12:] == landed[:6]
    assert [(row["twice"], row["thrice"]) for row in landed[:3]] == [(0, 0), (2, 3), (4, 6)]
    for (name, values), kind in zip(columns.items(), types, strict=True):
        for row, (_, expected) in zip(landed, [*values, ("NULL", None)], strict=False):
            assert row[name] == expected, kind


def test_cursor_reads_late_commits_and_zero_dates_once(mirror):
    mirror.sql("""CREATE TABLE t (id bigint unsigned AUTO_INCREMENT PRIMARY KEY, v int);
        CREATE TABLE stamped (id int PRIMARY KEY, at timestamp NULL);
        INSERT INTO t (v) VALUES (1); INSERT INTO stamped VALUES (1, NOW())""")
    mirror.server.sql(f"""CREATE USER {mirror.name}; GRANT PROCESS ON *.* TO {mirror.name};
        GRANT SELECT ON {mirror.name}.* TO {mirror.name}""")
    mirror.address |= {"user": mirror.name}
    del mirror.address["password"]
    queries = {"total": "SELECT CAST(1.5 AS decimal(3,1)) AS n, ':a' AS `b :c`;"}
    mirror.read(["t", "stamped"], cursors={"t": "id", "stamped": "at"}, queries=queries)
    mirror.sync("t")
    with mirror.connect() as late:
        run(late, "BEGIN; INSERT INTO t (v) VALUES (2)")
        # With no gap left, only the open transaction says that a lower number may yet come.
        mirror.sql("""INSERT INTO t (v) VALUES (3);
            SET sql_mode = ''; INSERT INTO stamped VALUES (2, 0), (3, NOW())""")
        mirror.sync("t")
        late.commit()
    mirror.sync("t")
    assert mirror.sink.sql("SELECT id FROM stamped ORDER BY 1") == [(1,), (2,), (3,)]
    assert mirror.sink.sql("SELECT n::text, b_c FROM total") == [("1.5", ":a")]
    mirror.sql("TRUNCATE t; INSERT INTO t (v) VALUES (4)")
    assert 'its cursor "id" has fallen' in mirror.project.sync(code=1)


def test_mistakes_are_named_and_no_secret_is(mirror):
    mirror.sql(ROWS)
    project, port = mirror.project, mirror.server.port
    mirror.sink.configure({"connection_string": "${URL}", "tables": "t"}, connector="Mysql")
    url = f"mysql://loader:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/{mirror.name}"
    project.sync(env={"URL": f"{url}?ssl-mode=DISABLED"})
    for wrong, expected in [
        (url.replace("loader:", "loader:hunter2"), "check the user, the password"),
        (f"{url}x", "correct the database"),
        (f"{url}?hunter2=1", "a setting other than"),
        ("mysql://loader:1/hunter2@127.0.0.1/d", "connection_string is not valid"),
        (f"{url}?ssl-mode=VERIFY_IDENTITY", "check the host, sslmode"),
    ]:
        said = project.run("doctor", code=1, env={"URL": wrong})
        assert expected in said.stdout + said.stderr and "hunter2" not in said.stdout + said.stderr
    for query in ["OPTIMIZE TABLE t", "SELECT 1 /*M! INTO @a */", "SELECT 1 LOCK IN SHARE MODE"]:
        mirror.read([], queries={"q": query})
        assert "keep one read-only SELECT" in project.sync(code=1)


def test_changes_follow_the_copy_without_another(mirror):
    mirror.sql(f"""{ROWS}; CREATE TABLE emptied LIKE t; INSERT INTO emptied SELECT * FROM t;
        CREATE TABLE plain (id int) ENGINE = MyISAM""")
    mirror.project.env["SKIPPR_TEST_RANGE_ROWS"] = "1"
    assert mirror.follow(["t", "emptied"], {"buffer_threshold_seconds": 1}) == ""
    mirror.sql("""UPDATE t SET id = id + 1 ORDER BY id DESC; DELETE FROM t WHERE id = 3;
        REPLACE INTO t VALUES (2, 'replaced'); FLUSH BINARY LOGS;
        /* why */ TRUNCATE TABLE `emptied`; INSERT INTO emptied VALUES (9, 'new');
        CREATE TABLE IF NOT EXISTS t (id int); CREATE INDEX by_v ON t (v);
        ALTER TABLE t ADD COLUMN note text NULL COMMENT 'NOT NULL, DEFAULT', ADD INDEX (v, id);
        BEGIN; INSERT INTO t VALUES (5, 'kept', 'n'); SAVEPOINT s; DELETE FROM t;
        INSERT INTO plain VALUES (1); ROLLBACK TO s; COMMIT;
        BEGIN; DELETE FROM t; CREATE TEMPORARY TABLE scratch (a int);
        INSERT INTO plain VALUES (2); ROLLBACK""")
    assert "again" not in mirror.sync("t", "emptied")
    mirror.project.start("sync")
    mirror.sql("INSERT INTO t VALUES (6, 'live', NULL)")
    wait_for(lambda: mirror.sink.sql("SELECT v FROM t WHERE id = 6") == [("live",)])


def test_xa_transaction_lands_at_its_commit_even_in_a_later_sync(mirror):
    mirror.sql(ROWS)
    mirror.follow()
    prepare = "XA START '{0}'; INSERT INTO t VALUES ({0}, 'xa'); XA END '{0}'; XA PREPARE '{0}'"
    with mirror.connect() as kept, mirror.connect() as dropped:
        run(kept, prepare.format(4))
        run(dropped, prepare.format(5))
        mirror.sql(f"{prepare.format(6)}; XA COMMIT '6'; FLUSH BINARY LOGS")
        mirror.sql(
            "XA START 'one'; DELETE FROM t WHERE id = 1; XA END 'one'; XA COMMIT 'one' ONE PHASE"
        )
        said = mirror.sync("t")
        run(kept, "XA COMMIT '4'")
        run(dropped, "XA ROLLBACK '5'")
    assert "again" not in said + mirror.sync("t")


def test_cascades_reach_the_sink_through_parents_that_are_not_followed(mirror):
    child = "CREATE TABLE {} (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES {} (id) {})"
    mirror.sql(f"""CREATE TABLE top (id int PRIMARY KEY, v int);
        {child.format("middle", "top", "ON DELETE CASCADE")};
        {child.format("leaf", "middle", "ON DELETE CASCADE ON UPDATE CASCADE")};
        {child.format("orphan", "middle", "ON DELETE SET NULL")};
        INSERT INTO top VALUES (1, 0), (2, 0), (3, 0); INSERT INTO middle SELECT id, id FROM top;
        INSERT INTO leaf SELECT * FROM middle; INSERT INTO orphan VALUES (1, 1)""")
    mirror.follow(["leaf", "orphan"])
    mirror.sql(
        "UPDATE top SET v = 1; INSERT INTO top VALUES (4, 0); UPDATE middle SET up = 4 WHERE id = 3"
    )
    assert mirror.sync("leaf", "orphan") == ""
    mirror.sql("DELETE FROM top WHERE id = 1")
    said = mirror.sync("leaf", "orphan")
    assert f"leaf: a delete in {mirror.name}.top may have cascaded into it, so its keys" in said
    mirror.sql("UPDATE middle SET id = 20 WHERE id = 2")
    assert "orphan" not in mirror.sync("leaf", "orphan")
    # By the time of the sync, the catalog no longer shows what has cascaded.
    mirror.sql("DELETE FROM top WHERE id = 4; ALTER TABLE middle DROP FOREIGN KEY middle_ibfk_1")
    mirror.sync("leaf", "orphan")


MIGRATIONS = {
    "defaulted": "ALTER TABLE {t} ADD n int DEFAULT 7; ALTER TABLE {t} ALTER n DROP DEFAULT",
    "required": "ALTER TABLE {t} ADD (a int, n int NOT NULL)",
    "renamed": "ALTER TABLE {t} RENAME COLUMN v TO w",
    "returned": "ALTER TABLE {t} DROP v; ALTER TABLE {t} ADD v varchar(20)",
    "retyped": "ALTER TABLE {t} MODIFY id bigint unsigned",
    "rounded": """SET sql_mode = ''; ALTER TABLE {t} MODIFY v char(0);
        ALTER TABLE {t} MODIFY v varchar(20)""",
    "swapped": """CREATE TABLE _gho LIKE {t}; INSERT INTO _gho VALUES (7, 'ghost');
        RENAME /* gh-ost */ TABLE {t} TO _del, _gho TO {t}""",
    "recreated": "DROP TABLE {t}; CREATE TABLE {t} (id int PRIMARY KEY, v varchar(20))",
    "parted": """ALTER TABLE {t} PARTITION BY RANGE (id)
        (PARTITION a VALUES LESS THAN (2), PARTITION b VALUES LESS THAN MAXVALUE);
        ALTER TABLE {t} DROP PARTITION a""",
    "exchanged": """CREATE TABLE _parts LIKE {t};
        ALTER TABLE _parts PARTITION BY HASH (id) PARTITIONS 1;
        ALTER TABLE _parts EXCHANGE PARTITION p0 WITH TABLE {t}""",
    "unlogged": "SET sql_log_bin = 0; ALTER TABLE {t} ADD n int DEFAULT 7",
    "minimal": "SET binlog_row_image = MINIMAL; UPDATE {t} SET v = 'minimal'",
}


def test_changes_that_the_log_does_not_show_make_a_new_copy(mirror):
    mirror.sql(ROWS)
    for table in MIGRATIONS:
        mirror.sql(f"CREATE TABLE {table} LIKE t; INSERT INTO {table} SELECT * FROM t")
    mirror.follow(["t", *MIGRATIONS])
    for table, migration in MIGRATIONS.items():
        mirror.sql(f"INSERT INTO {table} VALUES (4, 'before'); {migration.format(t=table)}")
        mirror.sql(f"SET sql_mode = ''; INSERT INTO {table} (id) VALUES (5)")
    assert " t: " not in mirror.sync("t", *MIGRATIONS)
    mirror.sql("SET binlog_format = STATEMENT; UPDATE t SET v = 'secret'")
    said = mirror.sync("t")
    assert "logged a write as a statement" in said and "secret" not in said


def test_doctor_names_each_prerequisite_with_its_sql(mirror):
    server, name = mirror.server, mirror.name
    mirror.sql(
        f"""{ROWS}; CREATE VIEW seen AS SELECT * FROM t;
        CREATE TABLE plain (id int PRIMARY KEY) ENGINE = MyISAM;
        CREATE USER {name} IDENTIFIED BY %s; GRANT SELECT ON {name}.* TO {name}""",
        PASSWORD,
    )
    mirror.read(["t", "seen", "plain", "gone"], cdc_mode="cdc_only", user=name)

    def doctor(code):
        done = mirror.project.run("doctor", code=code)
        return done.stdout + done.stderr

    with (
        server.setting("binlog_format", "MIXED"),
        server.setting("binlog_row_image", "MINIMAL"),
        server.setting("binlog_row_metadata", "MINIMAL"),
    ):
        said = doctor(1)
    for expected in ["binlog_format = 'ROW'", "_image = 'FULL'", "_metadata = 'FULL'"]:
        assert expected in said
    for expected in ["it is a view", "`plain` ENGINE = InnoDB", "there is no such table"]:
        assert expected in said
    grants = {line.split("run: ")[1] for line in said.splitlines() if "run: GRANT" in line}
    assert len(grants) == (2 if server.is_mariadb else 3)
    server.sql(";".join(grants))
    mirror.read("t", cdc_mode="cdc_only", user=name)
    doctor(0)
    mirror.project.sync()
    mirror.sql("INSERT INTO t VALUES (4, 'd')")
    (status,) = json.loads(mirror.project.run("status", "--output", "json").stdout)["pipelines"]
    assert status["total_rows"] == 0
    mirror.project.sync()
    assert mirror.sink.sql("SELECT id, v FROM t") == [(4, "d")]


def test_purged_log_is_a_gap_that_a_reload_closes(mirror):
    mirror.sql(ROWS)
    mirror.follow()
    mirror.sql("DELETE FROM t WHERE id = 1; FLUSH BINARY LOGS")

    def is_purged():
        """The server keeps a file for as long as a reader has it, or a recovery could need it."""
        mirror.sql("PURGE BINARY LOGS TO %s", mirror.sql("SHOW BINARY LOGS")[-1][0])
        return len(mirror.sql("SHOW BINARY LOGS")) == 1

    wait_for(is_purged)
    said = mirror.project.sync(code=1)
    assert "has purged" in said and "skipprd reload" in said
    mirror.project.run("reload", "-p", "p", "--input", "*", "--yes")
    mirror.sql("INSERT INTO t VALUES (4, 'd')")
    mirror.sync("t")
