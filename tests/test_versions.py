"""What the SQL sinks keep of rows that have changed or gone: marks, and histories."""

import itertools
import random
import re
from datetime import UTC, datetime, timedelta

import pytest
from conftest import lines
from test_changes import ChangingTable

HISTORY = {"write_mode": "history", "primary_key": "id"}
FROM, TO, DELETED = "_skippr_valid_from", "_skippr_valid_to", "_skippr_deleted_at"


def stored(sink, *names):
    """These columns, with times in microseconds since 1970, by key and then by version."""

    def plain(value, is_null):
        # The Snowflake emulator sends a null time as the start of 1970.
        if is_null or not isinstance(value, datetime):
            return None if is_null else value
        return (value - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)

    values = ", ".join(f"{name}, {name} IS NULL" for name in names)
    order = f"id, {FROM}" if FROM in names else "id"
    rows = sink.sql(f"SELECT {values} FROM p ORDER BY {order}")
    return [tuple(map(plain, row[::2], row[1::2])) for row in rows]


def values_by_key(sink, name):
    """Also checks that each key's versions follow one another, up to a current one."""
    found = {}
    for key, versions in itertools.groupby(stored(sink, "id", name, FROM, TO), lambda row: row[0]):
        _, found[key], starts, ends = map(list, zip(*versions, strict=True))
        assert ends == [*starts[1:], None]
        assert len(set(starts)) == len(starts)
    return found


def test_history_has_each_committed_version_of_random_changes(project, tables):
    table, rng = ChangingTable(project, tables, **HISTORY), random.Random(2)
    versions, current, table.at = [], {}, 10**15
    table.insert(0, "first", "row")
    for _ in range(3):
        for _ in range(40):
            for _ in range(rng.choice([1, 1, 2, 8])):
                table.change_at_random(rng)
            if rng.random() < 0.15:
                table.rows = {key: row for key, row in table.rows.items() if rng.random() < 0.8}
                for row in table.rows.values():
                    table.log("read", **row)
                table.log("sweep")
            for key in current.keys() | table.rows.keys():
                row = [*table.rows.get(key, {}).values()]
                if key in current and current[key][:3] != row:
                    current.pop(key)[4] = table.at
                if row and key not in current:
                    current[key] = [*row, table.at, None]
                    versions.append(current[key])
            table.at += 1000
        table.sync()
        expected = sorted(map(tuple, versions), key=lambda row: (row[0], row[3]))
        assert stored(tables, "id", "name", "body", FROM, TO) == expected


def test_history_never_runs_backwards_and_keeps_what_ignore_leaves(project, tables):
    table = ChangingTable(project, tables, **HISTORY, deletes="mark")
    table.at = 100
    table.insert(1, "a", "long")
    table.sync()
    table.update(1, name="same moment")
    table.at = 50
    table.update(1, name="earlier")
    table.at = 200
    table.delete(1)
    table.sync()
    tables.configure(**HISTORY, deletes="ignore")
    table.at = 150
    table.insert(1, "back", "long")
    table.at = 300
    table.update(1, id=2)
    table.delete(2)
    table.truncate()
    table.log("sweep")
    table.sync()
    assert stored(tables, "id", "name", "body", FROM, TO, DELETED) == [
        (1, "a", "long", 100, 101, None),
        (1, "same moment", "long", 101, 102, None),
        (1, "earlier", "long", 102, 200, 200),
        (1, "back", "long", 200, None, None),
        (2, "back", "long", 300, None, None),
    ]


def test_history_of_records_follows_order_by_and_skips_what_is_unchanged(project, tables):
    tables.configure(**HISTORY, order_by="at", lineage=True)
    first = {"id": 1, "at": 2, "v": "b", "tags": {"a": [1]}}
    project.load("a.jsonl", lines(first, first | {"at": 1, "v": "a"}, {"id": 2, "at": 1, "v": "x"}))
    stale, wider = first | {"at": 0, "v": "old"}, {"id": 2, "at": 1.5, "v": "y", "new": True}
    project.load("b.jsonl", lines(stale, first, wider, wider))
    assert values_by_key(tables, "v") == {1: ["a", "b"], 2: ["x", "y"]}
    assert sorted(row["v"] for row in project.rows() if TO not in row) == ["b", "y"]
    assert all(FROM in row for row in project.rows())


