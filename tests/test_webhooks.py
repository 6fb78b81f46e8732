"""The HttpServer source, with real requests on loopback."""

import base64
import contextlib
import gzip
import hmac
import itertools
import json
import random
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import duckdb
import pytest
from conftest import parquet, wait_for
from webhooks import Hooks, Senders

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture
def hooks(project):
    return Hooks(project)


@pytest.mark.parametrize("retries", [True, False])
def test_under_load_and_kills_every_webhook_that_got_a_200_is_there_once(project, hooks, retries):
    hooks.run({} if retries else {"id_header": None}, sink={}, buffer_threshold_seconds=0)
    senders, rng = Senders(hooks, retries), random.Random(1)
    for _ in range(8):
        senders.wait_for_more(rng.randrange(1, 300))
        hooks.sync.kill()
        hooks.sync.wait()
        hooks.start()
    accepted = senders.finish()
    hooks.stop()
    landed = [id for (id,) in project.duckdb("SELECT id FROM {sink} ORDER BY 1")]
    assert len(landed) == len(set(landed)) and set(accepted) <= set(landed)
    assert landed == accepted or not retries


def test_stop_under_load_stores_just_what_it_answers_with_200(project, hooks):
    hooks.run()
    senders = Senders(hooks, retries=False)
    senders.wait_for_more(300)
    hooks.stop()
    assert senders.finish() == sorted(project.ids())


def test_repeated_id_lands_once_and_a_request_without_one_lands_with_a_warning(project, hooks):
    hooks.run()
    requests = [(b'{"id": %d}' % (n % 3), {"X-Id": n % 3}) for n in range(60)]
    assert hooks.post_together(requests) == [200] * 60
    hooks.sync.kill()
    hooks.sync.wait()
    hooks.start()
    assert hooks.reply({"id": 9}, id=1).text == "already stored\n"
    assert [hooks.post({"id": 5}, id=id) for id in (None, "", "")] == [200] * 3
    assert hooks.stop().count("has no x-id header") == 1
    assert sorted(project.ids()) == [0, 1, 2, 5, 5, 5]


def test_concurrent_requests_share_commits(hooks):
    hooks.configure()
    hooks.start("--log", "info")
    hooks.post_together([(b'{"id": %d}' % n, {}) for n in range(200)])
    assert 0 < hooks.stop().count(": committed ") < 100


def test_bodies_are_read_by_their_content_type(project, hooks):
    hooks.run()
    order = {"id": 1, "items": [{"sku": "a"}, {"sku": "b"}]}
    for body, headers in [
        (json.dumps(order, indent=2), {"Content-Type": "application/json; charset=utf-8"}),
        ([{"id": 2}, {"id": 3}], {}),
        ([], {}),
        ('{"id": 4}\n{"id": 5}\n', {"Content-Type": "application/x-ndjson"}),
        ('{"id": 6, "note": "a=b"}', FORM),
        (urlencode({"payload": json.dumps({"id": 7})}), FORM),
        (gzip.compress(b"id=12&note=z"), FORM | {"Content-Encoding": "gzip"}),
        (gzip.compress(b'{"id": 13, "note": "a=b"}'), FORM),
        (urlencode({"note": "y", "payload": ' [{"id": 14}, { }]'}), FORM),
        (urlencode({"payload": "[urgent] {name}", "id": 15}), FORM),
        ("zip=007&note=Jo+Do%C3%A9&tag=a&tag=b", FORM),
        (
            gzip.compress(b"id,note\n8,x\n"),
            {"Content-Type": "text/csv", "Content-Encoding": "gzip"},
        ),
        ("<o><id>9</id><l><n>1</n></l><l><n>2</n></l></o>", {"Content-Type": "text/xml"}),
        (parquet({"id": [10]}), {"Content-Type": "application/octet-stream"}),
        (iter([b'{"id"', b": 11}"]), {}),
    ]:
        assert hooks.post(body, headers) == 200
    assert "wraps a list" not in hooks.stop()
    assert project.rows() == [
        order,
        *({"id": id} for id in (2, 3, 4, 5)),
        {"id": 6, "note": "a=b"},
        {"id": 7},
        {"id": 12, "note": "z"},
        {"id": 13, "note": "a=b"},
        {"id": 14, "note": "y"},
        {"note": "y"},
        {"id": 15, "payload": "[urgent] {name}"},
        {"zip": "007", "note": "Jo Doé", "tag": ["a", "b"]},
        {"id": 8, "note": "x"},
        {"id": 9, "l": [{"n": 1}, {"n": 2}]},
        {"id": 10},
        {"id": 11},
    ]


