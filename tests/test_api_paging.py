"""How `HttpClient` finds a reply's records and its next page, and what it refuses."""

import gzip
import json
import random
import subprocess

import pytest
from api import BY_TOKEN, JSON, records


def by_offset(api, request):
    start = int(request.query.get("skip", 0))
    # Its pages are short, and of no fixed size.
    return {"items": api.records[start : start + 3 + start % 4]}


def by_next_url(api, request, name="next"):
    number = int(request.query.get("page", 1))
    more = f"/items?page={number + 1}" if number < 3 else None
    return {"results": api.page(request), "count": 25, name: more}


def by_header(api, request):
    reply = api.by_token(request)
    return reply["data"], {"X-More": reply["meta"]["next_cursor"] or ""}


def by_last_id(api, request):
    rest = [it for it in api.records if it["id"] > int(request.query.get("starting_after", -1))]
    return {"object": "list", "data": rest[:10], "has_more": len(rest) > 10}


def by_graphql(api, request):
    sent = json.loads(request.body)
    assert sent["query"] == "{ orders {id} }" and sent["variables"]["of"] == [1, "2", None, True]
    start = int(sent["variables"].get("after", "c0")[1:])
    info = {"endCursor": f"c{start + 10}", "hasNextPage": start + 10 < 25}
    return {"data": {"orders": {"nodes": api.records[start : start + 10], "pageInfo": info}}}


def until_404(api, request):
    return api.page(request) or ({"detail": "Invalid page."}, {}, 404)


def clamped(api, request):
    request.query["page"] = min(int(request.query["page"]), 3)
    return api.page(request)


def with_a_gap(api, request):
    number = int(request.query.get("page", 1))
    page = {1: api.records[:10], 3: api.records[10:]}.get(number, [])
    return page, {"Link": f"</items?page={number + 1}>; rel=next"}


def beside_other_pages(api, request):
    labels = {"nodes": [], "pageInfo": {"hasNextPage": False}}
    reply = api.by_token(request)
    issues = {"nodes": reply["data"], "pageInfo": {"endCursor": reply["meta"]["next_cursor"]}}
    return {"data": {"labels": labels, "issues": issues}}


def as_lists(api, request):
    rows = [[it["id"], it["v"]] for it in api.records]
    return {"expanded_columns": [], "columns": ["id", "v"], "rows": rows, "truncated": False}


def gzipped(api, request):
    assert request.headers["Accept-Encoding"] == "gzip"
    page, headers = api.by_link(request)
    return gzip.compress(json.dumps(page).encode()), {**headers, "Content-Encoding": "gzip"}


PAGE = {"paging": {"strategy": "page"}}
GRAPHQL = {
    "body": {"query": "{ orders {id} }", "variables": {"of": [1, "2", None, True]}},
    "paging": {
        "strategy": "cursor",
        "path": "data.orders.pageInfo.endCursor",
        "body_path": "variables.after",
    },
}
STYLES = {
    "link": (lambda api, request: api.by_link(request), {}),
    "gzip": (gzipped, {}),
    "evident next URL": (by_next_url, {}),
    "OData": (lambda api, request: by_next_url(api, request, "@odata.nextLink"), {}),
    "named next URL": (
        lambda api, request: by_next_url(api, request, "onward"),
        {"paging": {"strategy": "next_url", "path": "onward"}},
    ),
    "cursor": (lambda api, request: api.by_token(request), {"paging": BY_TOKEN}),
    "header": (by_header, {"paging": {"strategy": "cursor", "header": "X-More", "param": "after"}}),
    "last id": (
        by_last_id,
        {"paging": {"strategy": "cursor", "path": "data.-1.id", "param": "starting_after"}},
    ),
    "GraphQL": (by_graphql, GRAPHQL),
    "pages from 1": (lambda api, request: api.page(request), PAGE),
    "pages from 0": (lambda api, request: api.page(request, first=0), PAGE),
    "404 at the end": (until_404, PAGE),
    "last page for ever": (clamped, PAGE),
    "short pages": (by_offset, {"paging": {"strategy": "offset", "param": "skip"}}),
    "empty page between, and next links for ever": (with_a_gap, {}),
    "another list's flag": (
        beside_other_pages,
        {
            "records": "data.issues.nodes",
            "paging": {**BY_TOKEN, "path": "data.issues.pageInfo.endCursor"},
        },
    ),
    "rows as lists": (as_lists, {}),
}


@pytest.mark.parametrize("style", STYLES)
def test_all_pages_land_once(api, style):
    serve, source = STYLES[style]
    api.serve = lambda request: serve(api, request)
    api.configure(**source)
    for _ in range(2):
        assert "warning" not in api.sync()
        assert api.rows() == api.current()


