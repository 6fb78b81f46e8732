"""HttpClient against real Gitea, Datasette and json-server. Each test compares the server's own
database with the sink, as DuckDB's client reads it."""

import contextlib
import itertools
from collections import Counter

import pytest
from api_copy import PAGE, Copy
from api_servers import Datasette, Gitea, JsonServer

# One worker starts the servers for all.
pytestmark = pytest.mark.xdist_group("real_apis")

# By this request a sync has read two pages and not the last, whichever it has looked at first.
MIDWAY = 7
COMMIT_EACH_PAGE = {"buffer_threshold_seconds": 0}
# The server, the path, the source's keys, and the parameter that filters by time.
STYLES = {
    "gitea_link": ("gitea", "issues", {"params": {"limit": PAGE, "state": "all"}}, "since"),
    "gitea_page": (
        "gitea",
        "issues",
        {"params": {"limit": PAGE, "state": "all"}, "paging": {"strategy": "page"}},
        "since",
    ),
    "datasette_next_url": (
        "datasette",
        "issues.json",
        {
            "params": {"_size": PAGE, "_shape": "objects"},
            "paging": {"strategy": "next_url", "path": "next_url"},
        },
        "updated_at__gte",
    ),
    # Its records are lists, and its filter leaves out the value that it is sent.
    "datasette_cursor": (
        "datasette",
        "issues.json",
        {
            "params": {"_size": PAGE},
            "paging": {"strategy": "cursor", "path": "next", "param": "_next"},
        },
        "updated_at__gt",
    ),
    # A record that changes moves to the end.
    "datasette_link_by_time": (
        "datasette",
        "issues.json",
        {"params": {"_size": PAGE, "_shape": "array", "_sort": "updated_at"}},
        "updated_at__gte",
    ),
    "json_server_page": (
        "json_server",
        "issues",
        {"params": {"_limit": PAGE}, "paging": {"strategy": "page", "param": "_page"}},
        "updated_at_gte",
    ),
    "json_server_offset": (
        "json_server",
        "issues",
        {"params": {"_limit": PAGE}, "paging": {"strategy": "offset", "param": "_start"}},
        "updated_at_gte",
    ),
    "json_server_link_by_time": (
        "json_server",
        "issues",
        {"params": {"_page": 1, "_limit": PAGE, "_sort": "updated_at"}},
        "updated_at_gte",
    ),
}
# A write mode, and whether the source has a cursor.
READINGS = [*itertools.product(["append", "merge"], [True, False]), ("replace", False)]


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def each_style(*usual, readings=READINGS, with_each_reading=False):
    """The `usual` cases, and as slow ones the styles, which take the readings in turn."""

    def name(style, reading):
        return f"{style}-{reading[0]}{'-since' * reading[1]}"

    pair = itertools.product if with_each_reading else lambda a, b: zip(a, itertools.cycle(b))
    others = [name(*case) for case in pair(STYLES, readings) if name(*case) not in usual]
    return pytest.mark.parametrize("copy", [*usual, *slow(*others)], indirect=True)


@pytest.fixture(scope="module")
def gitea():
    with contextlib.closing(Gitea()) as server:
        yield server


@pytest.fixture(scope="module")
def datasette():
    with contextlib.closing(Datasette()) as server:
        yield server


@pytest.fixture(scope="module")
def json_server():
    with contextlib.closing(JsonServer()) as server:
        yield server


@pytest.fixture
def copy(request, duck_file):
    style, mode, *has_cursor = request.param.split("-")
    name, path, keys, since = STYLES[style]
    server = request.getfixturevalue(name)
    cursor = {"cursor": "updated_at", "cursor_param": since} if has_cursor else {}
    return Copy(server, duck_file, {"url": f"{server.url}/{path}", **keys, **cursor}, mode)


@each_style(
    "gitea_link-append-since",
    "datasette_cursor-merge-since",
    "json_server_page-replace",
)
def test_copy_follows_changes_between_syncs(copy):
    copy.sync_and_compare()
    for title in ("changed", "changed again"):
        copy.change_everywhere(title)
        copy.sync_and_compare()
    copy.sync_and_compare()
    (report,) = copy.verify().values()
    assert report["source_rows"] == len(copy.server.rows())


