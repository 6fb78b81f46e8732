"""Compression, zip archives, and formats that are refused."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pytest
from conftest import TINY_STEPS, ids, parquet, zipped


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress])
def test_all_members_are_read_and_a_cut_off_file_is_named(project, pack):
    project.write("a", pack(ids(1).encode()) + pack(ids(2).encode()))
    project.write("b", pack(ids(3).encode())[:-6])
    assert "cannot read in/b" in project.sync(code=1)
    assert project.ids() == [1, 2]


def test_many_small_compressed_files_land_in_order_around_damaged_ones(project):
    contents = {n: gzip.compress(ids(n).encode()) for n in range(80)}
    contents[10] = ids(10)
    contents[20] = gzip.compress(contents[20])
    contents[30] = gzip.compress(parquet({"id": [30]}))
    # These unpack to more than is held ahead, and the second is cut off only after that.
    contents[40] = gzip.compress(b"\n" * 3_000_000 + ids(40).encode())
    contents[41] = gzip.compress(ids(41).encode() + b"\n" * 3_000_000)[:-6]
    contents[50] = contents[50][:-6]
    for n, content in contents.items():
        project.write(f"part-{n:02}-x.gz", content)
    errors = project.sync(code=1)
    assert "cannot read in/part-41-x.gz" in errors and "cannot read in/part-50-x.gz" in errors
    assert project.ids() == [n for n in range(80) if n not in (41, 50)]


FILES = {
    "a.csv": "id\n1\n",
    "deep/b.jsonl.gz": gzip.compress(ids(2).encode()),
    "e.parquet": parquet({"id": [3]}),
    "f.zip": zipped({"g.xml": '<r><o id="4"/></r>'}),
    "__MACOSX/._a.csv": b"\0\5\26\7",
    "empty/": "",
}


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_each_file_in_a_zip_is_an_input_of_its_own(project, method):
    project.configure(lineage=True)
    assert project.load("x.zip", zipped(FILES, method)) == ""
    assert [(row["id"], row["_skippr_source"]) for row in project.rows()] == [
        (1, "in/x.zip!/a.csv"),
        (2, "in/x.zip!/deep/b.jsonl.gz"),
        (3, "in/x.zip!/e.parquet"),
        (4, "in/x.zip!/f.zip!/g.xml"),
    ]


def test_zip_can_be_piped(project):
    project.configure(connector="Stdin")
    project.sync(input=zipped(FILES), text=False)
    assert project.ids() == [1, 2, 3, 4]


def test_zip_that_is_packed_again_or_renamed_lands_only_what_is_new(project):
    project.load("x.zip", zipped({"b.jsonl": ids(1)}))
    path = project.write("x.zip", zipped({"a.jsonl": ids(2), "b.jsonl": ids(1, 3)}))
    assert project.sync() == ""
    path.rename(path.with_name("y.zip"))
    assert project.sync() == ""
    assert project.ids() == [1, 2, 3]


def test_late_widening_reads_members_again(project):
    project.configure(**TINY_STEPS)
    files = {"a.jsonl": ids(*range(50)), "b.jsonl": ids(0.5)}
    project.load("x.zip.gz", gzip.compress(zipped(files)))
    assert project.ids() == [*range(50), 0.5]


def test_bad_member_is_named_until_it_is_left_out(project):
    body = zipped({"a.jsonl": ids(1), "b.jsonl": ids(777), "c.pdf": "%PDF-1.7"}, zipfile.ZIP_STORED)
    project.write("x.zip", body.replace(b"777", b"778"))
    for _ in range(2):
        errors = project.sync(code=1)
        assert "x.zip!/b.jsonl" in errors and "checksum" in errors and "a PDF" in errors
    project.configure({"exclude": "b.jsonl,*.pdf"})
    assert (project.sync(), project.ids()) == ("", [1])


def test_namespace_by_file_goes_by_the_members(project):
    project.configure({"namespace_by": "file"})
    project.load(
        "x.zip", zipped({"d/stops.txt": "id\n1\n", "trips.snappy.parquet": FILES["e.parquet"]})
    )
    assert [project.rows("--namespace", name) for name in ["stops", "trips"]] == [
        [{"id": 1}],
        [{"id": 3}],
    ]


def tar():
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))
    return out.getvalue()


@pytest.mark.parametrize(
    ("body", "what"),
    [
        (zipped({"[Content_Types].xml": "<a/>", "word/document.xml": "<a/>"}), "a Word document"),
        (zipped({"mimetype": "x", "content.xml": "<a/>"}), "an OpenDocument file"),
        (b"<!DOCTYPE html><html><body></body></html>", "a web page"),
        (tar(), "a tar archive"),
    ],
    ids=range(4),
)
def test_other_formats_are_refused_by_name(project, body, what):
    project.write("export.csv", body)
    errors = project.sync(code=1)
    assert "in/export.csv" in errors and what in errors


@pytest.mark.parametrize("header", ["PAR1", "ARROW1", "BZh9", "<id>", "ORC"])
def test_header_that_starts_like_another_format_is_a_header(project, header):
    project.load("a.csv", f"{header},n\nx,1\n")
    assert project.rows() == [{header.lower().strip("<>"): "x", "n": 1}]


def test_member_lands_once_it_is_no_longer_left_out(project):
    project.configure({"exclude": "b.jsonl"})
    project.load("x.zip", zipped({"a.jsonl": ids(1), "b.jsonl": ids(2)}))
    project.configure()
    assert (project.sync(), project.ids()) == ("", [1, 2])