TEN = records(range(10))


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ({"data": TEN, "meta": {"next_cursor": "x"}}, "strategy: cursor, path: meta.next_cursor"),
        ({"items": TEN, "nextPageToken": "/x"}, "strategy: cursor, path: nextPageToken"),
        ({"records": TEN, "offset": "itr1"}, "strategy: cursor, path: offset"),
        ({"data": TEN, "next_page": 2}, "{strategy: page}"),
        ({"data": TEN, "has_more": True}, '"has_more" says so'),
        ({"data": TEN, "page": 1, "total_pages": 4}, '"total_pages" counts 4 pages'),
        ({"results": TEN, "count": 11}, '"count" counts 11 records'),
        ((TEN, {"X-Total-Count": 25}), '"x-total-count" counts 25 records'),
        ((TEN, {"Content-Range": "0-9/25"}), "counts 25 records"),
        ((TEN, {"X-Next-Cursor": "x"}), "header: x-next-cursor"),
        ({"data": TEN, "extra": {"pagination": {"next_start": 10}}}, "extra.pagination.next_start"),
        ({"items": TEN, "metadata": {"continue": "x"}}, "path: metadata.continue, param: continue"),
        ({"hits": TEN, "nbHits": 25}, '"nbHits" counts 25 records'),
        ({"data": TEN, "total": 10, "next_cursor": "x"}, "path: next_cursor"),
        (TEN, 'as many records as "limit" allows'),
    ],
)
def test_sign_of_more_pages_stops_with_the_setting(api, reply, advice):
    api.serve = lambda _: reply
    api.configure(params={"limit": 10})
    said = api.sync(code=1)
    assert "it has more pages, and `paging` is not set" in said and advice in said
    assert api.project.rows() == []
    api.configure(params={"limit": 10}, paging={"strategy": "none"})
    api.sync()
    assert len(api.rows()) == 10


@pytest.mark.parametrize(
    ("serve", "paging", "cause"),
    [
        (lambda _: TEN, {"strategy": "page", "param": "pg"}, "go round in a loop"),
        (lambda _: (TEN, {"Link": "</items?c=a>; rel=next"}), None, "go round in a loop"),
        (lambda _: {"data": TEN, "meta": {"next_cursor": "x"}}, BY_TOKEN, "go round in a loop"),
        (lambda _: {"data": TEN, "next_cursor": "x"}, BY_TOKEN, "does not lead to them"),
        (lambda _: {"data": TEN, "meta": {"nxt_cursor": "x"}}, BY_TOKEN, "that to meta.nxt_cursor"),
        (lambda _: [{**it, "v": random.random()} for it in TEN], PAGE["paging"], "in a loop"),
    ],
)
def test_paging_that_does_not_advance_is_an_error(api, serve, paging, cause):
    api.serve = serve
    api.configure(paging=paging)
    assert cause in api.sync(code=1)
    assert len(api.requests) < 30


def test_pages_that_end_before_their_total_are_an_error_until_they_are_whole(api):
    api.serve = lambda request: (api.page(request), {"X-Total-Count": 30})
    api.configure(**PAGE)
    assert 'it gave 25 records, and "x-total-count" counts 30' in api.sync(code=1)
    api.records = records(range(30))
    api.sync()
    assert api.rows() == api.current()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("<!DOCTYPE html><title>Sign in</title>", "is a web page"),
        ("Service unavailable", "its reply is"),
        ("Service unavailable\nPlease try again, later\n", "its reply is"),
        ("", "is empty"),
        ({"error": "quota"}, "reports an error"),
        ({"data": [], "errors": [{"message": "timeout"}]}, "reports an error"),
        ({"data": None, "message": "try later"}, "its reply"),
        (('{"data": [{"id": 1}, {"i', {"Content-Type": JSON}), "cut off"),
    ],
)
def test_error_with_status_200_is_no_empty_result(api, reply, cause):
    api.serve = lambda _: reply
    api.configure(pipeline={"write_mode": "replace", "allow_shrink": True})
    assert cause in api.sync(code=1)
    api.serve = lambda _: {"data": api.records}
    api.sync()
    for api.serve in (lambda _: reply, lambda _: {"other": []}):
        assert "its reply" in api.sync(code=1)
        assert api.rows() == api.current()


@pytest.mark.parametrize("blank", [("<h1>404</h1>", {}, 404), ("", {}, 204), {"data": None}])
def test_blank_page_is_not_the_end_where_more_was_promised(api, blank):
    def serve(request):
        return {"data": api.page(request), "has_more": request.query["page"] < "3"}

    api.serve, api.before = serve, lambda it: blank if it.query["page"] == "3" else None
    api.configure(**PAGE, cursor="at")
    api.sync(code=1)
    api.before = lambda _: None
    api.sync()
    assert api.rows() == api.current()


def test_null_page_that_a_link_leads_to_is_not_the_end(api):
    api.once(lambda request: "page" in request.query, lambda: "null")
    api.configure()
    assert "a page is blank" in api.sync(code=1)


def test_failure_of_page_0_does_not_pass_for_its_absence(api):
    api.serve = lambda request: api.page(request, first=0)
    api.before = lambda request: ("", {}, 500) if request.query["page"] == "0" else None
    api.configure(**PAGE, retries=0)
    assert "`paging: {start: 1}`" in api.sync(code=1) and api.project.rows() == []