@each_style(
    "gitea_link-merge-since",
    "datasette_cursor-append-since",
    "json_server_offset-append-since",
    readings=[("append", True), ("merge", True)],
)
def test_later_sync_asks_for_less_and_misses_no_tie(copy):
    copy.sync_and_compare()
    whole, newest = len(copy.proxy.requests), max(issue.updated for issue in copy.server.rows())
    assert copy.asked(copy.source["cursor_param"]) == []
    copy.server.add(updated=newest)
    copy.server.update(2, "changed in the same second", updated=newest)
    copy.sync_and_compare()
    copy.sync_and_compare()
    assert len(copy.asked(copy.source["cursor_param"])) == len(copy.proxy.requests) < whole


MOVES = {
    "insert": lambda server, order: server.add(),
    "delete_of_a_read_issue": lambda server, order: server.delete(order[1]),
    # The total stays as it was.
    "insert_and_delete": lambda server, order: (server.delete(order[1]), server.add()),
    "updates": lambda server, order: [server.update(order[at], "changed") for at in (1, -2)],
}


@each_style(
    "gitea_link-append-since",
    "datasette_link_by_time-merge-since",
    "json_server_offset-replace",
    with_each_reading=True,
)
@pytest.mark.parametrize("move", MOVES)
def test_change_between_two_pages_skips_and_doubles_nothing(copy, move):
    before = set(copy.server.rows())

    def change():
        MOVES[move](copy.server, copy.ends())

    copy.at_request(MIDWAY, change)
    copy.sync()
    after, landed = set(copy.server.rows()), Counter(copy.landed())
    assert before != after
    assert {issue: landed[issue] for issue in before & after} == dict.fromkeys(before & after, 1)
    assert set(landed) <= before | after
    if copy.mode != "append":
        assert len({issue.id for issue in landed}) == landed.total()
    copy.fleeting = before - after
    copy.sync_and_compare()


@each_style(
    "gitea_link-append-since",
    "datasette_next_url-merge-since",
    "json_server_offset-append",
)
def test_copy_is_equal_after_kills_among_the_pages(copy):
    copy.configure(**COMMIT_EACH_PAGE)
    copy.kill_at_request(MIDWAY, after_commit=True)
    copy.kill_at_request(3)
    copy.sync_and_compare()
    copy.server.update_all("changed")
    copy.server.add()
    copy.kill_at_request(MIDWAY, after_commit=True)
    copy.kill_at_request(2)
    copy.sync_and_compare()


@each_style("json_server_page-append-since", with_each_reading=True)
def test_changes_between_a_kill_and_the_next_run_are_not_missed(copy):
    copy.configure(**COMMIT_EACH_PAGE)
    copy.kill_at_request(MIDWAY, after_commit=True)
    before = set(copy.server.rows())
    copy.change_everywhere("changed")
    copy.fleeting = before - set(copy.server.rows())
    copy.sync_and_compare()


@each_style("datasette_next_url-append-since", readings=READINGS[:-1])
def test_run_after_a_kill_goes_on_where_the_last_commit_was(copy):
    copy.configure(**COMMIT_EACH_PAGE)
    copy.kill_at_request(MIDWAY, after_commit=True)
    first = copy.proxy.requests[0]
    copy.sync_and_compare()
    assert copy.proxy.requests[0] != first


@each_style("json_server_page-replace", readings=[("replace", False)])
def test_killed_replacement_leaves_the_table_as_it_was(copy):
    copy.configure(**COMMIT_EACH_PAGE)
    copy.sync_and_compare()
    before = sorted(copy.landed())
    copy.change_everywhere("changed")
    copy.kill_at_request(MIDWAY, after_commit=True)
    assert sorted(copy.landed()) == before
    copy.sync_and_compare()


