"""A source's table with no rows is created in a SQL sink, and takes its first rows later."""

from decimal import Decimal

import pytest
import yaml
from postgres import Database

COLUMNS = """SELECT column_name, data_type FROM information_schema.columns
    WHERE table_name = 'p' ORDER BY ordinal_position"""


def read_into(project, source, sink, **pipeline):
    """Makes the table `p` of `source` the input of the sink that `sink` configures."""
    sink.configure(**pipeline)
    config = yaml.safe_load((project.root / "skippr.yml").read_text())
    config["data_sources"]["s"] = {"Postgres": source.address | {"tables": "p"}}
    (project.root / "skippr.yml").write_text(yaml.safe_dump(config))


def test_empty_table_is_created_once_and_its_first_rows_settle_the_types(project, postgres, tables):
    source = Database(postgres, project)
    source.sql("CREATE TABLE p (id int PRIMARY KEY, amount numeric, code int)")
    read_into(project, source, tables, write_mode="merge", on_schema_change="fail")
    assert "warning" not in project.sync()
    assert tables.rows() == []
    assert project.types() == {"id": "integer", "amount": "decimal(38,9)", "code": "integer"}
    assert "delivered load" not in project.sync("--log", "info")

    source.sql("ALTER TABLE p ALTER code TYPE text")
    source.sql("INSERT INTO p VALUES (1, 0.000000000001, 'x')")
    assert "warning" not in project.sync()
    assert tables.rows() == [{"id": 1, "amount": Decimal("1e-12"), "code": "x"}]


@pytest.mark.parametrize("mode", ["append", "merge", "replace"])
def test_empty_table_has_its_columns_and_gets_no_further_load(project, postgres, database, mode):
    source = Database(postgres, project)
    source.sql("CREATE TABLE p (id int PRIMARY KEY, secret text)")
    read_into(project, source, database, write_mode=mode, transform={"drop_fields": ["secret"]})
    project.run("discover")
    assert "warning" not in project.sync()
    assert database.sql(COLUMNS) == [("id", "integer")]
    indexes = database.sql("SELECT count(*) FROM pg_index WHERE indrelid = 'p'::regclass")
    assert indexes == [(int(mode == "merge"),)]
    loads = database.sql("SELECT * FROM _skippr_loads")
    assert "warning" not in project.sync()
    assert database.sql("SELECT * FROM _skippr_loads") == loads

    source.sql("ALTER TABLE p ADD day date")
    project.sync()
    assert database.sql(COLUMNS) == [("id", "integer"), ("day", "date")]
    source.sql("INSERT INTO p VALUES (1, 'hidden', NULL)")
    project.sync()
    assert database.rows() == [{"id": 1, "day": None}]


def test_lake_gets_no_file_and_the_schema_is_known(project, database):
    database.sql("CREATE TABLE p (id int)")
    project.configure(database.address | {"tables": "p"}, {}, connector="Postgres")
    project.sync()
    assert project.types() == {"id": "integer"}
    assert project.rows() == []
    assert not list(project.root.glob("out/**/*.parquet"))
