"""A large table's first copy: in key ranges, side by side, and from where it was killed."""

import contextlib
import re

import pytest
from conftest import wait_for
from pgbouncer import PgBouncer
from source_database import SourceDatabase

DUCKDB = {"sink": {"path": "lake/main.duckdb"}, "sink_connector": "Duckdb"}
ROWS = 1000
TABLE = f"""CREATE TABLE t
    (id int PRIMARY KEY, version serial, at timestamptz DEFAULT now(), v text);
    INSERT INTO t (id, at, v) SELECT 2 * n, now() - ({ROWS} - n) * interval '1 hour', 'old'
    FROM generate_series(1, {ROWS}) AS n"""
# The query that is to give the row 1700 waits for a lock that the test holds.
GATE = """ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY gate ON t USING (CASE
    WHEN id = 1700 AND current_query() ~ 'SELECT \\* FROM .* WHERE "id" >= '
    THEN pg_advisory_xact_lock_shared(1)::text = '' ELSE true END)"""
WAITERS = """SELECT count(*) FROM pg_locks JOIN pg_database ON oid = database
    WHERE datname = current_database() AND NOT granted"""
TOUCH = "version = DEFAULT, at = DEFAULT"


class LargeTable(SourceDatabase):
    def __init__(self, database):
        super().__init__(database)
        self.project.env["SKIPPR_TEST_RANGE_ROWS"] = "100"
        self.sql(TABLE)
        self.role = self.as_plain_role()
        self.sql(f"ALTER ROLE {self.role} SET log_statement = 'all'")
        self.log = (database.server.folder / "log").open()
        self.ranges_read()

    def ranges_read(self):
        """The process and the condition of each query for a key range since the last call."""
        query = r'\[(\d+)\] LOG: .*COPY .*\n\s*SELECT \* FROM "t" WHERE ("id" [<>].*)'
        return re.findall(query, self.log.read())

    @contextlib.contextmanager
    def stalled_sync(self):
        """A sync that has committed some ranges, and goes on afterwards."""
        self.sql(GATE)
        self.read(allow_row_security=True)
        with self.database.server.connect(self.database.name) as other:
            other.execute("SELECT pg_advisory_lock(1)")
            sync = self.project.start("sync", "--once")
            wait_for(lambda: self.sql(WAITERS) == [(1,)] and self.count() >= 800)
            yield sync

    def landed(self):
        return sorted((row["id"], row["v"]) for row in self.project.rows("--namespace", "t"))


@pytest.fixture
def table(database):
    table = LargeTable(database)
    yield table
    table.log.close()


@pytest.mark.parametrize("cursor", ["version", "at", ""])
def test_append_goes_on_after_a_kill_and_lands_each_version_once(project, table, cursor):
    table.read(cursor=cursor)
    with table.stalled_sync() as sync:
        sync.kill()
    assert len({process for process, _ in table.ranges_read()}) > 1
    table.sql(f"""UPDATE t SET v = 'new', {TOUCH} WHERE id IN (4, 1900);
        INSERT INTO t (id, v) VALUES (5, 'new'), (1901, 'new'); DELETE FROM t WHERE id = 1902""")
    with table.transaction() as late:
        late.execute("INSERT INTO t (id, v) VALUES (7, 'late')")
        assert project.sync() == ""
    finished, *others = sorted(condition for _, condition in table.ranges_read())
    assert finished.startswith(f'"id" < 1602 AND ("{cursor}" >= ' if cursor else '"id" < 1602')
    assert others == ['"id" >= 1602 AND "id" < 1802', '"id" >= 1802']
    assert project.sync() == project.sync() == ""
    assert table.landed() == sorted([*table.sql("SELECT id, v FROM t"), (4, "old")])


def test_merge_is_right_after_a_kill_and_a_migration(project, table, duck_file):
    table.read({"write_mode": "merge", "deletes": "apply", **DUCKDB}, cursor="version")
    with table.stalled_sync() as sync:
        sync.kill()
    table.sql("DELETE FROM t WHERE id = 2; ALTER TABLE t ADD w int DEFAULT 7")
    project.sync()
    everything = "SELECT id, v, w FROM t ORDER BY id"
    assert duck_file.sql(everything) == table.sql(everything)