def test_unreadable_body_is_kept_and_disturbs_no_other(project, hooks):
    hooks.run({"repair": False})
    bad = [
        (b'{"a":', {}),
        (b'{"a": "}', {}),
        (b'{"a": {"b": 1}', {}),
        (b'{"a": "\xff"}', {}),
        (b'{"a":' * 200 + b"1" + b"}" * 200, {}),
        (b"plain words", {}),
        (b"a=%FF", FORM),
        (gzip.compress(b"a=%FF"), FORM),
        (b'payload={"a":&b=1', FORM),
        (b"payload=[{}%s]&b=%s" % (b",{}" * 9000, b"x" * 9000), FORM),
        (b"--x\r\n\r\nb\r\n--x--", {"Content-Type": "multipart/form-data; boundary=x"}),
        (gzip.compress(b'{"id": -1}')[:-9], {}),
    ]
    good = [(b'{"id": %d}' % n, {}) for n in range(len(bad))]
    assert set(hooks.post_together([*itertools.chain(*zip(bad, good, strict=True))])) == {200}
    # By itself, since on a busy machine others would wait for it until they are refused.
    bad.append((gzip.compress(gzip.compress(b'{"id": -2, "a": "%s"}' % (b"x" * (65 << 20)))), FORM))
    assert hooks.post(*bad[-1]) == 200
    letters = project.dead_letters()
    kept = [
        base64.b64decode(own["record_base64"]) if "record_base64" in own else own["record"].encode()
        for own in letters
    ]
    assert sorted(kept) == sorted(body for body, _ in bad)
    assert sum("unpacks to over" in own["error"] for own in letters) == 1
    assert sorted(project.ids()) == list(range(len(good)))


def test_unreadable_body_uses_up_its_id(project, hooks):
    hooks.run()
    assert hooks.reply("plain words", id="a").text == "stored\n"
    assert hooks.reply({"id": 1}, id="a").text == "already stored\n"
    assert len(project.dead_letters()) == 1


def test_token_is_taken_in_three_places_and_shown_in_none(project, hooks):
    hooks.run({"auth_token": "${TOKEN}", "path": "/in"})
    basic = "Basic " + base64.b64encode(b"any:t0k+en").decode()
    for wrong in ("", "Bearer ", "Bearer t0k+e", "Bearer t0k+enn", "t0k+en", "Basic t0k+en"):
        assert hooks.post({"id": 0}, {"Authorization": wrong}, "/in?token=") == 401
    assert hooks.post({"id": 1}, {"Authorization": "Bearer t0k+en", "Host": "a.test"}, "/in") == 200
    assert hooks.post({"id": 2}, {"Authorization": basic}, "/in/") == 200
    assert hooks.post({"id": 3}, path="/in?a=b&token=t0k%2Ben") == 200
    assert hooks.post("?", path="/in?token=t0k+en") == 200
    assert hooks.post({"id": 0}, path="/other?token=t0k+en") == 404
    assert hooks.post(None, path="/in?token=t0k+en", method="GET") == 405
    assert "refused with 401" in hooks.stop() and project.ids() == [1, 2, 3]
    assert not any(b"t0k" in own.read_bytes() for own in project.root.rglob("*") if own.is_file())