def test_next_url_that_drops_the_filter_gets_it_back(api):
    def serve(request):
        assert request.query["status"] == "paid"
        return by_next_url(api, request)

    api.serve = serve
    api.configure(params={"status": "paid"})
    api.sync()
    assert api.rows() == api.current()


def test_etag_of_a_full_page_does_not_hide_a_second(api):
    def serve(request):
        page, headers = api.by_link(request)
        is_same = request.headers["If-None-Match"] == '"same"'
        return ("", {}, 304) if is_same else ({"products": page}, {"ETag": '"same"', **headers})

    api.serve = serve
    api.configure("/products.json")
    for count in (10, 15):
        api.records = records(range(count))
        api.sync()
        assert api.rows() == api.current()


def test_list_may_be_left_out_if_the_reply_counts_none_or_the_config_says_so(api):
    api.configure()
    for reply in ({"resultSizeEstimate": 0}, {"messages": TEN}, {"page": {"totalElements": 0}}):
        api.serve = lambda _, reply=reply: reply
        api.sync()
    api.serve = lambda _: {}
    assert "allow_missing_records" in api.sync(code=1)
    api.configure(allow_missing_records=True)
    api.sync()
    assert len(api.rows()) == 10


def test_reply_with_two_lists_asks_for_records(api):
    api.serve = lambda _: {"users": TEN, "groups": [{"name": "a"}]}
    api.configure()
    assert 'set `records` to "users" or "groups"' in api.sync(code=1)
    api.configure(records="user")
    assert 'no records at "user"' in api.sync(code=1)
    api.configure(records="users")
    api.sync()
    assert len(api.rows()) == 10


def test_throttled_and_failing_requests_are_tried_again(api):
    faults = [
        ("slow down", {"Retry-After": 0}, 429),
        ("", {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 0}, 403),
        ("bad gateway", {"Retry-After": 0.01}, 502),
        ('[{"id": 1', {"Content-Length": 99}),
    ]
    api.before = lambda request: faults.pop() if faults and "page" in request.query else None
    api.configure()
    api.sync()
    assert api.rows() == api.current() and not faults


def test_sync_that_runs_out_of_retries_keeps_its_pages_and_goes_on_from_there(api):
    api.serve = api.by_token
    api.before = lambda it: ("down", {}, 503) if it.query.get("after") == "t19" else None
    api.configure(paging=BY_TOKEN, retries=1)
    assert "HTTP 503 Service Unavailable" in api.sync(code=1)
    assert len(api.rows()) == 20
    api.before = lambda _: None
    api.sync()
    assert api.requests[0].query == {"after": "t19"} and api.rows() == api.current()


def test_wait_of_hours_fails_the_sync_at_once(api):
    api.serve = lambda _: ("", {"Retry-After": 7200}, 429)
    api.configure()
    assert "wants no request for 119 minutes" in api.sync(code=1)
    assert len(api.requests) == 1
    api.serve = lambda _: ("", {"Retry-After": 3000}, 429)
    assert "HTTP 429" in api.project.run("doctor", code=1).stdout


def test_rate_limit_holds_the_next_request_back(api):
    api.configure(rate_limit="1/h")
    sync = api.project.start("sync", "--once")
    with pytest.raises(subprocess.TimeoutExpired):
        sync.wait(1.5)
    sync.terminate()
    sync.wait(30)
    assert len(api.requests) <= 1


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ({"url": "example.com/x"}, "a URL is not valid"),
        ({"rate_limit": "fast"}, "rate_limit is no rate"),
        ({"lookback": "1d"}, "lookback needs a cursor"),
        ({"paging": {"strategy": "cursor"}}, "where a reply has its cursor"),
        ({"paging": {"param": "page"}}, "a key that its strategy does not take"),
        ({"params": {"q": "{since}"}, "cursor": "at"}, "has no value for the first sync"),
        ({"auth": {"strategy": "bearer"}}, "auth.token is missing"),
        ({"resources": {"a": {"parent": "b", "path": "{id}"}}}, '"b" is no resource'),
        ({"resources": {"a": {"path": "x/{id}"}}}, "a field of a parent, and there is none"),
    ],
)
def test_mistake_in_the_config_is_named_before_any_request(api, source, problem):
    api.configure(**source)
    assert problem in api.sync(code=1) and api.requests == []


def test_connect_writes_nested_keys_from_flags(api):
    api.serve = api.by_total
    connect = ["connect", "data-source", "http-client", "--pipeline", "p", "--name", "s"]
    resource = ["--resources", "things.path=items", "--resources", "things.paging.strategy=page"]
    api.configure()
    api.project.run(*connect, "--url", api.url, "--params", "a.b=1", *resource)
    assert "10 records on the first page" in api.project.run("doctor").stdout
    api.sync()
    assert api.rows("things") == api.current() and api.requests[-1].query["a.b"] == "1"
