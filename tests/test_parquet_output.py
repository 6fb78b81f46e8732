"""Other readers take the Parquet that we encode, in each of its encodings."""

import os
import random

import duckdb
import polars
import pyarrow.parquet as pq
import pytest
from conftest import ids, lines, without_nulls

ROWS = 70_000


def records():
    rng = random.Random(1)
    for id in range(ROWS):
        # Few values and then many, so that a dictionary is given up halfway.
        spread = 50 if id < ROWS / 3 else 2**63
        tags = [rng.choice(["a", "é" * 40, None]) for _ in range(rng.randrange(3))]
        record = {
            "id": id,
            "wide": rng.randrange(-spread, spread),
            "text": f"t{rng.randrange(spread)}",
            "hex": f"x{rng.getrandbits(64):x}",
            "number": rng.randrange(10**6) / 8,
            "flag": id % 3 == 0,
            "nest": {
                "tags": tags,
                "grid": [[id], [], None][: id % 4],
                "late": id if id > 50_000 else None,
            },
        }
        yield without_nulls(
            {key: own for key, own in record.items() if key == "id" or rng.random() < 0.9}
        )


@pytest.mark.parametrize("encodings", ["compact", None])
def test_three_readers_find_the_same_rows(project, encodings):
    expected = list(records())
    project.configure(sink={"encodings": encodings} if encodings else {})
    project.load("a.jsonl", lines(*expected))
    (path,) = project.root.glob("out/p/*.parquet")
    for table in (
        pq.read_table(path),
        duckdb.read_parquet(str(path)).to_arrow_table(),
        polars.read_parquet(path).to_arrow(),
    ):
        assert without_nulls(table.to_pylist()) == expected
    [(used,)] = duckdb.sql(
        f"SELECT string_agg(encodings) FROM parquet_metadata('{path}')"
    ).fetchall()
    assert ("DELTA" in used) == (encodings == "compact")
    for column in ("wide", "text", "number"):
        values = [own[column] for own in expected if column in own]
        for bound in (min(values), max(values)):
            assert project.duckdb(f"SELECT count(*) FROM {{sink}} WHERE {column} = {bound!r}") == [
                (values.count(bound),)
            ]


def test_segment_with_delta_pages_from_an_earlier_release_lands_without_them(project):
    project.configure()
    project.load("a.jsonl", ids(*range(1000)))
    (segment,) = project.root.glob(".skippr/**/*.parquet")
    delta = {"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"}
    size = segment.stat().st_size
    pq.write_table(pq.read_table(segment), segment, **delta)
    # The log knows the segment's size, and a reader does not mind a gap before the footer.
    whole = segment.read_bytes()
    footer = len(whole) - 8 - pq.read_metadata(segment).serialized_size
    segment.write_bytes(whole[:footer] + bytes(size - len(whole)) + whole[footer:])
    project.configure(sink={})
    project.sync()
    (path,) = project.root.glob("out/p/*.parquet")
    assert "DELTA" not in str(pq.read_metadata(path).row_group(0).column(0).encodings)
    assert project.ids() == list(range(1000))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to any group")
def test_file_gets_the_group_of_a_shared_folder(project):
    project.configure(sink={})
    (project.root / "out").mkdir()
    os.chown(project.root / "out", -1, 4321)
    (project.root / "out").chmod(0o2775)
    project.load("a.jsonl", ids(1))
    assert [own.stat().st_gid for own in project.root.glob("out/p/*")] == [4321]


def test_each_field_keeps_its_id_in_later_files(project):
    def ids_in(field, path):
        found = {path: int(field.metadata[b"PARQUET:field_id"])}
        for index in range(field.type.num_fields):
            inner = field.type.field(index)
            found |= ids_in(inner, f"{path}.{inner.name}")
        return found

    project.configure(sink={})
    project.load("a.jsonl", lines({"id": 1, "rider": {"name": "a"}, "tags": ["x"]}))
    project.load("b.jsonl", lines({"new": 1, "rider": {"age": 3, "name": "b"}, "id": 2}))
    first, second = (
        {
            path: id
            for field in pq.read_schema(file)
            for path, id in ids_in(field, field.name).items()
        }
        for file in sorted((project.root / "out/p").glob("*.parquet"))
    )
    assert first.items() <= second.items()
    assert second.keys() - first.keys() == {"new", "rider.age"}
    assert len(set(second.values())) == len(second)
