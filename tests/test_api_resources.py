"""Several endpoints of one API, and children that are read for each parent."""

import json
import threading
from urllib.parse import unquote

import pytest
import skippr
from api import CURSOR, at, records

FAMILY = {"items": {}, "notes": {"parent": "items", "path": "items/{id}/notes"}}


@pytest.fixture
def notes(api):
    """By the id of their item. One that has no entry is a 404."""
    notes = {number: records([number * 100]) for number in range(25)}

    def serve(request):
        if request.path == "/items":
            return api.by_link(request)
        found = notes.get(int(request.path.split("/")[2])) if "notes" in request.path else None
        if found is None:
            return "", {}, 404
        return [it for it in found if it["at"] > request.query.get("since", "")]

    api.serve = serve
    return notes


def expected(notes):
    return sorted((item, it["id"]) for item, own in notes.items() for it in own)


def landed(api):
    return api.sql("SELECT items_id, id FROM notes ORDER BY ALL")


def test_children_follow_though_their_parent_is_unchanged_or_new_with_old_dates(api, notes):
    api.configure("", resources=FAMILY, **CURSOR)
    api.sync()
    notes[1].append({"id": 7, "at": at(101), "v": 0})
    api.records += records([25])
    notes[25] = records([3])
    for _ in range(2):
        api.sync()
        assert landed(api) == expected(notes) and api.rows("items") == api.current()
    assert api.project.run("verify").stdout.count("equal") == 2


def test_unchanged_parents_can_be_skipped(api, notes):
    family = {**FAMILY, "notes": {**FAMILY["notes"], "skip_unchanged_parents": True}}
    api.configure("", resources=family)
    api.sync()
    api.update(4, 50)
    notes[4] += records([9])
    api.sync()
    assert [it.path for it in api.requests if "notes" in it.path] == ["/items/4/notes"]
    assert landed(api) == expected(notes)


def test_children_are_read_a_bounded_number_at_a_time(api, notes):
    together, places, overflows = threading.Barrier(5, timeout=60), threading.Semaphore(5), []

    def before(request):
        if "notes" in request.path:
            overflows.append(not places.acquire(blocking=False))
            together.wait()
            places.release()

    api.before = before
    api.configure("", resources=FAMILY, concurrency=5)
    api.sync()
    assert landed(api) == expected(notes) and not any(overflows)


def test_parent_that_is_gone_or_refused_does_not_keep_the_others_out(api, notes):
    del notes[3]
    api.before = lambda request: ("no", {}, 403) if request.path == "/items/5/notes" else None
    api.configure("", resources=FAMILY)
    assert f"cannot read notes from {api.url}/items/5/notes: HTTP 403" in api.sync(code=1)
    assert len(landed(api)) == 23
    api.before = lambda _: None
    assert "not found for 1 of its 25 parents" in api.sync()
    assert landed(api) == expected(notes)


def test_parents_that_always_fail_are_read_last_or_skipped(api, notes):
    api.before = lambda it: (
        ("", {}, 500) if it.path[:9] in [f"/items/{n}/" for n in "012"] else None
    )
    api.configure("", resources=FAMILY, retries=0, concurrency=1)
    api.sync(code=1)
    assert "skip_statuses" in api.sync(code=1) and len(landed(api)) == 22
    family = {**FAMILY, "notes": {**FAMILY["notes"], "skip_statuses": [500]}}
    api.configure("", resources=family, retries=0)
    assert api.sync() == ""


def test_full_page_of_children_is_the_last_where_the_api_uses_links(api, notes):
    api.configure("", resources={**FAMILY, "notes": {**FAMILY["notes"], "params": {"limit": 1}}})
    api.sync()
    assert landed(api) == expected(notes)


@pytest.mark.parametrize(
    ("path", "problem"),
    [("items/{id}/nots", "HTTP 404"), ("items/{idd}/notes", 'did you mean "id"?')],
)
def test_mistaken_child_fails_and_its_parent_loads(api, notes, path, problem):
    api.configure("", resources={"items": {}, "notes": {"parent": "items", "path": path}})
    assert problem in api.sync(code=1) and api.rows("items") == api.current()


def test_values_of_parents_stay_text_down_to_a_grandchild(api):
    def serve(request):
        steps = [unquote(step) for step in request.path.split("/")[1:]]
        return [{"name": "a/b?c#d", "seen": "|".join([*steps, *request.query.values()])}]

    api.serve = serve
    resources = {
        "c": {"parent": "b", "path": "c/{a_name}", "params": {"of": "{parent.name}"}},
        "b": {"parent": "a", "path": "b/{name}"},
        "a": {},
    }
    api.configure("", resources=resources)
    api.sync()
    assert api.sql("SELECT seen, b_a_name FROM c") == [("c|a/b?c#d|a/b?c#d", "a/b?c#d")]
    api.serve = lambda _: [{"name": ".."}]
    assert "a value of dots" in api.sync(code=1)


def test_field_that_the_parent_hides_does_not_land_through_its_child(api, notes):
    api.configure("", resources=FAMILY, pipeline={"transform": {"drop_fields": ["id"]}})
    assert "list items_id in drop_fields or hash_fields too" in api.sync(code=1)
    hidden = {"transform": {"drop_fields": ["id", "items_id"]}}
    api.configure("", resources=FAMILY, pipeline=hidden)
    api.sync()
    assert [name for name, *_ in api.sql("DESCRIBE notes")] == ["at", "v"]


def test_replace_keeps_a_table_whose_children_were_not_all_read(api, notes):
    api.configure("", resources=FAMILY, pipeline={"write_mode": "replace"})
    api.sync()
    before, notes[0] = expected(notes), []
    api.before = lambda request: ("no", {}, 403) if request.path == "/items/20/notes" else None
    api.sync(code=1)
    assert landed(api) == before
    api.before = lambda _: None
    api.sync()
    assert landed(api) == expected(notes)


def test_source_is_declared_in_python(api, notes, monkeypatch):
    monkeypatch.chdir(api.project.root)
    api.configure()
    body = {"of": [1, "2", None, {"id": "{parent.id}"}], "all": True}
    child = skippr.Resource(parent="items", path="items/{id}/notes", body=body)
    resources = {"items": skippr.Resource(paging=skippr.Paging(strategy="link")), "notes": child}
    config = skippr.Config.load("skippr.yml")
    config.data_source("s", skippr.DataSourceHttpClient(url=api.url, resources=resources))
    config.save()
    api.sync()
    (sent,) = (json.loads(it.body) for it in api.requests if it.path == "/items/3/notes")
    assert sent == {"of": [1, "2", None, {"id": 3}], "all": True}
    assert landed(api) == expected(notes)
