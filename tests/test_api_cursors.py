"""An API's table stays equal to it while its records change, between syncs and between pages."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest
from api import BY_TOKEN, CURSOR, EACH_PAGE, MERGE, at, records

ORDERS = {
    "by id": None,
    "oldest first": lambda record: record["at"],
    "newest first": lambda record: [-ord(letter) for letter in record["at"]],
}
PAGINGS = {"by_link": None, "by_last_link": None, "by_total": {"strategy": "page", "start": 1}}


def is_second_page(request):
    return request.query.get("page") == "2"


def test_with_no_cursor_only_changes_land(api):
    api.records += [{"id": None, "at": at(0), "v": 7}] * 2
    api.configure()
    api.sync()
    api.records = [dict(reversed(record.items()), extra=None) for record in api.records]
    api.sync()
    assert len(api.rows()) == 27
    for value in (1, 0):
        api.records[3]["v"] = value
        api.sync()
    api.records.append(api.records[-1])
    api.sync()
    assert api.sql("SELECT v FROM p WHERE id = 3") == [(0,), (1,), (0,)] and len(api.rows()) == 30


@pytest.mark.parametrize("source", [CURSOR, {}], ids=["cursor", "no cursor"])
def test_records_that_go_and_come_back_unchanged_land_once(api, source):
    api.configure(**source)
    whole = api.records
    for api.records in (whole, [], whole[:20], whole):
        api.sync()
    assert api.rows() == api.current()


def test_dropped_field_is_no_change_and_dropping_it_lands_nothing_again(api):
    def sync(signature, **pipeline):
        api.records = [{**it, "file": {"url": signature, "n": 1}} for it in records(range(5))]
        api.configure(pipeline=pipeline)
        api.sync()

    sync("a")
    for signature in "abc":
        sync(signature, transform={"drop_fields": ["file.url"]})
    assert api.rows() == api.current()


def test_merge_takes_the_newest_version_in_a_reply(api):
    api.records = [{"id": 1, "at": at(5), "v": 2}, {"id": 1, "at": at(4), "v": 1}]
    api.configure(**CURSOR, pipeline=MERGE)
    api.sync()
    assert api.rows() == [(1, 2)]


def test_load_reads_twice_what_may_have_shifted_unseen(api):
    api.once(is_second_page, lambda: api.records.pop(0) and None)
    api.project.run("load", f"{api.url}/items", "sink.duckdb")
    assert [number for number, _ in api.rows("items")] == list(range(25))


def test_merge_with_no_cursor_follows_a_record_back_to_its_old_value(api):
    api.configure(pipeline=MERGE)
    for value in (0, 1, 0, 0):
        api.records[3]["v"] = value
        api.sync()
        assert api.rows() == api.current()
    assert " rows=0 " in api.project.run("sync", "--once").stdout
    assert "equal, 25 rows" in api.project.run("verify").stdout


@pytest.mark.parametrize("order", ORDERS)
def test_cursor_lands_ties_once_and_asks_only_for_news(api, order):
    api.order = ORDERS[order]
    api.configure(**CURSOR)
    api.sync()
    api.sync()
    api.records.append({"id": 25, "at": at(24), "v": 0})
    api.sync()
    assert [request.query for request in api.requests] == [{"since": "2024-01-01T00:23:59Z"}]
    api.update(2, 30)
    api.sync()
    assert api.rows() == sorted([*api.current(), (2, 0)])


def test_lookback_catches_a_late_record_and_verify_one_beyond_it(api):
    api.configure(**CURSOR, lookback="10m", pipeline=MERGE)
    api.sync()
    api.sync()
    api.records += [{"id": 25, "at": at(15), "v": 0}, {"id": 26, "at": at(3), "v": 0}]
    api.sync()
    assert api.rows() == api.current()[:-1]
    assert "missing    id=26" in api.project.run("verify", code=1).stdout
    api.project.run("verify", "--repair")
    assert api.rows() == api.current()
    del api.records[0]
    assert "1 kept" in api.project.run("verify").stdout
    api.project.run("reload", "--namespace", "p", "--drop-missing", "--yes")
    assert api.rows() == api.current()


def test_record_dated_in_the_future_or_shown_late_hides_nothing(api):
    def ago(seconds):
        return (datetime.now(UTC) - timedelta(seconds=seconds)).strftime("%FT%TZ")

    api.records = [{"id": 1, "at": "2999-01-01T00:00:00Z", "v": 0}, {"id": 2, "at": ago(0), "v": 0}]
    api.configure(**CURSOR)
    api.sync()
    api.records.append({"id": 3, "at": ago(60), "v": 0})
    api.sync()
    assert api.rows() == api.current()


def test_since_may_stand_in_a_body_and_never_falls_below_its_start(api):
    def serve(request):
        return [it for it in api.records if it["id"] >= json.loads(request.body)["from"]]

    api.serve = serve
    api.configure(cursor="id", cursor_start=20, lookback=10, body={"from": "{since}"})
    api.sync()
    api.records = records(range(40))
    api.sync()
    api.sync()
    assert json.loads(api.requests[0].body) == {"from": 28} and api.rows() == api.current()[20:]


def test_newest_first_ends_at_the_first_old_page(api):
    api.order, api.records = ORDERS["newest first"], records(range(55))
    api.configure(cursor="at", newest_first=True, pipeline=MERGE)
    api.sync()
    api.update(1, 60)
    api.sync()
    assert api.rows() == api.current() and len(api.requests) == 1
    api.order = None
    assert "another order" in api.sync(code=1)


CHANGES = {
    "delete": lambda api: api.records.pop(min(12, len(api.records) - 1) if api.order else 0),
    "delete_the_first_read": lambda api: api.records.remove(api.first),
    "update_the_first_read": lambda api: api.update(api.first["id"], 100),
    "insert": lambda api: api.records.extend(records([100])),
    "delete_and_insert": lambda api: [api.records.remove(api.first), CHANGES["insert"](api)],
    "update_two": lambda api: [api.update(api.first["id"], 100), api.update(15, 101)],
}


@pytest.mark.parametrize("paging", PAGINGS)
@pytest.mark.parametrize("order", ORDERS)
def test_change_between_two_pages_skips_and_doubles_nothing(api, paging, order):
    def serve(request):
        name = request.path[1:]
        api.records, api.first = tables[name], firsts[name]
        if is_second_page(request) and name in unchanged:
            unchanged.remove(name)
            CHANGES[name](api)
        return getattr(api, paging)(request)

    tables, unchanged = {name: records(range(35)) for name in CHANGES}, set(CHANGES)
    api.serve, api.order = serve, ORDERS[order]
    firsts = {name: min(own, key=api.order or (lambda _: 0)) for name, own in tables.items()}
    api.configure("", **CURSOR, paging=PAGINGS[paging], resources={name: {} for name in CHANGES})
    api.sync()
    api.sync()
    for name, api.records in tables.items():
        rows = api.rows(f'"{name}"')
        assert set(rows) >= set(api.current()) and len(rows) == len(set(rows)), name
    assert not unchanged


@pytest.mark.parametrize("name", ["delete_the_first_read", "update_the_first_read", "insert"])
def test_replace_has_each_key_once_though_pages_shift(api, name):
    api.serve, api.order, api.first = api.by_total, ORDERS["oldest first"], api.records[0]
    api.configure(paging=PAGINGS["by_total"], pipeline={"write_mode": "replace"})
    api.once(is_second_page, lambda: CHANGES[name](api) and None)
    api.sync()
    assert [number for number, _ in api.rows()] == [*range(25), *([100] * (name == "insert"))]
    api.sync()
    assert api.rows() == api.current()


def test_id_that_is_not_unique_loses_nothing(api):
    api.records = [{"id": number % 10, "at": at(0), "v": number} for number in range(25)]
    api.configure()
    for _ in range(2):
        api.sync()
        assert api.rows() == api.current()


def test_skipped_record_is_not_forgotten_and_landed_again(api):
    api.configure()
    api.sync()
    api.once(is_second_page, lambda: api.records.pop(0) and None)
    api.sync()
    api.sync()
    assert [number for number, _ in api.rows()] == list(range(25))


def sync_until(api, count):
    """Kills a sync at its request of that number. Returns whether it ended before."""
    api.requests.clear()
    api.before = lambda _: sync.kill() if len(api.requests) == count else None
    sync = api.project.start("sync", "--once")
    code = sync.wait(60)
    api.before = lambda _: None
    assert code <= 0
    return code == 0


def test_killed_sync_goes_on_from_its_page(api):
    api.serve, api.records = api.by_token, records(range(400))
    api.configure(**CURSOR, paging=BY_TOKEN, pipeline=EACH_PAGE)
    assert not sync_until(api, 30)
    api.update(1, 500)
    api.sync()
    assert int(api.requests[0].query["after"][1:]) > 100
    assert api.rows() == sorted([*api.current(), (1, 0)])


def interrupt(api, token):
    api.once(lambda request: request.query.get("after") == token, lambda: ("", {}, 503))
    api.sync(code=1)


@pytest.mark.parametrize("reply", [("expired", {}, 400), ("", {}, 500), {"data": []}])
def test_token_that_has_expired_starts_the_pages_again(api, reply):
    api.serve = api.by_token
    api.configure(**CURSOR, paging=BY_TOKEN, retries=0)
    interrupt(api, "t9")
    api.once(lambda request: "after" in request.query, lambda: reply)
    api.sync()
    assert api.rows() == api.current() and api.requests[1].query == {}


def test_changes_during_an_interruption_land_however_many_follow_them(api):
    api.serve, api.records = api.by_token, [{**it, "seq": it["id"]} for it in records(range(40))]
    api.configure(cursor="seq", paging=BY_TOKEN, retries=0, pipeline=MERGE)
    interrupt(api, "t9")
    for seq, number in enumerate([3, *range(20, 40)], 100):
        api.records[number].update(seq=seq, v=1)
    api.sync()
    assert api.rows() == api.current()


def test_record_that_changes_back_during_an_interruption_lands_again(api):
    api.serve = api.by_token
    api.configure(paging=BY_TOKEN, retries=0)
    api.sync()
    api.records[3]["v"] = 1
    interrupt(api, "t9")
    api.records[3]["v"] = 0
    api.sync()
    assert api.sql("SELECT v FROM p WHERE id = 3") == [(0,), (1,), (0,)]


@pytest.mark.parametrize("cursor", ["at", "id"])
def test_insert_that_makes_up_for_a_delete_does_not_hide_the_shift(api, cursor):
    def change():
        api.records.insert(15, {"id": 99, "at": datetime.now(UTC).strftime("%FT%TZ"), "v": 0})
        del api.records[2]

    api.serve, api.records = api.by_total, records(range(35))
    api.once(is_second_page, change)
    api.configure(cursor=cursor, paging=PAGINGS["by_total"])
    api.sync()
    assert set(api.rows()) >= set(api.current())


@pytest.mark.parametrize("source", [CURSOR, {}], ids=["cursor", "no cursor"])
@pytest.mark.parametrize("mode", [MERGE, {}], ids=["merge", "append"])
@pytest.mark.parametrize(
    "order",
    [
        "oldest first",
        *(pytest.param(it, marks=pytest.mark.slow) for it in ("by id", "newest first")),
    ],
)
def test_kills_among_changes_land_each_version_once(api, source, mode, order):
    rng, api.order, api.records = random.Random(order), ORDERS[order], records(range(200))
    api.configure(**source, pipeline={**EACH_PAGE, **mode})
    for minute in range(200, 206):
        sync_until(api, rng.randrange(2, 25))
        api.records.remove(rng.choice(api.records))
        api.update(rng.choice(api.records)["id"], minute)
        api.records += records([minute])
    api.sync()
    rows, alive = api.rows(), {number for number, _ in api.current()}
    assert set(rows) >= set(api.current()) and len(rows) == len(set(rows))
    assert not mode or [row for row in rows if row[0] in alive] == api.current()


def test_append_stops_for_another_cursor_or_place_until_that_is_settled(api):
    api.configure(**CURSOR)
    api.sync()
    api.configure("/moved", **CURSOR)
    code = api.sync(code=1).split("accept_changes: [")[1].split("]")[0]
    api.configure("/moved", **CURSOR, accept_changes=[code])
    api.sync()
    api.configure("/moved", cursor="id")
    assert "its cursor has changed" in api.sync(code=1)
    api.project.run("reload", "--namespace", "p", "--yes")
    api.sync()
    assert api.rows() == api.current()


def test_cursor_may_be_named_later_and_must_exist(api):
    api.configure()
    api.sync()
    api.configure(cursor="att")
    assert 'did you mean "at"?' in api.sync(code=1)
    api.configure(**CURSOR)
    api.sync()
    api.sync()
    assert "since" in api.requests[0].query and api.rows() == api.current()


@pytest.mark.slow
@pytest.mark.parametrize("source", [{"cursor": "id"}, {}], ids=["cursor", "no cursor"])
def test_more_records_than_are_remembered_land_once(api, source):
    def serve(request):
        start = int(request.query.get("after", "t0")[1:])
        end = min(start + 50_000, count)
        data = ",".join(f'{{"id":{number},"v":{value}}}' for number in range(start, end))
        token = json.dumps(f"t{end}" if end < count else None)
        return f'{{"data":[{data}],"meta":{{"next_cursor":{token}}}}}'

    api.serve, value = serve, 0
    api.configure(paging=BY_TOKEN, **source)
    for count in (1_100_000, 1_100_005):
        api.sync()
        assert api.sql("SELECT count(*), count(DISTINCT id) FROM p") == [(count, count)]
    value = 1
    assert source or "not known which of its records have landed" in api.sync(code=1)


@pytest.mark.slow
def test_shift_among_more_records_than_are_remembered_stops_append_and_not_a_merge(api):
    def serve(request):
        start = (int(request.query["page"]) - 1) * 50_000
        numbers = alive[start : start + 50_000]
        return "[" + ",".join(f'{{"id":{number}}}' for number in numbers) + "]"

    api.serve, alive = serve, list(range(1_050_001))
    paging = {"strategy": "page", "start": 1}
    api.configure(cursor="id", paging=paging)
    assert "too many to read again" in api.sync(code=1, timeout=600)
    api.once(is_second_page, lambda: alive.remove(7))
    api.configure(cursor="id", paging=paging, pipeline=MERGE)
    api.sync(timeout=600)
    assert api.sql("SELECT count(*) FROM p WHERE id <> 7") == [(len(alive),)]