def test_signatures_of_the_usual_senders_are_checked(project, hooks):
    project.env["FROM_A_FILE"] = project.env["SECRET"] + "\r\n"
    hooks.run({"signature": {"header": "X-Sig", "secret": "${FROM_A_FILE}"}})
    body, now = b'{"id": 1}', int(time.time())

    def sign(text):
        return hmac.digest(project.env["SECRET"].encode(), text, "sha256")

    def stripe(at):
        return f"t={at},v1={'0' * 64},v1={sign(b'%d.%s' % (at, body)).hex()},v0=x"

    digest = sign(body).hex()
    right = [f"sha256={digest}", digest.upper(), base64.b64encode(sign(body)).decode(), stripe(now)]
    wrong = ["", "sha256=", digest[:32], sign(b"x").hex(), f"t={now},v1={digest}", "é" * 64]
    for signature in [*wrong, stripe(now - 1000)]:
        assert hooks.post(body, {"X-Sig": signature}, id="a") == 401
    assert hooks.post(body) == 401
    for signature in right:
        assert hooks.post(body + b" ", {"X-Sig": signature}) == 401
        assert hooks.post(body, {"X-Sig": signature}) == 200
    # GitHub signs a form, and Gitea the JSON in it.
    form = urlencode({"payload": body}).encode()
    for signed in (form, body):
        assert hooks.post(form + b"&id=2", FORM | {"X-Sig": sign(signed).hex()}) == 401
        assert hooks.post(form, FORM | {"X-Sig": sign(signed).hex()}) == 200
    # The example in GitHub's manual. The refused requests have not used up its id.
    published = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    assert hooks.reply("Hello, World!", {"X-Sig": published}, id="a").text == "stored\n"
    assert project.ids() == [1] * (len(right) + 2)


def test_slack_gets_its_challenge_back_and_its_fresh_events_land(project, hooks):
    project.env["SECRET"] = "8f742231b10e8888abcd99yyyzzz85a5"
    hooks.run({"signature": {"header": "X-Slack-Signature", "secret": "${SECRET}"}})
    now = int(time.time())

    def signed(body, at=now):
        digest = hmac.digest(project.env["SECRET"].encode(), f"v0:{at}:{body}".encode(), "sha256")
        return {"X-Slack-Signature": f"v0={digest.hex()}", "X-Slack-Request-Timestamp": at}

    check = json.dumps({"token": "t", "challenge": "abc", "type": "url_verification"})
    reply = hooks.reply(check, signed(check))
    assert (reply.status, reply.text, reply.getheader("Content-Type")) == (200, "abc", "text/plain")
    moved = signed(check, now - 1000) | {"X-Slack-Request-Timestamp": now}
    untimed = {"X-Slack-Signature": signed(check)["X-Slack-Signature"]}
    for headers in (signed("x"), signed(check, now - 1000), moved, untimed):
        assert hooks.post(check, headers) == 401
    # The example in Slack's manual is found to be genuine, and then to be old.
    example = (
        "token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow"
        "&channel_id=G8PSS9T3V&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner"
        "&command=%2Fwebhook-collect&text=&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands"
        "%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN"
        "&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c"
    )
    published = {
        "X-Slack-Signature": "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503",
        "X-Slack-Request-Timestamp": 1531420618,
    }
    assert "over 5 minutes" in hooks.reply(example, FORM | published).text
    record = {"type": "url_verification", "challenge": "abc", "id": 1}
    assert hooks.post(record, signed(json.dumps(record))) == 200
    assert project.rows() == [record]


