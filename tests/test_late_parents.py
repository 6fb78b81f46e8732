"""Rows that are read a sync before their parents wait for them, and hold up no other row."""

import pytest
from conftest import TINY_STEPS, ids
from postgres import Database
from test_table_keys import BY_FILE, SALES, items, keyed, stored  # noqa: F401

SHOP = """CREATE TABLE customer (id bigint PRIMARY KEY);
    CREATE TABLE sale (id bigint PRIMARY KEY, customer bigint REFERENCES customer);
    CREATE TABLE item (id bigint PRIMARY KEY, sale bigint REFERENCES sale)"""
TABLES = ["customer", "sale", "item"]


@pytest.fixture
def shop(project, database):
    """A source with no foreign keys, so that a sync can be shown a child before its parent."""
    source = Database(database.server, project)
    source.sql(SHOP.replace(" REFERENCES customer", "").replace(" REFERENCES sale", ""))
    database.sql(SHOP)
    read = source.address | {"tables": TABLES, "cursor": "id"}
    project.configure(read, database.address, connector="Postgres", sink_connector="Postgres")
    source.sql("INSERT INTO customer VALUES (1); INSERT INTO sale VALUES (1, 1)")
    source.sql("INSERT INTO item VALUES (1, 1)")
    project.sync()
    return source


def test_live_database_moves_on_at_each_sync_and_loses_no_child(project, database, shop):
    for id in [2, 3, 4]:
        shop.sql(f"INSERT INTO sale VALUES ({id}, {id}); INSERT INTO item VALUES ({id}, {id})")
        assert "the next sync delivers them" in project.sync()
        assert stored(database, "item") == [*range(1, id)]
        shop.sql(f"INSERT INTO customer VALUES ({id})")
    assert project.sync() == ""
    assert [stored(database, table) for table in TABLES] == [[1, 2, 3, 4]] * 3
    assert project.dead_letters() == []


def test_orphan_of_a_database_is_a_dead_letter_after_one_more_reading(project, database, shop):
    shop.sql("INSERT INTO sale VALUES (2, 99), (3, 1)")
    project.sync()
    assert (stored(database, "sale"), project.dead_letters()) == ([1, 3], [])
    project.sync()
    assert len(project.dead_letters()) == 1


@pytest.mark.parametrize("steps", [{}, {**TINY_STEPS, "buffer_threshold_seconds": 0}])
def test_files_whose_parents_always_come_a_sync_later_move_on(project, keyed, steps):  # noqa: F811
    keyed.sql(SALES)
    keyed.configure(BY_FILE, **steps)
    project.write("sale.jsonl", ids(1))
    project.write("item.jsonl", items((0, 1), (1, 2)))
    for _ in range(2):
        assert "for their parent" in project.sync(code=1)
    assert stored(keyed, "item") == [0]
    for sale in [2, 3]:
        project.append("sale.jsonl", ids(sale))
        project.append("item.jsonl", items((sale, sale + 1)))
        project.sync()
        assert stored(keyed, "item") == [*range(sale)]
    project.append("sale.jsonl", ids(4))
    assert (project.sync(), stored(keyed, "item"), project.dead_letters()) == ("", [0, 1, 2, 3], [])


def test_row_that_has_waited_does_not_overwrite_a_later_one(project, keyed):  # noqa: F811
    keyed.sql(SALES)
    keyed.configure(BY_FILE, namespaces={"item": {"write_mode": "merge", "primary_key": "id"}})
    project.write("sale.jsonl", ids(1))
    project.write("item.jsonl", items((1, 2), (1, 1), (2, 2), (3, 1)))
    project.sync(code=1)
    project.append("sale.jsonl", ids(2))
    project.sync()
    assert keyed.sql("SELECT id, sale FROM item ORDER BY id") == [(1, 1), (2, 2), (3, 1)]