@each_style("gitea_link-append-since", "datasette_cursor-replace", "json_server_page-merge-since")
def test_copy_is_equal_through_429s_5xx_and_broken_connections(copy):
    busy = (429, b"slow down", ("Retry-After", "0"))
    faults = itertools.cycle([busy, 500, 429, "half", 502, (503, b"<html>"), "after", 504])
    arrivals, injected = itertools.count(1), []

    def every_other(_):
        if next(arrivals) % 2 == 0:
            injected.append(next(faults))
            return injected[-1]

    copy.proxy.fault = every_other
    copy.sync_and_compare(is_quiet=False)
    copy.change_everywhere("changed")
    copy.sync_and_compare(is_quiet=False)
    assert len(injected) >= 8


@each_style("datasette_next_url-merge")
def test_sync_that_an_outage_ends_is_finished_by_the_next(copy):
    copy.source["retries"] = 0
    copy.configure()
    arrivals = itertools.count(1)
    copy.proxy.fault = lambda _: 503 if next(arrivals) >= MIDWAY else None
    assert "503" in copy.sync(code=1)
    copy.proxy.fault = lambda _: None
    copy.sync_and_compare()


@each_style("datasette_cursor-merge-since", readings=[("merge", True), ("merge", False)])
def test_verify_names_the_rows_that_differ_and_repairs_them(copy):
    copy.sync_and_compare()
    copy.duck_file.sql("DELETE FROM p WHERE id = 3")
    copy.duck_file.sql("UPDATE p SET title = 'edited in the sink' WHERE id = 4")
    (report,) = copy.verify(code=1).values()
    found = {(difference["kind"], difference["key"]["id"]) for difference in report["differences"]}
    assert found == {("missing", 3), ("different", 4)}
    copy.project.run("verify", "--repair", "--yes")
    copy.sync_and_compare()


@each_style(readings=[("append", True), ("merge", True)])
def test_verify_finds_an_import_with_an_old_date_and_reload_lands_it(copy):
    copy.sync_and_compare()
    copy.server.add(updated=1_600_000_000)
    copy.sync()
    (report,) = copy.verify(code=1).values()
    assert report["missing"] == 1
    copy.project.run("reload", "--namespace", "p", "--yes")
    copy.sync_and_compare()


@pytest.mark.parametrize("paging", [{}, {"paging": {"strategy": "page"}}], ids=["link", "page"])
def test_gitea_is_read_whole_though_it_cuts_a_limit_of_100_to_50(gitea, duck_file, paging):
    source = {"url": f"{gitea.url}/issues", "params": {"limit": 100}, **paging}
    copy = Copy(gitea, duck_file, source, count=120)
    assert len(gitea.call("GET", f"{gitea.path}/issues?limit=100")) == 50
    copy.sync_and_compare()
    assert "3" in copy.asked("page")
    assert duck_file.sql('SELECT DISTINCT "user".login FROM p') == [("acme",)]


@pytest.mark.parametrize(
    "auth",
    [
        {"strategy": "api_key", "param": "token", "key": "${TOKEN}"},
        *slow({"strategy": "bearer", "token": "${TOKEN}"}),
        *slow({"strategy": "basic", "username": "acme", "password": "${TOKEN}"}),
    ],
    ids=lambda auth: auth["strategy"],
)
def test_gitea_takes_its_token_and_no_file_keeps_it(gitea, duck_file, project, auth):
    copy = Copy(gitea, duck_file, {"url": f"{gitea.url}/issues?limit={PAGE}", "auth": auth})
    copy.configure(**COMMIT_EACH_PAGE)
    wrong = "0123456789" * 4
    said = copy.sync(code=1, env={"TOKEN": wrong})
    assert "401" in said and wrong not in said
    # Its links repeat a token that is in the query, and a killed run has saved one of them.
    copy.kill_at_request(MIDWAY, after_commit=True)
    for _ in range(2):
        files = [path for path in project.root.rglob("*") if path.is_file()]
        assert [path for path in files if gitea.token.encode() in path.read_bytes()] == []
        copy.sync_and_compare()


