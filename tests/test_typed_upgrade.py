"""Parquet, Avro and Arrow files that state format 2 knew by their printed text."""

import io
import shutil
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from conftest import ROOT, avro, parquet

FIRST_IDS = {"a.parquet": 0, "b.avro": 100, "c.arrow": 200}
LOADED = 5
AVRO_FIELDS = {
    "id": "long",
    "at": {"type": "long", "logicalType": "timestamp-micros"},
    "share": "double",
    "note": ["null", "string"],
    "tags": {"type": "array", "items": "string"},
    "place": {"type": "record", "name": "place", "fields": [{"name": "city", "type": "string"}]},
}


def record(number):
    return {
        "id": number,
        "at": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(microseconds=number * 1001),
        "share": number / 7,
        "note": f'"é" {number}' if number % 2 else None,
        "tags": ["x"] * (number % 3),
        "place": {"city": f"city {number}"},
    }


def write_files(project, count):
    for name, first in FIRST_IDS.items():
        records = [record(first + row) for row in range(count)]
        table, out = pa.Table.from_pylist(records), io.BytesIO()
        with pa.ipc.new_file(out, table.schema) as writer:
            writer.write_table(table)
        bodies = {
            "a.parquet": parquet(table, row_group_size=count // 2),
            "b.avro": avro(AVRO_FIELDS, records),
            "c.arrow": out.getvalue(),
        }
        project.write(name, bodies[name])


def all_ids(count):
    return [first + row for first in FIRST_IDS.values() for row in range(count)]


@pytest.fixture
def older(project):
    shutil.copytree(ROOT / "tests/fixtures/state-2-typed", project.root, dirs_exist_ok=True)
    return project


def test_unchanged_files_do_not_land_again_and_may_grow_later(older):
    assert older.sync() == ""
    assert sorted(older.ids()) == all_ids(LOADED)
    write_files(older, 8)
    assert older.sync() == ""
    assert sorted(older.ids()) == all_ids(8)


def test_files_that_grew_before_the_upgrade_land_only_their_new_rows(older):
    for count in 8, 12:
        write_files(older, count)
        assert older.sync() == ""
        assert sorted(older.ids()) == all_ids(count)


def test_kills_during_the_upgrade_lose_and_double_nothing(older):
    write_files(older, 8)
    for _ in older.kill_syncs(10, longest=0.12):
        landed = older.ids()
        assert set(all_ids(LOADED)) <= set(landed)
        assert len(landed) == len(set(landed))
    older.sync()
    assert sorted(older.ids()) == all_ids(8)