def test_ranges_are_of_one_moment_and_keep_a_rewrite_waiting(project, table):
    table.read(cursor="version")
    before = table.sql("SELECT id, v FROM t ORDER BY id")
    project.env["SKIPPR_TEST_RANGE_ROWS"] = "20"
    with table.stalled_sync() as sync:
        table.sql("UPDATE t SET id = 1 WHERE id = 2000; UPDATE t SET id = 3000 WHERE id = 2")
        with pytest.raises(Exception, match="could not obtain lock"), table.transaction() as other:
            other.execute("LOCK t NOWAIT")
    assert (sync.wait(60), table.landed()) == (0, before)


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_table_with_no_key_is_read_by_pages_as_of_one_moment(project, table, mode):
    table.sql("ALTER TABLE t DROP CONSTRAINT t_pkey")
    table.sql(GATE.replace('"id" >= ', "ctid >= ").replace("1700", "2"))
    table.read({"write_mode": mode}, allow_row_security=True)
    before = table.sql("SELECT id, v FROM t ORDER BY id")
    with table.database.server.connect(table.database.name) as other:
        other.execute("SELECT pg_advisory_lock(1)")
        sync = project.start("sync", "--once")
        wait_for(lambda: table.sql(WAITERS) == [(1,)])
        # Each row moves to a later page.
        table.sql("UPDATE t SET v = 'moved'")
    assert (sync.wait(60), table.landed()) == (0, before)
    pages = re.findall(
        r'\[(\d+)\] LOG: .*COPY .*\n\s*SELECT \* FROM "t" WHERE ctid', table.log.read()
    )
    assert len(set(pages)) > 1


def test_append_stops_if_the_key_changes_within_the_copy_until_a_reload(project, table):
    with table.stalled_sync() as sync:
        sync.kill()
    table.sql("DROP POLICY gate ON t; ALTER TABLE t DISABLE ROW LEVEL SECURITY")
    table.sql("ALTER TABLE t RENAME id TO key")
    assert "its first copy cannot go on" in project.sync(code=1)
    table.sql("ALTER TABLE t RENAME key TO id")
    project.run("reload", "-p", "p", "--namespace", "t", "--yes")
    assert (project.sync(), table.ids()) == ("", list(range(2, 2 * ROWS + 1, 2)))


def test_table_with_no_cursor_is_counted_across_a_kill_so_that_it_can_get_one(project, table):
    table.sql("INSERT INTO t (id) SELECT generate_series(-300000, -1); CLUSTER t USING t_pkey")
    project.env["SKIPPR_TEST_RANGE_ROWS"] = "65000"
    with table.stalled_sync() as sync:
        project.wait_for_rows(200_001)
        sync.kill()
    table.ranges_read()
    assert (project.sync(), table.count()) == ("", 300_000 + ROWS)
    assert all(condition.startswith('"id" >= ') for _, condition in table.ranges_read())
    table.sql("INSERT INTO t (id) VALUES (1)")
    table.read(cursor="version")
    # As if a row had changed between the two runs, which leaves the count as it was.
    table.sql("UPDATE t SET version = version + 5 WHERE id = -300000")
    assert "it is not known which of its rows have landed" in project.sync(code=1)
    table.sql("UPDATE t SET version = version - 5 WHERE id = -300000")
    assert (project.sync(), table.count()) == ("", 300_001 + ROWS)


def test_every_kind_of_key_gives_each_row_once(project, table):
    keys = {
        "words": "(chr(65 + n % 50) || ''' é' || n) COLLATE \"C\"",
        "uuids": "md5(n::text)::uuid",
        "bytes": "decode(md5(n::text), 'hex')",
        "days": "CASE n WHEN 501 THEN 'infinity' ELSE '2000-01-01'::date + n END",
        "times": "'2000-01-01'::timestamptz + n * interval '0.3 s'",
        "decimals": "(n / 7.0 - 50)::numeric(9, 3)",
        "numerics": "n / 7.0",
        "addresses": "'10.0.0.0'::inet + n",
        "repeats": "n / 300",
        "prices": "n::money",
        "floats": "n::float8 / 3",
    }
    for name, key in keys.items():
        table.sql(f"""CREATE TABLE {name} AS SELECT {key} AS key, n AS id
            FROM generate_series(1, 501) AS n; ALTER TABLE {name} ADD PRIMARY KEY (key, id);
            GRANT SELECT ON {name} TO {table.role}""")
    table.read(tables=list(keys), snapshot=True)
    project.sync()
    split = set(re.findall(r'SELECT \* FROM "(\w+)" WHERE "key" >= ', table.log.read()))
    assert split == set(keys) - {"floats"}
    assert all(table.ids(name) == list(range(1, 502)) for name in keys)


def test_bounds_of_a_hashed_key_stay_out_of_the_state(project, table):
    project.env["KEY"] = "0123456789abcdef0123456789abcdef"
    table.read({"transform": {"hash_fields": ["id"], "hash_key": "${KEY}"}})
    project.sync()
    assert (table.count(), table.ranges_read()) == (ROWS, [])


@pytest.mark.parametrize("limit", ["role", "pooler"])
def test_one_session_does_where_the_server_gives_no_more(project, database, table, limit):
    with contextlib.ExitStack() as stack:
        if limit == "role":
            table.sql(f"ALTER ROLE {table.role} CONNECTION LIMIT 2")
        else:
            pooler = stack.enter_context(contextlib.closing(PgBouncer(database)))
            table.read(user="admin", port=pooler.port)
        assert (project.sync(), table.count()) == ("", ROWS)
    assert len({process for process, _ in table.ranges_read()}) <= 1
