"""Whom the page answers, and with what. tests/slow/test_browser.py looks at it in a browser."""

import json
import socket
import subprocess
import urllib.error
import urllib.request

import pytest
import skippr
import yaml
from conftest import ids, lines, wait_for
from page import Page

PATHS = ["/", "/page.js", "/page.css", "/icon.svg", "/api/pipelines", "/api/pipeline", "/api/rows"]


def test_only_a_get_with_the_token_and_a_local_host_is_answered(project):
    project.load("a.jsonl", ids(1))
    page, other = Page(project), Page(project)
    port = page.address.port
    assert page.address.hostname == "127.0.0.1" and len(page.token) == 32
    for path in PATHS:
        assert page.request(path, pipeline="p", namespace="p")[0] == 200
        for token in [None, other.token, page.token[:-1], page.token + "0"]:
            status, _, body = page.request(path, token=token)
            assert status == 403 and page.token not in body
    for host in ["example.test", f"localhost.example.test:{port}", "a@localhost", ""]:
        assert page.request("/", headers={"Host": host})[0] == 403
    for host in [f"localhost:{port}", "LOCALHOST:8080", f"[::1]:{port}"]:
        assert page.request("/", headers={"Host": host})[0] == 200
    for method in ["POST", "PUT", "DELETE", "OPTIONS", "HEAD"]:
        status, headers, _ = page.request("/api/pipelines", method)
        assert (status, headers["Allow"]) == (405, "GET")
    assert page.request("/skippr.yml")[0] == page.request("/api/pipeline", pipeline="q")[0] == 404


def test_every_answer_forbids_other_origins_and_referrers(project):
    page = Page(project)
    answers = [page.request(path) for path in PATHS] + [page.request("/", token=None)]
    for _, headers, body in answers:
        policy = headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none';") and "unsafe" not in policy
        assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert "Access-Control-Allow-Origin" not in headers
        assert "://" not in body.replace("http://www.w3.org/2000/svg", "")


@pytest.mark.parametrize("address", ["0.0.0.0:0", ":0", "[::]:0", "example.test:0", "8080"])
def test_address_that_is_not_loopback_is_refused(project, address):
    assert "127.0.0.1:" in project.run("ui", "--addr", address, code=1).stderr


def test_silent_client_holds_up_no_other_and_a_signal_ends_the_server(project):
    page = Page(project, "--addr", "localhost:0")
    with socket.create_connection(("127.0.0.1", page.address.port)):
        assert page.data("pipelines")["pipelines"][0]["pipeline"] == "p"
        assert "cannot serve" in project.run("ui", "--addr", page.address.netloc, code=1).stderr
        page.process.terminate()
        assert page.process.wait(timeout=60) == 0


def test_data_has_counts_plots_schema_and_first_rows(project, tables):
    tables.configure(write_mode="merge", primary_key="id")
    project.load("a.jsonl", ids(*range(50)))
    project.load("b.jsonl", lines({"id": 49, "note": "é" * 500}) + "?\n")
    page = Page(project)
    data = page.once(lambda data: data["counted_at"])
    assert (data["health"], data["loaded_rows"], data["held_rows"]) == ("ok", 51, 50)
    for slots in data["timeline"].values():
        assert [sum(counts) for counts in zip(*slots.values(), strict=True)] == [51, 1, 0]
    assert data["schema_changes"][1]["fields"] == [{"field": "note", "from": None, "to": "string"}]
    rows = page.once(lambda rows: rows["preview"] or rows["problem"], "rows", namespace="p")
    assert [field["path"] for field in rows["fields"]] == ["id", "note"]
    assert len({row[0] for row in rows["preview"]["rows"]}) == 10


