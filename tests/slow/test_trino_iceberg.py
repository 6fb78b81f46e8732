"""Trino reads Iceberg tables in each place, and changes them with Iceberg's own Java library."""

import random
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from aws import new_name
from conftest import TINY_STEPS, lines, parquet
from test_changes import MERGE, ChangingTable
from test_iceberg import KEYS, assert_holds, compact, valued
from test_typed import EVERY_TYPE, ID
from trino_server import glue_properties, s3_properties, serving

pytestmark = pytest.mark.xdist_group("trino")


@pytest.fixture(scope="module")
def trino(tmp_path_factory, minio, ministack):
    glue = {"iceberg.catalog.type": "glue", "iceberg.register-table-procedure.enabled": "true"}
    glue |= glue_properties(ministack) | {"iceberg.expire_snapshots.min-retention": "0s"}
    catalogs = {"minio": glue | s3_properties(minio), "tables": glue | s3_properties(ministack)}
    with serving(tmp_path_factory.mktemp("trino"), "iceberg", catalogs) as query:
        yield query


@pytest.fixture
def named(trino, ministack):
    """Trino's name for a table. Outside of Glue, its present metadata is registered there."""

    def name(place):
        if hasattr(place, "glue"):
            return f"minio.{place.namespace}.p"
        catalog, schema, table = (
            "tables" if hasattr(place, "arn") else "minio",
            new_name(),
            place.table(),
        )
        ministack.glue.create_database(DatabaseInput={"Name": schema})
        file = table.metadata_location.rsplit("/", 1)[1]
        trino(
            f"CALL {catalog}.system.register_table('{schema}', 'p', '{table.location()}', '{file}')"
        )
        return f"{catalog}.{schema}.p"

    return name


@pytest.mark.parametrize("transform", [{}, {"batch_partition_fields": "name"}])
def test_rows_are_right_after_changes_kills_new_types_and_compaction(
    project, iceberg, trino, named, transform
):
    table, rng = ChangingTable(project, iceberg, transform=transform), random.Random(1)

    def check():
        table.sync()
        found = trino(f"SELECT id, name, body FROM {named(iceberg)} ORDER BY id")
        assert found == [list(table.rows[key].values()) for key in sorted(table.rows)]

    table.insert(100, "first", "row")
    for _ in range(4):
        for _ in range(15):
            table.change_at_random(rng)
        check()
    iceberg.configure(**MERGE, **TINY_STEPS, transform=transform)
    fees = {key: key for key in range(200, 500)}
    project.load("a.jsonl", lines(*({"id": key, "fee": fee} for key, fee in fees.items())))
    fees |= {key: key + 0.5 for key in range(200, 500, 2)}
    project.write("b.jsonl", lines(*({"id": key, "fee": fee} for key, fee in fees.items())))
    list(project.kill_syncs(6, 0.5))
    project.sync()
    query = "SELECT id, fee FROM {} WHERE fee > 0 ORDER BY id"
    assert trino(query.format(named(iceberg))) == [list(pair) for pair in fees.items()]
    compact(project)
    assert trino(query.format(named(iceberg))) == [list(pair) for pair in fees.items()]


def test_merges_go_on_after_trino_has_deleted_updated_compacted_and_expired(
    project, iceberg_glue, trino, named
):
    place, expected = iceberg_glue, dict.fromkeys(range(100), 0)
    place.configure(**MERGE)
    project.load("0.jsonl", valued(expected, 0))
    table = named(place)
    for at, statement in enumerate(
        [
            f"UPDATE {table} SET v = v WHERE id % 3 = 0",
            f"ALTER TABLE {table} EXECUTE optimize",
            f"ALTER TABLE {table} SET PROPERTIES partitioning = ARRAY['bucket(id, 3)']",
            f"ALTER TABLE {table} EXECUTE expire_snapshots(retention_threshold => '0s')",
            f"DELETE FROM {table} WHERE id >= 90",
        ],
        1,
    ):
        trino(statement)
        if statement.startswith("DELETE"):
            expected = {key: value for key, value in expected.items() if key < 90}
        expected |= dict.fromkeys(range(0, 90, at + 1), at)
        assert project.load(f"{at}.jsonl", valued(range(0, 90, at + 1), at)) == ""
        assert trino(f"SELECT id, v FROM {table} ORDER BY id") == [*map(list, expected.items())]
    compact(project)
    assert_holds(place, [{"id": key, "v": value} for key, value in expected.items()])


def test_every_type_is_read(project, iceberg_glue, trino, named):
    project.load("a.parquet", parquet({"id": [1, 2]} | EVERY_TYPE))
    names = [name for name in EVERY_TYPE if name != "timestamp"]
    columns = ", ".join(f'"{name}"' for name in names)
    (row,) = trino(f"SELECT {columns} FROM {named(iceberg_glue)} WHERE id = 1")
    row = dict(zip(names, row, strict=True))
    assert (row["byte"], row["decimal"], row["uuid"]) == (-128, "-0.050", str(ID))
    assert (row["time"], row["struct"], row["array"]) == ("23:59:59.999999", [1], [1.5, None])


def test_each_kind_of_partition_finds_its_rows(project, iceberg_glue, trino, named):
    by_value = [name for name in KEYS if name != "at"]
    transform = {"batch_partition_fields": by_value, "batch_time_fields": "at"}
    iceberg_glue.configure(**MERGE, transform=transform)
    project.load("a.parquet", parquet({"id": range(4)} | KEYS))
    for condition in [
        "text = 'a/b=c'",
        '"größe" = 1',
        f"price = {Decimal('1.50')}",
        "day = DATE '1969-12-31'",
        "clock = TIME '01:00:00'",
        "blob = X'ff'",
        f"token = UUID '{ID}'",
        f"\"at\" = TIMESTAMP '{datetime(1969, 12, 31, 23, 59, 59, 999999, UTC):%F %T.%f} UTC'",
    ]:
        assert trino(f"SELECT id FROM {named(iceberg_glue)} WHERE {condition}") == [[0]], condition


def test_partition_column_may_get_another_type(project, iceberg_glue, trino, named):
    iceberg_glue.configure(transform={"batch_partition_fields": "v"})
    project.load("a.jsonl", valued([1], 1))
    project.load("b.jsonl", valued([2], 2.5))
    table = named(iceberg_glue)
    assert trino(f"SELECT id, v FROM {table} ORDER BY id") == [[1, 1.0], [2, 2.5]]
    assert trino(f"SELECT id FROM {table} WHERE v = 1") == [[1]]
