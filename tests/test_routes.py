"""`routes` send the files of one folder to namespaces of their own."""

import gzip
import re

import pytest
import yaml
from conftest import ids, zipped

ROUTES = {"gl": "gl_*.csv", "ap": "ap_*.jsonl"}
LEDGER = "id,account,debit,credit\n1,cash,5,0\n"
INVOICE = '{"id": 2, "vendor": "acme", "due": "2026-03-01"}\n'


def route(sinks, routes=ROUTES, *names, source=None, **pipeline):
    sinks.source = {"File": {"path": "in", "routes": routes, **(source or {})}}
    sinks.use(*(names or ["lake"]), **pipeline)


def test_each_file_lands_in_the_table_of_its_route(project, sinks):
    route(sinks, ROUTES, "lake", "pg", namespaces={"gl": {"table": "ledger"}})
    project.write("gl_1.csv", LEDGER)
    project.write("2026/gl_2.csv.gz", gzip.compress(LEDGER.replace("1,", "3,").encode()))
    project.write(
        "both.zip", zipped({"gl_3.csv": LEDGER.replace("1,", "4,"), "ap_9.jsonl": ids(5)})
    )
    assert project.load("ap_1.jsonl", INVOICE) == ""
    for sink in ("lake", "pg"):
        assert (sinks.ids(sink, "ledger"), sinks.ids(sink, "ap")) == ([1, 3, 4], [2, 5])
    project.run("verify")


def test_objects_of_a_bucket_go_by_their_routes(project, bucket):
    bucket.as_source({"routes": ROUTES})
    bucket.put("in/gl_1.csv", LEDGER)
    bucket.put("in/ap_1.jsonl", INVOICE)
    for number in range(10):
        bucket.put(f"in/a{number}.txt", "notes")
    assert "a2.txt and 7 more" in project.sync(code=1)
    assert [row["id"] for it in ROUTES for row in project.rows("--namespace", it)] == [1, 2]


def test_file_with_no_route_or_two_stops_until_it_has_one(project, sinks):
    route(sinks, ROUTES | {"old": "*_2019.csv"})
    project.write("gl_1.csv", LEDGER)
    project.write("gl_2019.csv", LEDGER.replace("1,", "3,"))
    project.write("x.zip", zipped({"fx.jsonl": ids(8)}))
    project.write("hr_1.jsonl", ids(7))
    for _ in range(2):
        said = project.sync(code=1)
        assert (
            "no route matches in/hr_1.jsonl" in said and "two routes match in/gl_2019.csv" in said
        )
        assert "no route matches in/x.zip!/fx.jsonl" in said
    assert sinks.ids("lake", "gl") == [1]
    route(sinks, source={"namespace_by": "file"})
    assert project.sync() == ""
    assert [sinks.ids("lake", it) for it in ("gl", "hr_1", "fx")] == [[1, 3], [7], [8]]


@pytest.mark.parametrize(
    ("sink", "settings", "is_one_sync"),
    [
        ("lake", {}, True),
        ("pg", {}, False),
        ("pg", {"write_mode": "merge", "primary_key": "id"}, True),
        pytest.param("lake", {"write_mode": "replace_file"}, False, marks=pytest.mark.slow),
    ],
)
def test_advice_on_unlike_files_parts_them(project, sinks, sink, settings, is_one_sync):
    sinks.use(sink, **settings)
    project.write("gl_2026-01.csv", LEDGER)
    assert is_one_sync or project.sync() == ""
    said = project.load("ap_2026-01.jsonl", INVOICE)
    assert "has next to no column in common" in said and "has no value for" not in said
    route(sinks, yaml.safe_load(re.search("`(routes: .*?)`", said)[1])["routes"], sink)
    assert (
        "the rows of in/gl_2026-01.csv are in p, and `routes` now put them in gl" in project.sync()
    )

    project.append("gl_2026-01.csv", "3,bank,0,5\n")
    assert "in/gl_2026-01.csv changed, and cannot be read on" in project.sync(code=1)
    assert (sinks.ids(sink), sinks.ids(sink, "gl")) == ([1, 2], [])
    project.run(*re.search("`skipprd (reload .*?)`", said)[1].split(), "--yes")
    assert project.sync() == ""
    assert [sinks.ids(sink, it) for it in ("p", "gl", "ap")] == [[], [1, 3], [2]]
    project.run("verify")


def test_changed_route_moves_only_its_own_files(project, sinks):
    route(sinks, {"wide": "*.jsonl"})
    project.write("a_1.jsonl", ids(1))
    project.load("b_1.jsonl", ids(2))
    route(sinks, {"wide": "a_*", "b": "b_*"})
    assert "reload -p p --namespace wide" in project.load("b_2.jsonl", ids(3))
    project.run("reload", "--namespace", "wide", "--yes")
    assert (sinks.ids("lake", "wide"), sinks.ids("lake", "b")) == ([1], [2, 3])
    route(sinks, {})
    assert "are in b, and `routes` now put them in p" in project.sync()


def test_files_that_share_their_columns_get_no_advice(project):
    project.write("a.csv", "id,a,b,c,d,e,f,g,h,i,j,k\n1,2,3,4,5,6,7,8,9,10,11,12\n")
    assert "routes" not in project.load("b.csv", "id,a\n2,3\n")


def test_connect_writes_routes_and_a_backward_one_is_refused(project):
    connect = ["connect", "data-source", "file", "-p", "p", "--name", "s", "--routes"]
    project.run(*connect, "gl=gl_*.{csv,tsv}", "--routes", "ap=ap_*")
    project.load("gl_1.csv", LEDGER)
    assert len(project.rows("--namespace", "gl")) == 1
    project.run(*connect, "gl_*.csv=gl")
    assert "write the namespace first" in project.sync(code=1)


def test_merged_rows_move_only_if_no_other_row_is_lost(project, sinks):
    sinks.use("pg", write_mode="merge", primary_key="id")
    project.write("a.jsonl", ids(1))
    project.load("b.jsonl", ids(2))
    (project.root / "in/a.jsonl").unlink()
    route(sinks, {"b": "b*"}, "pg")
    reload = ["reload", "--namespace", "p", "--yes"]
    assert "in/b.jsonl now goes to b" in project.run(*reload, code=1).stderr
    assert (sinks.ids("pg"), sinks.ids("pg", "b")) == ([1, 2], [])
    project.run(*reload, "--drop-missing")
    assert (sinks.ids("pg"), sinks.ids("pg", "b")) == ([], [2])