def test_deleted_rows_are_marked_once_and_keep_their_last_values(project, tables):
    table = ChangingTable(project, tables)
    table.at = 10
    for key in range(1, 5):
        table.insert(key, f"name {key}", "long")
    table.sync()
    tables.configure(primary_key="id", deletes="mark")
    table.at = 20
    table.delete(1)
    table.update(2, name="before the move")
    table.update(2, id=5, name="moved")
    table.insert(6, "brief", "long")
    table.update(6, name="last")
    table.delete(6)
    table.at = 30
    table.log("delete", id=6)
    table.compare_keys(gone=[3])
    table.sync()
    table.at = 40
    table.log("delete", id=1)
    table.update(4, name="last")
    table.truncate()
    table.insert(3, "back", "long")
    table.sync()
    marked = [(1, "name 1", 20), (2, "before the move", 20), (3, "back", None), (4, "last", 40)]
    marked += [(5, "moved", 40), (6, "last", 20)]
    assert stored(tables, "id", "name", DELETED) == marked
    assert set(stored(tables, "body")) == {("long",)}

    # A plain row clears the mark under any setting, and a history ends the rows that have one.
    tables.configure(write_mode="merge", primary_key="id")
    project.load("a.jsonl", lines({"id": 1, "name": "plain"}))
    assert stored(tables, "id", "name", DELETED) == [(1, "plain", None), *marked[1:]]
    tables.configure(**HISTORY)
    table.at = 50
    table.update(3, name="second")
    table.sync()
    assert stored(tables, "id", FROM, TO)[:4] == [
        (1, 49, None),
        (2, 19, 20),
        (3, 49, 50),
        (3, 50, None),
    ]


@pytest.mark.parametrize("kind", ["database", "duck_file"])
def test_history_is_given_up_only_by_the_statements_that_the_error_names(project, request, kind):
    sink = request.getfixturevalue(kind)
    sink.configure(write_mode="merge", primary_key="id")
    project.load("a.jsonl", lines({"id": 1, "v": "a"}, {"id": 2, "v": "x"}))
    sink.configure(**HISTORY)
    project.load("b.jsonl", lines({"id": 1, "v": "b"}, {"id": 1, "v": "a"}, {"id": 2, "v": "x"}))
    assert values_by_key(sink, "v") == {1: ["a", "b", "a"], 2: ["x"]}
    # A copy that lacks versions is not taken for the table.
    sink.sql("ALTER TABLE p RENAME TO whole")
    sink.sql("CREATE TABLE p AS SELECT * FROM whole LIMIT 3")
    project.write("c.jsonl", lines({"id": 1, "v": "c"}))
    assert "it had 4 rows" in project.sync(code=1)
    sink.sql("DROP TABLE p; ALTER TABLE whole RENAME TO p")
    sink.configure(write_mode="merge", primary_key="id")
    project.write("d.jsonl", lines({"id": 1, "v": "d"}))
    sink.sql(re.search("give up the old versions with `(.*)`", project.sync(code=1))[1])
    project.sync()
    assert sink.rows() == [{"id": 1, "v": "d"}, {"id": 2, "v": "x"}]


def test_users_table_keeps_a_history_once_its_key_allows_versions(project, database):
    database.sql("CREATE TABLE p (serial serial UNIQUE, id int PRIMARY KEY, v json)")
    database.configure(**HISTORY)
    project.write("a.jsonl", lines(*({"id": 1, "v": {"n": n}} for n in (1, 1, 2))))
    assert "its unique key p_pkey allows only one version" in project.sync(code=1)
    database.sql("ALTER TABLE p DROP CONSTRAINT p_pkey")
    project.sync()
    assert values_by_key(database, "v") == {1: [{"n": 1}, {"n": 2}]}