@pytest.fixture(params=["gitea", "json_server"])
def family(request, duck_file):
    """Issues, and the comments of each. Those from Gitea are the manual's example."""
    server = request.getfixturevalue(request.param)
    if request.param == "gitea":
        issues, field = {"params": {"state": "all", "limit": PAGE}}, "number"
        issues |= {"cursor": "updated_at", "cursor_param": "since"}
        comments = {}
    else:
        issues, field = {"params": {"_page": 1, "_limit": PAGE}}, "id"
        comments = {"params": {"_page": 1, "_limit": 2}}
    comments |= {"parent": "issues", "path": f"issues/{{{field}}}/comments"}
    source = {"url": server.url, "resources": {"issues": issues, "comments": comments}}
    copy = Copy(server, duck_file, source, count=12)
    for number in (1, 7, 7, 7, 7, 7, 12):
        server.comment(number, f"on {number}")
    copy.comments = lambda: duck_file.sql(
        f"SELECT id, issues_{field}, body FROM comments ORDER BY id"
    )
    return copy


@pytest.mark.parametrize("mode", ["append", *slow("merge", "replace")])
def test_children_land_with_their_parents_key_through_kills(family, mode):
    family.mode = mode
    family.configure(**COMMIT_EACH_PAGE)
    family.kill_at_request("issues/6/comments", after_commit=True)
    family.sync_and_compare()
    assert family.comments() == family.server.comments()
    family.server.add()
    for number in (2, 7, 13):
        family.server.comment(number, "later")
    family.kill_at_request("issues/6/comments", after_commit=True)
    family.sync_and_compare()
    assert family.comments() == family.server.comments()
    assert family.verify()["comments"]["source_rows"] == 10


def test_parent_that_is_deleted_before_its_children_are_read_costs_no_others(family):
    family.source["retries"] = 0
    family.configure()
    family.at_request("issues/6/comments", lambda: family.server.delete(6))
    # Gitea answers 500 for the comments of an issue that is gone, and json-server an empty list.
    family.sync(code=int(isinstance(family.server, Gitea)))
    assert 6 not in family.ends()
    assert family.comments() == family.server.comments()
    assert family.sync() == ""
    assert family.comments() == family.server.comments()


@pytest.mark.parametrize("paging", [{}, {"paging": {"strategy": "page"}}], ids=["plain", "page"])
def test_null_that_gitea_sends_for_an_empty_list_is_no_error(gitea, duck_file, paging):
    events = {"parent": "issues", "path": "issues/{number}/timeline", **paging}
    source = {"url": gitea.url, "resources": {"issues": {}, "events": events}}
    copy = Copy(gitea, duck_file, source, count=3)
    comment = gitea.comment(2, "the only event")
    assert gitea.call("GET", f"{gitea.path}/issues/1/timeline") is None
    copy.sync_and_compare()
    assert duck_file.sql("SELECT id, issues_number FROM events") == [(comment, 2)]


def loaded(project, duck_file, url, *options):
    duck_file.path.parent.mkdir(exist_ok=True)
    (project.root / "skippr.yml").unlink(missing_ok=True)
    project.run("load", url, duck_file.path, *options)
    columns = "id, title, body, epoch(updated_at)::BIGINT"
    return duck_file.sql(f"SELECT {columns} FROM issues ORDER BY id")


@pytest.mark.parametrize(
    "ending", ["csv?_stream=on", "json", "json?_shape=objects", "json?_shape=array"]
)
def test_load_needs_only_the_url_of_a_datasette_table(datasette, project, duck_file, ending):
    datasette.reset(250)
    assert loaded(project, duck_file, f"{datasette.url}/issues.{ending}") == datasette.rows()


def test_load_merges_a_datasette_csv_whose_download_breaks_off(datasette, project, duck_file):
    url, options = f"{datasette.url}/issues.csv?_stream=on", ["--mode", "merge", "--key", "id"]
    datasette.reset(250)
    assert loaded(project, duck_file, url, *options) == datasette.rows()
    datasette.update(3, "changed")
    datasette.add()
    faults = ["half", 503]
    datasette.proxy.fault = lambda _: faults.pop() if faults else None
    assert loaded(project, duck_file, url, *options) == datasette.rows()
    assert faults == []


def test_full_page_with_no_way_on_stops_with_the_setting_to_add(json_server, duck_file):
    copy = Copy(json_server, duck_file, {"url": f"{json_server.url}/issues?_limit={PAGE}"})
    said = copy.sync(code=1)
    assert "it has more pages" in said and "strategy: offset" in said
