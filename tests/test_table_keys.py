"""Tables with unique and foreign keys of their own."""

import pytest
import yaml
from conftest import TINY_STEPS, ids, lines

BY_FILE = {"namespace_by": "file"}
SALES = "CREATE TABLE sale (id bigint PRIMARY KEY);"
SALES += "CREATE TABLE item (id bigint, sale bigint REFERENCES sale (id))"


@pytest.fixture(params=["database", "duck_file"])
def keyed(request):
    """The warehouses that enforce keys."""
    return request.getfixturevalue(request.param)


def stored(warehouse, table="p"):
    return [id for (id,) in warehouse.sql(f"SELECT id FROM {table} ORDER BY id")]


def items(*pairs):
    return lines(*({"id": id, "sale": sale} for id, sale in pairs))


def test_resent_rows_are_dead_letters_however_many(project, keyed):
    keyed.sql("CREATE TABLE p (id integer PRIMARY KEY)")
    project.load("a.jsonl", ids(*range(30_000)))
    project.load("b.jsonl", ids(*range(30_001), 2**40, *[40_000] * 2000, 40_001))
    assert stored(keyed) == [*range(30_001), 40_000, 40_001]
    assert len(project.dead_letters()) == 30_000 + 1 + 1999


def test_clashes_cost_no_statement_each(project, database):
    database.sql("CREATE SEQUENCE statements; CREATE TABLE p (id bigint, v text)")
    database.sql("CREATE UNIQUE INDEX ON p (id, lower(v)) WHERE id >= 0")
    count = "BEGIN PERFORM nextval('statements'); RETURN NULL; END"
    database.sql(f"CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS $${count}$$")
    database.sql("CREATE TRIGGER tally BEFORE INSERT ON p EXECUTE FUNCTION tally()")
    for v in "aA":
        project.load(f"{v}.jsonl", lines(*({"id": id, "v": v} for id in range(-1, 5000))))
    assert stored(database) == [-1, *range(-1, 5000)]
    assert database.sql("SELECT last_value < 10 FROM statements") == [(True,)]


def test_row_is_refused_only_for_a_clash_with_one_that_lands(project, keyed):
    keyed.sql("CREATE TABLE p (id bigint UNIQUE, code text, n bigint CHECK (n > 0))")
    keyed.sql("CREATE UNIQUE INDEX by_code ON p (lower(code))")
    rows = [(1, "a", 0), (1, "b", 1), (2, "B", 1), (2, "c", 1), (None, None, 1), (None, None, 1)]
    project.load("a.jsonl", lines(*({"id": id, "code": code, "n": n} for id, code, n in rows)))
    found = keyed.sql("SELECT id, code FROM p ORDER BY id NULLS LAST")
    assert found == [(1, "b"), (2, "c"), (None, None), (None, None)]


def test_key_may_have_columns_that_the_rows_leave_to_the_table(project, keyed):
    columns = "id bigint, tenant integer DEFAULT 1, unused text UNIQUE, UNIQUE (tenant, id)"
    keyed.sql(f"CREATE TABLE p ({columns})")
    project.load("a.jsonl", ids(1, 2, 1, 3))
    project.load("b.jsonl", ids(3, 4))
    assert stored(keyed) == [1, 2, 3, 4]
    assert ["same value" in letter["error"] for letter in project.dead_letters()] == [True] * 2


@pytest.mark.parametrize("steps", [{}, {**TINY_STEPS, "buffer_threshold_seconds": 0}])
def test_children_wait_for_their_parents_and_only_orphans_are_dead_letters(project, keyed, steps):
    keyed.sql(SALES)
    keyed.sql("INSERT INTO sale VALUES (0)")
    keyed.configure(BY_FILE, limits={"first_load_bytes": 64} if steps else {}, **steps)
    project.write("item.jsonl", items(*((id, id % 3) for id in range(9)), (9, 99), (10, None)))
    project.write("sale.jsonl", ids(1, 2))
    assert "for their parent" in project.sync(code=1)
    assert stored(keyed, "item") == [*range(9), 10]
    project.append("sale.jsonl", ids(3))
    assert "wait" not in project.sync()
    assert ["foreign key" in letter["error"] for letter in project.dead_letters()] == [True]


def test_children_wait_for_a_parent_that_comes_with_a_later_sync(project, keyed):
    keyed.sql(SALES)
    keyed.configure(BY_FILE)
    for sale in [1, 2]:
        project.append("item.jsonl", items((sale, sale)))
        assert "wait in the WAL for their parent" in project.sync(code=1)
        project.append("sale.jsonl", ids(sale))
        project.sync()
    assert (stored(keyed, "item"), project.dead_letters()) == ([1, 2], [])
    project.append("item.jsonl", items((3, 3)))
    assert "--append-anyway" in project.sync(code=1)
    project.sync("--append-anyway")
    assert len(project.dead_letters()) == 1


def test_lone_orphan_does_not_block_the_rows_behind_it(project, keyed):
    keyed.sql(SALES)
    keyed.configure(BY_FILE)
    project.write("sale.jsonl", ids(1))
    project.write("item.jsonl", items((1, 99)))
    project.sync(code=1)
    project.append("item.jsonl", items((2, 1)))
    project.sync(code=1)
    assert stored(keyed, "item") == [2]
    project.sync("--append-anyway")
    assert (stored(keyed, "item"), len(project.dead_letters())) == ([2], 1)


def test_children_wait_for_a_parent_of_another_pipeline(project, keyed):
    keyed.sql(SALES)
    config = yaml.safe_load((project.root / "skippr.yml").read_text())
    names = ["item", "sale"]
    config["data_sources"] = {name: {"File": {"path": f"in/{name}.jsonl"}} for name in names}
    config["pipelines"] = {name: {"data_source": name, "data_sink": "o"} for name in names}
    (project.root / "skippr.yml").write_text(yaml.safe_dump(config))
    project.write("item.jsonl", items((1, 1)))
    project.load("sale.jsonl", ids(*range(50_000)))
    project.append("item.jsonl", items((2, 1), (3, -1)))
    assert "for their parent" in project.sync("-p", "item", code=1)
    project.append("sale.jsonl", ids(-1))
    project.sync()
    assert stored(keyed, "item") == [1, 2, 3]


def test_load_lands_if_its_parent_has_come_by_the_time_its_failure_is_looked_into(
    project, database
):
    database.sql("""CREATE TABLE p (id bigint); CREATE SEQUENCE tries;
        CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('tries') = 1 THEN RAISE foreign_key_violation; END IF; RETURN NEW; END $$;
        CREATE TRIGGER fail_once BEFORE INSERT ON p FOR EACH ROW EXECUTE FUNCTION fail_once()""")
    project.load("a.jsonl", ids(1, 2))
    assert (database.sql("TABLE p"), project.dead_letters()) == ([(1,), (2,)], [])


def test_rows_of_a_table_that_refers_to_itself_land_in_any_order(project, database):
    database.sql("CREATE TABLE p (id bigint PRIMARY KEY CHECK (id < 9), sale bigint REFERENCES p)")
    database.configure(buffer_threshold_seconds=0, limits={"first_load_bytes": 64}, **TINY_STEPS)
    project.write("a.jsonl", items(*((id, id + 1) for id in range(7)), (9, 1), (8, 99), (7, None)))
    project.sync(code=1)
    assert (stored(database), len(project.dead_letters())) == ([*range(8)], 1)
    project.load("b.jsonl", items((-1, 0)))
    assert (stored(database), len(project.dead_letters())) == ([*range(-1, 8)], 2)
