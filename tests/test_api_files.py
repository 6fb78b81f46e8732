"""A URL that serves a file, in a pipeline and in `load`."""

import gzip
import hashlib
import io

import openpyxl
import pytest
from api import MERGE
from conftest import parquet, zipped

ROWS = [(1, 10), (2, 20), (3, 30)]


def csv(rows):
    return "".join(f"{number};{value}\n" for number, value in [("Id", "V"), *rows]).encode()


def workbook(rows, **sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for row in [("id", "v"), *rows]:
        book.active.append(row)
    for name, own in sheets.items():
        sheet = book.create_sheet(name)
        for row in own:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


FORMATS = {
    "csv": csv,
    "csv.gz": lambda rows: gzip.compress(csv(rows)),
    "zip": lambda rows: zipped({"a.csv": csv(rows)}),
    "xlsx": workbook,
    "parquet": lambda rows: parquet({"id": [it[0] for it in rows], "v": [it[1] for it in rows]}),
    "jsonl": lambda rows: "".join(f"{{id: {a}, v: {b}}}\n" for a, b in rows).encode(),
    "json": lambda rows: str([{"id": a, "v": b} for a, b in rows]).encode(),
}


def offer(api, body):
    """Returns the list of the statuses that it answers with."""
    etag, statuses = f'"{hashlib.md5(body).hexdigest()}"', []

    def serve(request):
        statuses.append(304 if request.headers["If-None-Match"] == etag else 200)
        return body if statuses[-1] == 200 else b"", {"ETag": etag}, statuses[-1]

    api.serve = serve
    return statuses


@pytest.mark.parametrize(
    ("ending", "path"),
    [*((it, f"/data.{it}") for it in FORMATS), ("csv", "/export?gid=1"), ("xlsx", "/export")],
)
def test_file_is_fetched_only_when_it_has_changed(api, ending, path):
    api.configure(path)
    for rows in (ROWS, [*ROWS, (4, 40)]):
        statuses = offer(api, FORMATS[ending](rows))
        api.sync()
        api.sync()
        assert statuses == [200, 304] and api.rows() == rows
    assert "equal, 4 rows" in api.project.run("verify").stdout


@pytest.mark.parametrize("path", ["/data.csv", "/export"])
@pytest.mark.parametrize("mode", [MERGE, {"write_mode": "replace"}], ids=["merge", "replace"])
def test_rewritten_file_keeps_its_table_equal(api, path, mode):
    api.configure(path, pipeline=mode)
    for rows in (ROWS, ROWS, [(1, 11), *ROWS[1:]]):
        offer(api, csv(rows))
        api.sync()
        assert api.rows() == rows
    for page in ("<html><body>Sign in</body></html>", "Service unavailable", {"error": "quota"}):
        api.serve = lambda _, page=page: page
        assert "its reply is" in api.sync(code=1) and api.rows() == rows


@pytest.mark.parametrize("path", ["/data.csv", "/export"])
def test_way_on_from_a_rewritten_file_works(api, path):
    api.configure(path)
    offer(api, csv(ROWS))
    api.sync()
    offer(api, csv([(1, 11), *ROWS[1:]]))
    command = api.sync(code=1).split("`skipprd ")[1].split("`")[0]
    api.project.run(*command.split(), "--yes")
    api.sync()
    assert api.rows() == [(1, 11), *ROWS[1:]]


def test_files_and_pages_load_side_by_side(api):
    book = workbook(ROWS, Staff=[("name", "desk", "floor"), ("Jo", 1, 2)])
    api.serve = lambda request: book if request.path == "/book" else api.by_link(request)
    api.configure("", resources={"book": {}, "items": {}}, pipeline={"write_mode": "replace"})
    for _ in range(2):
        api.sync()
        assert api.rows("book_sheet") == ROWS and api.rows("items") == api.current()
        assert api.sql("SELECT name FROM book_staff") == [("Jo",)]


def test_pages_of_csv_follow_links_and_stop_at_other_signs(api):
    link = {"Link": "</items?page=2>; rel=next"}
    api.serve = lambda request: csv(ROWS[2:]) if request.query else (csv(ROWS[:2]), link)
    api.configure()
    api.sync()
    api.sync()
    assert api.rows() == ROWS
    api.serve = lambda _: (csv(ROWS), {"X-Total-Count": 9})
    assert "it has more pages" in api.sync(code=1)


def test_load_takes_a_file_or_an_api(api):
    offer(api, workbook(ROWS))
    api.project.run("load", f"{api.url}/Q1%20Sales.xlsx?v=2", "sink.duckdb")
    assert api.rows("q1_sales") == ROWS
    api.serve = api.by_total
    assert "--paging-strategy page" in api.project.run("load", f"{api.url}/items/", code=1).stderr
    login = ["--auth-strategy", "bearer", "--auth-token", "${T}", "--paging-strategy", "page"]
    api.project.run("load", f"{api.url}/items/", "sink.duckdb", *login, env={"T": "abcd"})
    assert api.rows("items") == api.current()
    assert api.requests[-1].headers["Authorization"] == "Bearer abcd"


def test_saved_load_goes_on_as_a_pipeline_and_keeps_a_key_out_of_the_config(api):
    url = f"{api.url}/items?api_key=hunter2hunter2"
    done = api.project.run("load", url, "sink.duckdb", "--save", "feed")
    config = (api.project.root / "skippr.yml").read_text()
    assert "hunter2" not in config + done.stdout + done.stderr
    api.update(1, 50)
    api.sync("-p", "feed", env={"FEED_SOURCE_URL": url})
    assert api.rows("items") == sorted([*api.current(), (1, 0)])
