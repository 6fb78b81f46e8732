"""A stand-in for a paged API, whose records a test may change between two requests."""

import json
import threading
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

import duckdb
import pytest
from servers import Listener


def at(minute):
    return (datetime(2024, 1, 1) + timedelta(minutes=minute)).isoformat() + "Z"


def records(numbers):
    return [{"id": number, "at": at(number), "v": 0} for number in numbers]


class Api:
    """`serve(request)` returns a body, or a tuple of a body, headers and perhaps a status.
    `before(request)` may do so in its place."""

    def __init__(self, project):
        self.project, self.requests, self.records, self.size = project, [], records(range(25)), 10
        self.serve, self.before, self.order = self.by_link, lambda request: None, None
        self.server = Listener(("127.0.0.1", 0), Handler)
        self.server.api, self.server.handle_error = self, lambda *_: None
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def configure(self, path="/items", pipeline=None, **source):
        self.project.configure(
            {"url": self.url + path, **source},
            {"path": "sink.duckdb"},
            connector="HttpClient",
            sink_connector="Duckdb",
            **(pipeline or {}),
        )

    def sync(self, *args, **options):
        self.requests.clear()
        return self.project.sync(*args, **options)

    def sql(self, query):
        with duckdb.connect(self.project.root / "sink.duckdb") as connection:
            return connection.execute(query).fetchall()

    def rows(self, table="p"):
        return self.sql(f"SELECT id, v FROM {table} ORDER BY ALL")

    def current(self):
        return sorted((record["id"], record["v"]) for record in self.records)

    def update(self, number, minute):
        (record,) = (record for record in self.records if record["id"] == number)
        record.update(v=record["v"] + 1, at=at(minute))

    def once(self, is_due, action):
        """Calls `action` before the first request that `is_due`."""

        def before(request):
            if is_due(request):
                self.before = lambda request: None
                return action()
            return None

        self.before = before

    def chosen(self, request):
        """The filter leaves out the value that it is given, which is the harder kind."""
        chosen = [it for it in self.records if it["at"] > request.query.get("since", "")]
        return sorted(chosen, key=self.order) if self.order else chosen

    def page(self, request, first=1):
        start = (max(int(request.query.get("page", first)), first) - first) * self.size
        return self.chosen(request)[start : start + self.size]

    def link(self, request, **query):
        return f"{self.url}{request.path}?{urlencode({**request.query, **query})}"

    def by_link(self, request, names_last=False):
        number = int(request.query.get("page", 1))
        last = -(-len(self.chosen(request)) // self.size)
        links = {"next": number + 1, **({"last": last} if names_last else {})}
        links = [f'<{self.link(request, page=to)}>; rel="{rel}"' for rel, to in links.items()]
        return self.page(request), {"Link": ", ".join(links)} if number < last else {}

    def by_last_link(self, request):
        return self.by_link(request, names_last=True)

    def by_total(self, request):
        return self.page(request), {"X-Total-Count": len(self.chosen(request))}

    def by_token(self, request):
        after = int(request.query.get("after", "t-1")[1:])
        rest = [it for it in self.chosen(request) if it["id"] > after]
        token = f"t{rest[self.size - 1]['id']}" if len(rest) > self.size else None
        return {"data": rest[: self.size], "meta": {"next_cursor": token}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        api, url = self.server.api, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(url.query))
        request = SimpleNamespace(
            method=self.command, path=url.path, query=query, headers=self.headers, body=body
        )
        api.requests.append(request)
        reply = api.before(request)
        reply = api.serve(request) if reply is None else reply
        body, headers, status = (*reply, 200)[:3] if isinstance(reply, tuple) else (reply, {}, 200)
        if not isinstance(body, bytes | str):
            body, headers = json.dumps(body, indent=1), {"Content-Type": JSON, **headers}
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection |= "Content-Length" in headers

    def log_message(self, *_):
        pass

    do_GET = do_POST = answer


JSON = "application/json"
BY_TOKEN = {"strategy": "cursor", "path": "meta.next_cursor", "param": "after"}
MERGE = {"write_mode": "merge", "primary_key": ["id"]}
CURSOR = {"cursor": "at", "cursor_param": "since"}
# Makes each page a commit.
EACH_PAGE = {"buffer_threshold_seconds": 0}


@pytest.fixture
def api(project):
    api = Api(project)
    yield api
    api.close()


@pytest.fixture
def other_api(project):
    api = Api(project)
    yield api
    api.close()