@pytest.mark.parametrize("path", [{}, {"record_field_path": "in"}])
def test_named_headers_land_and_can_name_the_table_and_the_key(project, hooks, path):
    hooks.run(
        {"header_fields": ["X-Event", "X-Delivery", "X-Note", "x-note"]},
        sink={"path": "lake.duckdb"},
        sink_connector="Duckdb",
        transform={"namespace_fields": ["header_x_event"], **path},
        write_mode="merge",
        primary_key="header_x_delivery",
    )

    def body(record):
        return json.dumps({"in": record} if path else record).encode()

    xml = "<o><in><id>5</id></in></o>" if path else "<o><id>5</id></o>"
    for event, delivery, content, headers in [
        ("push", "a", body({"id": 0}), {}),
        ("push", "a", body({"id": 1}), {"X-Note": 'é"\\'}),
        ("push", "b", gzip.compress(body({"id": 2})), {"X-Note": "é".encode()}),
        ("push", "c", urlencode({"payload": body({"id": 3})}), FORM),
        ("push", "d", body({}), {}),
        ("star", "007", xml, {"Content-Type": "text/xml"}),
    ]:
        assert hooks.post(content, headers | {"X-Event": event, "X-Delivery": delivery}) == 200
    hooks.stop()
    columns = "SELECT header_x_delivery, id, header_x_note FROM"
    with duckdb.connect(project.root / "lake.duckdb") as lake:
        pushes = lake.sql(f"{columns} push ORDER BY 1").fetchall()
        assert pushes == [("a", 1, 'é"\\'), ("b", 2, "é"), ("c", 3, None), ("d", None, None)]
        assert lake.sql("SELECT header_x_delivery, id FROM star").fetchall() == [("007", 5)]


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ({"listen_address": "0.0.0.0:8080"}, "anyone who can reach 0.0.0.0:8080"),
        ({"listen_address": "[::]:8080"}, "set auth_token or signature"),
        ({"auth_token": "${BLANK}"}, "auth_token is empty"),
        ({"signature": {"header": "X-Sig", "secret": "${BLANK}"}}, "signature.secret is empty"),
        ({"listen_address": "8080"}, "not an IP address with a port"),
        ({"path": "in"}, "not the path of a URL"),
        ({"id_header": "X-Id: 1"}, "id_header is no header's name"),
        *(
            ({"header_fields": [name]}, f"names {name}, which may hold a credential")
            for name in ("Authorization", "Cookie", "X-Gitlab-Token", "X-API-Key", "X-Original-URI")
        ),
        (
            {"header_fields": ["x-mac"], "signature": {"header": "X-Mac", "secret": "${SECRET}"}},
            "may hold a credential",
        ),
    ],
)
def test_unsafe_or_mistaken_config_is_refused(project, hooks, source, error):
    hooks.configure(source)
    # `discover` would not listen even if the guard were broken.
    assert error in project.run("discover", "-p", "p", code=1, env={"BLANK": " "}).stderr


