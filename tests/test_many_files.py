"""More files than the engine keeps track of in memory."""

import shutil

import pytest
from conftest import ids

# The journal has room for about 270 files of this many columns.
COLUMNS = 200
WIDE_FILES = 350
READS_AGAIN = "a type has widened; reading again"


def write_wide_files(project, numbers, odd_cells):
    """Each has one row, and `odd_cells` has the first value of some of them."""
    header = ",".join(["id", *(f"c{column}" for column in range(COLUMNS))])
    for number in numbers:
        row = [str(number), odd_cells.get(number, "1"), *["2"] * (COLUMNS - 1)]
        project.write(f"{number:04}.csv", f"{header}\n{','.join(row)}\n")


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_last_of_many_files_has_its_say_in_the_types(project, mode):
    project.configure(write_mode=mode, buffer_threshold_bytes=100_000)
    write_wide_files(project, range(WIDE_FILES), {310: "1.5", WIDE_FILES - 1: "x"})
    assert project.sync("--log", "info").count(READS_AGAIN) == 1
    rows = project.rows()
    assert [row["id"] for row in rows] == list(range(WIDE_FILES))
    assert [rows[number]["c0"] for number in (0, 310, -1)] == ["1", "1.5", "x"]
    assert len(project.types()) == 1 + COLUMNS


def test_file_that_fails_is_told_once_though_the_others_are_read_twice(project):
    project.configure(buffer_threshold_bytes=100_000)
    write_wide_files(project, range(WIDE_FILES), {WIDE_FILES - 1: "x"})
    project.write("0100.csv.gz", b"\x1f\x8b\x08 cut off")
    said = project.sync("--log", "info", code=1)
    assert said.count(READS_AGAIN) == 1
    assert said.count("error: cannot read in/0100.csv.gz") == 1
    assert project.ids() == list(range(WIDE_FILES))


def test_many_files_are_read_once_if_no_type_widens_late(project):
    project.configure(buffer_threshold_bytes=100_000)
    write_wide_files(project, range(WIDE_FILES), {20: "x"})
    said = project.sync("--log", "info")
    assert READS_AGAIN not in said and f"committed {WIDE_FILES} rows" in said
    assert [row["c0"] for row in project.rows()] == ["1"] * 20 + ["x"] + ["1"] * (WIDE_FILES - 21)


def test_files_are_recognised_by_checkpoints_that_have_left_memory(project):
    # Long names make up for the count: the listing and the checkpoints come to over 8 MiB each.
    folder, count = "/".join(["f" * 200] * 10), 4500
    project.configure(sink={})
    for number in range(count):
        project.write(f"{folder}/{number}.jsonl", ids(number))
    many = range(count, count + 100)
    original = project.write("a.jsonl", ids(*many))
    project.sync()

    files = project.root / "in" / folder
    (files / "7.jsonl").rename(files / "renamed.jsonl")
    project.append(f"{folder}/2000.jsonl", ids(-1))
    project.write(f"{folder}/new.jsonl", ids(-2))
    shutil.copy(original, files / "copy.jsonl")
    assert "in/a.jsonl" in project.sync(code=1)
    (files / "copy.jsonl").unlink()
    project.sync()
    assert sorted(project.ids()) == list(range(-2, count + 100))
