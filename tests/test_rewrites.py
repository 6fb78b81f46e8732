"""Files that are written anew, copied or moved."""

import gzip
import json
import os
import shutil

import pytest
from conftest import ROOT, TINY_STEPS, beside_empty_columns, ids, lines, parquet, zipped


def rows(numbers):
    return [{"id": id, "text": f"payment {id}"} for id in numbers]


def table(numbers, delimiter=",", end="\n"):
    return f"id{delimiter}text{end}" + "".join(f'{id}{delimiter}"a\n{id}"{end}' for id in numbers)


FORMATS = {
    "jsonl": lambda numbers: lines(*rows(numbers)),
    "json": lambda numbers: json.dumps(rows(numbers), indent=2),
    "csv": table,
    "csv.gz": lambda numbers: gzip.compress(table(numbers).encode()),
    "xml": lambda numbers: "<r>" + "".join(f"<o><id>{id}</id></o>" for id in numbers) + "</r>",
    "parquet": lambda numbers: parquet({"id": list(numbers)}),
    "zip": lambda numbers: zipped({"a.csv": table(numbers)}),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
def test_export_that_overlaps_by_one_record_stops_and_one_that_does_not_lands(
    project, format, step
):
    def export(start, end):
        project.write(f"bank.{format}", FORMATS[format](range(start, end)[::step]))

    export(0, 500)
    project.sync()
    export(499, 900)
    project.write("other.jsonl", ids(-1))
    assert "repeats records that have landed" in project.sync(code=1)
    assert sorted(project.ids()) == list(range(-1, 500))
    export(500, 900)
    assert project.sync() == ""
    assert sorted(project.ids()) == list(range(-1, 900))


def test_overlap_at_the_end_of_many_commits_lands_nothing(project):
    project.configure(buffer_threshold_bytes=1024)
    project.load("a.csv", table(range(300)))
    project.write("a.csv", table(range(900, 298, -1)))
    assert "line 1204" in project.sync(code=1)
    assert project.ids() == list(range(300))


def test_overlap_is_found_in_a_file_that_was_saved_another_way(project):
    project.load("a.csv", table(range(20)))
    project.write("a.csv", table(range(15, 30), ";", "\r\n").encode("utf-16"))
    assert "repeats records" in project.sync(code=1)


def test_overlap_is_found_with_a_version_before_the_last(project):
    for month in [range(20), range(20, 40)]:
        project.load("a.csv", table(month))
    project.write("a.csv", table([*range(40, 60), *range(5)]))
    assert "repeats records" in project.sync(code=1)


def test_overlap_is_found_within_a_document(project):
    project.configure(transform={"record_field_path": "data.items"})

    def page(numbers):
        return json.dumps({"meta": [{"api": 1}], "data": {"items": rows(numbers)}})

    project.load("a.json", page(range(20)))
    project.load("a.json", page(range(20, 40)))
    project.write("a.json", page(range(39, 60)))
    assert "repeats records" in project.sync(code=1)
    assert project.ids() == list(range(40))


def test_overlap_is_found_in_the_rest_of_a_download_that_was_seen_half_done(project):
    project.load("a.jsonl", ids(2, 1))
    project.load("a.jsonl", ids(3))
    project.append("a.jsonl", ids(2, 1))
    assert "repeats records" in project.sync(code=1)
    assert project.ids() == [2, 1, 3]


def test_overlap_is_found_with_a_file_that_was_put_aside(project):
    path = project.write("a.csv", table(range(5)))
    project.sync()
    path.rename(path.with_name("january.csv"))
    project.write("a.csv", table(range(4, 9)))
    assert "repeats records" in project.sync(code=1)
    assert project.load("a.csv", table(range(9))) == ""
    assert project.ids() == list(range(9))


def test_footer_that_each_export_has_is_no_overlap(project):
    for numbers in [range(5), range(5, 9)]:
        project.load("a.csv", table(numbers) + "End of report\n")
    assert project.ids() == list(range(9))


def test_on_rewrite_append_lands_rewrites_and_copies(project):
    project.configure({"on_rewrite": "append"})
    project.load("a.jsonl", ids(*range(10)))
    assert project.load("b.jsonl", ids(*range(10))) == project.load("a.jsonl", ids(10, 0)) == ""
    assert project.ids() == [*range(10), *range(10), 10, 0]


def test_merge_takes_a_file_that_goes_back_to_an_earlier_version(project, duck_file):
    duck_file.configure(write_mode="merge", primary_key="id")
    for value in "aba":
        assert project.load("a.jsonl", lines(*({"id": id, "v": value} for id in range(10)))) == ""
    assert duck_file.sql("SELECT v, count(*) FROM p GROUP BY v") == [("a", 10)]


@pytest.mark.parametrize("format", FORMATS)
def test_later_copy_stops_until_it_is_deleted(project, format):
    project.load(f"export.{format}", FORMATS[format](range(10)))
    copy = project.write(f"export (1).{format}", FORMATS[format](range(10)))
    for _ in range(2):
        assert f"is a copy of in/export.{format}" in project.sync(code=1)
    copy.unlink()
    assert (project.sync(), project.ids()) == ("", list(range(10)))


def test_copy_that_is_still_being_made_waits(project):
    body = ids(*range(2000))
    project.load("a.jsonl", body)
    with (project.root / "in/b.jsonl").open("w") as copy:
        print(body[:9000], end="", file=copy, flush=True)
        assert "being written" in project.sync()
        copy.write(body[9000:])
    assert "is a copy" in project.sync(code=1)
    assert project.ids() == list(range(2000))


def test_small_files_and_files_of_other_tables_may_be_equal(project):
    project.configure({"namespace_by": "folder"})
    for name in ["a/1.jsonl", "a/2.jsonl"]:
        assert project.load(name, ids(*range(9))) == ""
    for name in ["a/3.jsonl", "b/3.jsonl"]:
        assert project.load(name, ids(*range(20, 40))) == ""
    assert [len(project.rows("--namespace", name)) for name in "ab"] == [38, 20]


@pytest.mark.parametrize(
    ("count", "name", "pack"),
    [(10, "done/b.jsonl", bytes), (2, "a.jsonl.gz", gzip.compress)],
    ids=["moved", "compressed"],
)
def test_file_is_known_by_its_content_once_its_inode_is_gone(project, count, name, pack):
    path = project.write("a.jsonl", ids(*range(count)))
    project.sync()
    project.write(name, pack(path.read_bytes() + ids(count).encode()))
    path.unlink()
    assert (project.sync(), project.ids()) == ("", list(range(count + 1)))


def test_rows_follow_a_file_that_is_compressed_under_replace_file(project, duck_file):
    duck_file.configure(write_mode="replace_file")
    path = project.write("a.jsonl", ids(1, 2))
    project.sync()
    path.unlink()
    project.load("a.jsonl.gz", gzip.compress(ids(1, 2).encode()))
    assert duck_file.sql("SELECT DISTINCT _skippr_source FROM p") == [("in/a.jsonl.gz",)]
    project.load("a.jsonl.gz", gzip.compress(ids(3).encode()))
    assert duck_file.sql("SELECT id FROM p") == [(3,)]


def test_replace_file_stops_at_rows_that_do_not_name_their_file(project, duck_file):
    project.load("a.jsonl", ids(1, 2))
    duck_file.configure(write_mode="replace_file")
    project.write("a.jsonl", ids(2, 3))
    assert "without `lineage`" in project.sync(code=1)
    duck_file.sql("DELETE FROM p")
    duck_file.configure({"on_rewrite": "append"}, write_mode="replace_file")
    project.sync()
    assert duck_file.sql("SELECT id FROM p ORDER BY id") == [(2,), (3,)]


@pytest.mark.parametrize("first_load_bytes", [1 << 30, 4096], ids=["one commit", "checked first"])
def test_no_row_of_a_compressed_file_lands_before_its_checksum(project, first_load_bytes):
    project.configure(buffer_threshold_bytes=4096, limits={"first_load_bytes": first_load_bytes})
    project.load("a.jsonl", ids(-1))
    whole = gzip.compress(ids(*range(20_000)).encode(), compresslevel=0)
    project.write("b.jsonl.gz", whole.replace(b" 17}", b" 71}"))
    assert "cannot read in/b.jsonl.gz" in project.sync(code=1)
    assert project.ids() == [-1]


def test_older_state_learns_its_files_at_its_first_sync(project):
    shutil.copytree(ROOT / "tests/fixtures/state-1", project.root, dirs_exist_ok=True)
    before, path = project.rows(), project.root / "in/a.jsonl"
    assert project.sync() == ""
    path.write_text(ids(9) + path.read_text())
    assert "repeats records" in project.sync(code=1)
    assert project.rows() == before


def test_older_state_knows_a_file_that_was_rotated_before_its_first_sync(project):
    shutil.copytree(ROOT / "tests/fixtures/state-1", project.root, dirs_exist_ok=True)
    config, path = project.root / "skippr.yml", project.root / "in/a.jsonl"
    config.write_text(config.read_text().replace("path: in", "path: in/a.jsonl"))
    project.write("a.jsonl.3", ids(99))
    project.write("a.jsonl.2.gz", gzip.compress(path.read_bytes() + ids(4).encode()))
    project.write("a.jsonl.1", ids(5))
    assert beside_empty_columns(project.load("a.jsonl", ids(6))) == ""
    assert project.ids() == [1, 2, 3, 4, 5, 6]


def test_file_that_comes_back_lands_once(project):
    project.configure(**TINY_STEPS)
    project.load("a.jsonl", ids(1))
    os.remove(project.root / "in/a.jsonl")
    project.sync()
    project.load("a.jsonl", ids(1))
    assert project.ids() == [1]


def test_copy_stops_though_its_original_has_grown_since(project):
    project.load("a.jsonl", ids(*range(10)))
    project.write("z.jsonl", ids(*range(10)))
    project.append("a.jsonl", ids(10))
    assert "is a copy" in project.sync(code=1)
    assert project.ids() == list(range(11))


def test_copy_stops_in_the_first_sync_of_an_older_state(project):
    shutil.copytree(ROOT / "tests/fixtures/state-2-export", project.root, dirs_exist_ok=True)
    shutil.copyfile(project.root / "in/export.csv", project.root / "in/second.csv")
    assert "is a copy" in project.sync(code=1)
    assert project.ids() == list(range(12))


def test_export_that_a_browser_saves_under_the_next_number_doubles_nothing(project):
    project.load("export.csv", table(range(20)))
    assert project.load("export (1).csv", table(range(30))) == ""
    project.write("export (2).csv", table(range(40, 28, -1)))
    assert "repeats records" in project.sync(code=1)
    assert project.load("export (2).csv", table(range(30, 50))) == ""
    assert project.ids() == list(range(50))


def test_overlap_is_found_in_a_rewrite_that_was_compressed_since(project):
    project.load("a.csv", table(range(5)))
    os.remove(project.root / "in/a.csv")
    project.write("a.csv.gz", FORMATS["csv.gz"](range(4, 9)))
    assert "repeats records" in project.sync(code=1)


def test_state_of_format_3_opens_whole_and_knows_its_files(project):
    shutil.copytree(ROOT / "tests/fixtures/state-3", project.root, dirs_exist_ok=True)
    project.env["KEY"] = "fixture"
    assert project.ids() == list(range(15))
    (project.root / "in/app.log").unlink()
    project.write("export.csv", "id,mail\n11,m11\n20,m20\n")
    assert "repeats records" in project.sync(code=1)
    assert (project.ids(), len(project.dead_letters())) == (list(range(15)), 1)
    project.env["KEY"] = "another"
    assert "hash_key" in project.sync(code=1)