def test_listener_with_no_secret_refuses_web_pages_and_tunnels(project, hooks):
    hooks.run()
    for headers in ({"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "a.test"}):
        assert hooks.post({"id": 0}, headers) == 403
    assert hooks.post({"id": 1}, {"Host": "localhost:1"}) == 200
    assert project.ids() == [1]


def test_oversized_or_unfinished_body_is_not_stored(project, hooks):
    hooks.run()
    assert hooks.post(bytes((32 << 20) + 1)) == 413
    assert hooks.post(itertools.repeat(bytes(1 << 20), 33)) == 413
    with hooks.connect() as connection:
        connection.request("POST", "/", '{"id": 0}', {"Content-Length": 99})
        connection.sock.shutdown(socket.SHUT_WR)
        assert connection.getresponse().status == 400
    assert hooks.post({"id": 1}) == 200
    assert (project.ids(), project.dead_letters()) == ([1], [])


def test_full_backlog_gives_503_until_it_has_room(project, hooks):
    hooks.run()
    with contextlib.ExitStack() as stack:
        uploads = [stack.enter_context(hooks.connect()) for _ in range(5)]
        for upload in uploads:
            upload.request("POST", "/", bytes(30 << 20), {"Content-Length": 31 << 20})
        answered = select.select([upload.sock for upload in uploads], [], [], 60)[0]
        reply = next(upload for upload in uploads if upload.sock in answered).getresponse()
        assert (reply.status, reply.getheader("Retry-After")) == (503, "5")
    wait_for(lambda: hooks.post(b'{"id": 1}' + b" " * (9 << 20)) == 200)
    assert project.ids() == [1]


@pytest.mark.slow
def test_slow_senders_are_cut_off_and_others_get_their_turn(project, hooks):
    hooks.run()
    with contextlib.ExitStack() as stack:
        slow = stack.enter_context(hooks.connect())
        slow.request("POST", "/", "{", {"Content-Length": 9})
        for _ in range(520):
            silent = stack.enter_context(socket.create_connection(("127.0.0.1", hooks.port), 60))
            silent.sendall(b"POST / HT")
        assert hooks.post({"id": 1}) == 200
        assert (slow.getresponse().status, silent.recv(1)) == (408, b"")
    assert project.ids() == [1]


@pytest.mark.parametrize(("folder", "answer"), [("segments", "not stored"), ("commits", "doubt")])
def test_stalled_or_failed_commit_gives_503_and_the_port_stays_open(
    project, hooks, bucket, folder, answer
):
    project.env |= {"WAL_STORAGE": "s3", "SKIPPR_S3_BUCKET": bucket.name, "AWS_MAX_ATTEMPTS": "1"}
    hooks.run()
    has_rows, is_stalled, may_go_on = (threading.Event() for _ in range(3))

    def stall_then_fail(request):
        if request.command == "PUT" and "/segments/" in request.path:
            has_rows.set()
        if request.command == "PUT" and f"/{folder}/" in request.path and has_rows.is_set():
            is_stalled.set()
            may_go_on.wait(60)
            return 503

    bucket.proxy.fault = stall_then_fail
    with ThreadPoolExecutor() as pool:
        first = pool.submit(hooks.reply, {"id": 1}, id=1)
        assert is_stalled.wait(60)
        repeat = hooks.reply({"id": 1}, id=1)
        assert (repeat.status, repeat.getheader("Retry-After")) == (503, "5")
        may_go_on.set()
        assert first.result().status == 503 and answer in first.result().text
    bucket.proxy.fault = lambda _: None
    wait_for(lambda: hooks.post({"id": 1}, id=1) == 200)
    assert project.ids() == [1]


def test_workers_share_their_ids(project, workers):
    both = [Hooks(project), Hooks(project)]
    both[0].configure({"listen_address": "127.0.0.1:${PORT}"})
    for index, own in enumerate(both):
        env = project.env | {"PORT": str(own.port), "DATA_DIR": f"machine-{index}"}
        own.start("--worker", f"{index}/2", env=env)
    for id, own in itertools.product(range(3), both):
        wait_for(lambda id=id, own=own: own.post({"id": id}, id=id) == 200)
    project.env["PORT"] = "1"
    assert project.ids() == [0, 1, 2]


def test_once_ends_when_idle_and_other_verbs_do_not_listen(project, hooks):
    hooks.configure(sink={})
    assert "can listen at" in project.run("doctor").stdout
    with socket.create_server(("127.0.0.1", hooks.port)):
        assert "only `skipprd sync` receives" in project.run("discover", "-p", "p").stderr
        assert "cannot listen at" in project.run("doctor", code=1).stdout
        assert "cannot listen at" in project.sync(code=1)
    hooks.start()
    assert "a sync is listening" in project.run("doctor").stdout
    assert hooks.post({"id": 1}) == 200
    hooks.sync.kill()
    hooks.sync.wait()
    project.sync()
    assert project.duckdb("SELECT id FROM {sink}") == [(1,)]


def test_private_field_is_dropped_and_one_that_never_matches_stops_with_503(project, hooks):
    hooks.run(transform={"drop_fields": ["email"]})
    reply = hooks.reply({"id": 0, "mail": "jo@example.com"})
    assert reply.status == 503 and "it is not stored" in reply.text
    assert hooks.sync.wait(60) == 1 and "optional_fields" in hooks.log.read_text()
    hooks.start()
    assert hooks.post({"id": 1, "email": "jo@example.com"}) == 200
    assert hooks.post("id=2&email=jo%40example.com", FORM) == 200
    beside = {"payload": '{"email": "jo@example.com"}', "id": 3, "email": "jo@example.com"}
    assert hooks.post(urlencode(beside), FORM) == 200
    assert "jo@" not in hooks.stop()
    assert project.rows() == [{"id": 1}, {"id": 2}, {"id": 3}]
