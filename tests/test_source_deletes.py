"""A merge from a database finds the rows that have gone by comparing keys."""

import re

import pytest
from source_database import SourceDatabase


class Mirror(SourceDatabase):
    """Merges into the schema `copy` of the same database."""

    def merge(self, source=None, **pipeline):
        sink = {"sink": self.database.address | {"schema": "copy"}, "sink_connector": "Postgres"}
        self.read({"write_mode": "merge", "deletes": "apply", **sink, **pipeline}, **source or {})

    def is_equal(self, columns="*"):
        query = f"SELECT {columns} FROM {{}} ORDER BY 1, 2"
        return self.sql(query.format("copy.t")) == self.sql(query.format("public.t"))

    def sweeps(self):
        """Syncs, and says whether the keys were read a second time, to be handed over."""
        log = self.database.server.folder / "log"
        start = log.stat().st_size
        assert self.project.sync() == ""
        return len(re.findall(rb'COPY .*\n\s*SELECT "b", "a"', log.read_bytes()[start:])) == 2

    def loads(self):
        return self.sql("SELECT * FROM copy._skippr_loads")


@pytest.fixture
def mirror(database):
    database.sql("""CREATE TABLE t (a int, b text, v text, version serial, PRIMARY KEY (b, a));
        INSERT INTO t SELECT n / 2, (n % 2)::text, 'old' FROM generate_series(1, 50) AS n""")
    return Mirror(database)


@pytest.mark.parametrize("cursor", ["version", ""])
def test_mirror_follows_deletes_and_sweeps_only_if_a_key_may_have_gone(project, mirror, cursor):
    mirror.sql(f"ALTER DATABASE {mirror.database.name} SET log_statement = 'all'")
    mirror.merge({"cursor": cursor})
    project.sync()
    loads = mirror.loads()
    assert not mirror.sweeps() and mirror.loads() == loads
    for change, sweeps in [
        ("INSERT INTO t VALUES (100, '0', 'new')", False),
        ("UPDATE t SET v = 'new', version = DEFAULT WHERE a = 3", False),
        ("DELETE FROM t WHERE a = 4 AND b = '1'", True),
        ("UPDATE t SET a = 101, version = DEFAULT WHERE a = 5", True),
        ("CREATE TABLE gone AS SELECT * FROM t WHERE a = 6; DELETE FROM t WHERE a = 6", True),
        ("INSERT INTO t TABLE gone", bool(cursor)),
        ("DELETE FROM t", True),
        ("SELECT", False),
    ]:
        mirror.sql(change)
        assert (mirror.sweeps(), mirror.is_equal()) == (sweeps, True), change


def test_renamed_and_hashed_key_is_marked_and_a_reload_works(project, mirror):
    project.env["KEY"] = "0123456789abcdef0123456789abcdef"
    transform = {"rename_fields": {"a": "Number"}, "hash_fields": ["b"], "hash_key": "${KEY}"}
    mirror.merge({"cursor": "version", "snapshot": True}, deletes="mark", transform=transform)
    marked = "SELECT number, count(*) FROM copy.t WHERE _skippr_deleted_at IS NOT NULL GROUP BY 1"
    project.sync()
    mirror.sql("DELETE FROM t WHERE a = 4; UPDATE t SET v = 'unseen' WHERE a = 5")
    project.sync()
    assert mirror.sql(marked) == [(4, 2)]
    project.run("reload", "-p", "p", "--namespace", "t", "--yes")
    project.sync()
    assert mirror.sql(marked) == [(4, 2)]
    assert mirror.sql("SELECT count(*), count(*) FILTER (WHERE v = 'unseen') FROM copy.t") == [
        (50, 2)
    ]


def test_history_ends_the_version_of_a_deleted_row(project, mirror):
    mirror.merge({"cursor": "version"}, write_mode="history")
    project.sync()
    mirror.sql("DELETE FROM t WHERE a = 4; UPDATE t SET v = 'new', version = DEFAULT WHERE a = 5")
    project.sync()
    current = "SELECT a, b, v FROM copy.t WHERE _skippr_valid_to IS NULL ORDER BY 1, 2"
    assert mirror.sql(current) == mirror.sql("SELECT a, b, v FROM t ORDER BY 1, 2")
    assert mirror.sql("SELECT count(*) FROM copy.t") == [(52,)]


def test_key_reading_that_fails_halfway_deletes_nothing(project, mirror):
    mirror.sql("""INSERT INTO t SELECT n, 'x', 'old' FROM generate_series(100, 20000) AS n;
        CREATE TABLE switch AS SELECT 0 AS fails_at""")
    fails = "current_query() ~ 'SELECT \"versio[n]\" FROM' AND version = (TABLE switch)"
    query = f"SELECT nullif(version, 7) AS version FROM t WHERE 1 / (NOT ({fails}))::int = 1"
    source = {"tables": [], "queries": {"t": query}}
    mirror.merge(source, primary_key="version", buffer_threshold_bytes=1000)
    count = "SELECT count(*) FROM copy.t"
    mirror.sql("UPDATE switch SET fails_at = 19000")
    assert "division by zero" in project.sync(code=1)
    assert mirror.sql(count) == [(19_950,)]
    mirror.sql("UPDATE switch SET fails_at = 0; DELETE FROM t WHERE version = 9")
    project.sync()
    assert mirror.sql(count) == [(19_949,)]


def test_key_that_is_no_column_of_the_source_stops_before_any_row(project, mirror):
    transform = {"inject_fields": {"shop": 1}}
    mirror.merge(primary_key=["shop", "version"], transform=transform)
    assert 'the key column "shop" does not come from' in project.sync(code=1)
    assert mirror.count() == 0