def test_commands_that_are_shown_mend_the_dead_letters(project):
    project.configure({"namespace_by": "file"})
    project.load("my file.jsonl", ids(1) + '{"id": ? ?}\n')
    page = Page(project)
    (cause,) = page.once(lambda data: data["causes"])["causes"]
    assert (cause["code"], cause["count"], cause["examples"][0]["line"]) == ("invalid_json", 1, 2)
    export, retry = cause["commands"]
    script = f"{export}; sed -i 's/? ?/2/' letters.jsonl; {retry}"
    subprocess.run(["bash", "-e", "-c", script], cwd=project.root, env=project.env, check=True)
    assert project.ids() == [1, 2]
    assert page.once(lambda data: not data["dead_letters"])["causes"] == []


def test_dropped_value_is_nowhere_in_the_data(project):
    project.configure(transform={"drop_fields": "pin"})
    project.load("a.jsonl", lines({"id": 1, "pin": "SEKRET"}) + '{"pin": SEKRET SEKRET ]\n')
    page = Page(project)
    data = page.once(lambda data: data["causes"])
    rows = page.once(lambda rows: rows["preview"], "rows", namespace="p")
    assert "SEKRET" not in json.dumps([data, rows])


def test_sync_into_duckdb_is_followed_and_never_kept_waiting(project, duck_file):
    duck_file.configure(sync_frequency_seconds=1)
    page, sync = Page(project), project.start("sync", stderr=subprocess.PIPE, text=True)
    for total in range(1, 4):
        project.write(f"{total}.jsonl", ids(total))
        page.once(lambda data, total=total: data["held_rows"] == total, refresh=1)
        page.data("rows", pipeline="p", namespace="p", refresh=1)
    assert page.data("pipeline", pipeline="p")["health"] == "running"
    sync.kill()
    assert sync.communicate()[1] == ""
    page.once(lambda data: data["health"] == "interrupted")


def test_polls_do_not_reach_a_sink_that_has_had_no_load_since(project, bucket):
    project.load("a.jsonl", ids(1))
    page = Page(project)
    page.once(lambda data: data["held_rows"] == 1)
    page.once(lambda rows: rows["preview"], "rows", namespace="p")
    project.sync()
    asked = len(bucket.proxy.requests)
    page.once(lambda data: len(data["runs"]) == 2)
    page.data("rows", pipeline="p", namespace="p")
    assert len(bucket.proxy.requests) == asked
    page.once(lambda _: len(bucket.proxy.requests) > asked, refresh=1)


def test_mistake_in_one_pipeline_leaves_the_others_and_its_own_history(project):
    project.load("a.jsonl", ids(1))
    path = project.root / "skippr.yml"
    config = yaml.safe_load(path.read_text())
    config["pipelines"]["typo"] = {"data_source": "s", "write_mod": "merge"}
    config["pipelines"]["sound"] = {"data_source": "s"}
    config["pipelines"]["p"]["write_mode"] = "${UNSET}"
    path.write_text(yaml.safe_dump(config))
    page = Page(project)
    assert "write_mod" in page.data("pipelines")["problem"]["message"]
    unset = page.once(lambda data: data["problem"])
    assert "UNSET" in unset["problem"]["message"] and unset["runs"][0]["rows"] == 1
    assert page.once(lambda data: data["source"], pipeline="sound")["problem"] is None

    path.write_text("pipelines: [")
    overview = page.data("pipelines")
    assert "YAML" in overview["problem"]["message"] and len(overview["pipelines"]) == 3
    project.configure()
    assert page.data("pipelines")["problem"] is None


def test_session_serves_the_page_until_it_is_closed(project):
    session = skippr.Session(skippr.Config.load(project.root / "skippr.yml").get_pipeline("p"))
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with session.ui() as page:
        session.write([{"id": 1}])
        url = page.url.replace("/?", "/api/pipeline?pipeline=p&")
        wait_for(lambda: json.load(fetch(url)).get("held_rows") == 1)
    with pytest.raises(urllib.error.URLError, match="refused"):
        fetch(page.url)
    with pytest.raises(skippr.ConfigError, match="loopback"):
        session.ui("0.0.0.0:0")
