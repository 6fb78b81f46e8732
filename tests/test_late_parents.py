"""Rows that are read a sync before their parents wait for them, and hold up no other row."""

import subprocess
import time

import pytest
import yaml
from conftest import TINY_STEPS, ids, lines, wait_for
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
        assert "the next sync tries them again" in project.sync()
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


def test_replace_lands_the_other_rows_and_makes_no_dead_letter(project, keyed):  # noqa: F811
    keyed.sql(SALES)
    keyed.configure(BY_FILE, namespaces={"item": {"write_mode": "replace"}})
    project.write("sale.jsonl", ids(1))
    project.write("item.jsonl", items((1, 1), (2, 1), (3, 3)))
    for sale in [2, 3]:
        assert "for their parent" in project.sync(code=1)
        assert stored(keyed, "item") == [1, 2]
        project.append("sale.jsonl", ids(sale))
    project.sync()
    assert stored(keyed, "item") == [1, 2, 3]
    project.write("item.jsonl", items((4, 1), (5, 5), (6, 6)))
    project.sync(code=1)
    assert (stored(keyed, "item"), project.dead_letters()) == ([1, 2, 3], [])


def test_row_waits_with_all_below_it_for_a_parent_in_its_own_table(project, database):
    database.sql("CREATE TABLE p (id bigint PRIMARY KEY, sale bigint REFERENCES p)")
    project.write("a.jsonl", items((0, None), *((id, id - 1) for id in range(2, 500))))
    for _ in range(2):
        assert "for their parent" in project.sync(code=1)
    assert stored(database) == [0]
    project.load("b.jsonl", items((1, 0)))
    assert (stored(database), project.dead_letters()) == ([*range(500)], [])


def test_row_waits_with_its_own_children_for_another_table(project, database):
    database.sql(SALES + "; ALTER TABLE item ADD UNIQUE (id), ADD part bigint REFERENCES item (id)")
    database.configure(BY_FILE)
    project.write("sale.jsonl", ids(1))
    rows = [(1, 1, None), (2, 2, 1), (3, 1, 2)]
    project.write("item.jsonl", lines(*({"id": a, "sale": b, "part": c} for a, b, c in rows)))
    project.sync(code=1)
    assert stored(database, "item") == [1]
    project.append("sale.jsonl", ids(2))
    project.sync()
    assert (stored(database, "item"), project.dead_letters()) == ([1, 2, 3], [])


def test_children_wait_for_a_parent_in_another_schema(project, database):
    database.sql("CREATE SCHEMA crm; CREATE TABLE crm.sale (id bigint PRIMARY KEY)")
    database.sql("CREATE TABLE item (id bigint, sale bigint REFERENCES crm.sale)")
    schemas = {"sale": "crm", "item": "public"}
    config = {
        "data_sources": {name: {"File": {"path": f"in/{name}.jsonl"}} for name in schemas},
        "data_sinks": {
            name: {"Postgres": database.address | {"schema": schema}}
            for name, schema in schemas.items()
        },
        "pipelines": {name: {"data_source": name, "data_sink": name} for name in schemas},
    }
    (project.root / "skippr.yml").write_text(yaml.safe_dump(config))
    project.write("sale.jsonl", ids(1))
    project.write("item.jsonl", items((1, 1), (2, 2)))
    assert "for their parent" in project.sync(code=1)
    assert stored(database, "item") == [1]
    project.append("sale.jsonl", ids(2))
    project.sync()
    assert stored(database, "item") == [1, 2]


@pytest.mark.slow
def test_endless_input_goes_on_past_a_row_whose_parent_is_minutes_late(project, database):
    database.sql(SALES)
    project.configure(
        {},
        database.address,
        connector="Stdin",
        sink_connector="Postgres",
        transform={"namespace_fields": "kind"},
        buffer_threshold_seconds=0,
    )
    sync = project.start("sync", stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def send(kind, id, sale=None):
        sync.stdin.write(lines({"kind": kind, "id": id, "sale": sale}))
        sync.stdin.flush()

    def keeps_coming_until(id):
        sent.append(len(sent) + 10)
        send("sale", sent[-1])
        send("item", sent[-1], 1)
        time.sleep(1)
        return id in stored(database, "item")

    sent = []
    send("sale", 1)
    send("item", 2, 2)
    wait_for(lambda: keeps_coming_until(10), seconds=150)
    later = len(sent) + 10
    wait_for(lambda: keeps_coming_until(later), seconds=150)
    send("sale", 2)
    said = sync.communicate(timeout=60)[1]
    assert (sync.returncode, project.dead_letters()) == (0, [])
    assert stored(database, "item") == [2, *sent]
    assert "1 of the rows wait" in said


def test_merge_gives_a_stored_row_a_parent_that_comes_later(project, keyed):  # noqa: F811
    keyed.sql("CREATE TABLE p (id bigint PRIMARY KEY, sale bigint REFERENCES p (id))")
    keyed.configure(write_mode="merge", primary_key="id")
    project.load("a.jsonl", items((1, None), (2, 1)))
    project.write("b.jsonl", items((2, 9), (5, 1)))
    project.sync(code=1)
    project.load("c.jsonl", items((9, 1)))
    assert keyed.sql("SELECT id, sale FROM p ORDER BY id") == [(1, None), (2, 9), (5, 1), (9, 1)]


def test_corrected_file_replaces_its_own_rows_that_wait(project, keyed):  # noqa: F811
    keyed.sql(SALES)
    item = {"write_mode": "replace_file"}
    keyed.configure({"namespace_by": "folder"}, namespaces={"item": item}, lineage=True)
    project.write("sale/a.jsonl", ids(1))
    project.write("item/a.jsonl", items((1, 1), (2, 2)))
    other = project.write("item/b.jsonl", items((3, 3)))
    project.sync(code=1)
    other.rename(other.with_name("c.jsonl"))
    project.write("item/a.jsonl", items((1, 1), (20, 1)))
    project.sync(code=1)
    assert stored(keyed, "item") == [1, 20]
    project.write("item/c.jsonl", items((30, 1)))
    project.sync()
    assert (stored(keyed, "item"), project.dead_letters()) == ([1, 20, 30], [])
