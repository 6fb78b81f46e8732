"""A column that the warehouse already has as text gets each value as the source spells it."""

from contextlib import contextmanager

import pytest

HEADER = "id,version,day,flag,note\n"
ROWS = [("1.50", "25/12/2026", "TRUE", "NA"), ("1e3", "1/2/2026", "false", "NA")]


def csv(rows, start=1):
    return HEADER + "".join(f"{n},{','.join(row)}\n" for n, row in enumerate(rows, start))


def create(warehouse):
    warehouse.sql("CREATE TABLE p (id bigint, version text, day varchar(20), flag text, note text)")


@contextmanager
def refusing_connections(database):
    with database.server.connect("postgres") as admin:
        admin.execute(f"ALTER DATABASE {database.name} ALLOW_CONNECTIONS false")
        yield
        admin.execute(f"ALTER DATABASE {database.name} ALLOW_CONNECTIONS true")


def landed(warehouse):
    return warehouse.sql("SELECT version, day, flag, note FROM p ORDER BY id")


def test_cells_keep_their_spelling_on_every_day(project, warehouse):
    create(warehouse)
    project.load("a.csv", csv(ROWS))
    later = [("2.10", "soon", "1", "7.0")]
    project.load("b.csv", csv(later, start=3))
    assert landed(warehouse) == ROWS + later
    assert project.types()["id"] == "long"


def test_column_whose_first_value_comes_later_keeps_it_too(project, database):
    create(database)
    project.load("a.csv", csv([("", "", "", "")]))
    project.load("b.csv", csv(ROWS, start=2))
    assert landed(database)[1:] == ROWS


def test_json_string_that_reads_as_a_time_keeps_its_spelling(project, database):
    database.sql('CREATE DOMAIN words AS text; CREATE TABLE p ("Seen At" words)')
    project.load("a.json", '{"seen_at": "2031-05-20T21:34:02+02:00"}\n')
    assert database.sql("TABLE p") == [("2031-05-20T21:34:02+02:00",)]


@pytest.mark.parametrize("is_text", [True, False])
def test_rows_that_were_typed_while_the_sink_was_down_do_not_change(project, database, is_text):
    database.sql(f"CREATE TABLE p (id bigint, price {'text' if is_text else 'numeric(4,2)'})")
    with refusing_connections(database):
        project.write("a.csv", "id,price\n1,1.50\n")
        project.sync(code=1)
        assert project.types()["price"] != "string"
    if is_text:
        assert 'its column "price" is text' in project.sync(code=1)
        project.run("reset", "-p", "p", "--yes")
    project.sync()
    assert database.sql("SELECT price::text FROM p") == [("1.50",)]
