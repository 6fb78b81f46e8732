"""Real Gitea, Datasette and json-server on loopback, each behind a proxy of its own.

Each keeps a list of issues, which a test changes alike for all. `rows` reads them from the server's
own database, not from its API.
"""

import contextlib
import json
import os
import pwd
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timezone
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from conftest import wait_for
from servers import Proxy, free_port, launch

# So long ago that a cursor need not stay behind it for the sake of the server's clock.
LONG_AGO = 1_700_000_000
BODY = 'Ünïcode 雪 😀, "quotes", a \\ and\na second line'


class Issue(NamedTuple):
    id: int
    title: str
    body: str
    updated: int


def program(variable):
    assert variable in os.environ, f"set {variable} to the server's program, as the test scripts do"
    return os.environ[variable]


def iso(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_of(text):
    return int(datetime.fromisoformat(text).timestamp())


class ApiServer:
    headers = {}

    def __init__(self):
        self.folder, self.port = Path(tempfile.mkdtemp()), free_port()
        self.proxy, self.added = Proxy(self.port), 0

    def launch(self, *command, **options):
        with (self.folder / "said").open("w") as said:
            output = {"stdout": said, "stderr": said}
            self.process = launch(command, self.port, cwd=self.folder, **output, **options)

    def close(self):
        self.proxy.close()
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)

    def call(self, method, path, body=None):
        """Goes past the proxy."""
        headers = {"Content-Type": "application/json", **self.headers}
        with contextlib.closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            text = reply.read()
        assert reply.status < 300, (method, path, reply.status, text)
        return json.loads(text or "null")

    def sql(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.folder / "tracker.db", timeout=60)) as own:
            with own:
                return own.execute(statement, values).fetchall()

    def reset(self, count):
        """Leaves `count` old issues. Seven share each time, so that ties span pages."""
        self.proxy.fault, self.proxy.requests, self.added = lambda request: None, [], count
        numbers = range(1, count + 1)
        self.fill([Issue(n, f"issue {n}", BODY, LONG_AGO + n // 7 * 60) for n in numbers])

    def add(self, updated=None):
        self.added += 1
        self.insert(Issue(self.added, f"issue {self.added}", "new", updated or int(time.time())))

    def update_all(self, title):
        for issue in self.rows():
            self.update(issue.id, title)


class Gitea(ApiServer):
    SETTINGS = """\
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/tracker.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
[oauth2]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""

    def __init__(self):
        super().__init__()
        settings = self.SETTINGS.format(port=self.port, url=self.proxy.url, folder=self.folder)
        (self.folder / "app.ini").write_text(settings)
        options = {"env": {"PATH": os.environ["PATH"], "HOME": str(self.folder), "TZ": "UTC"}}
        # The server refuses to run as root.
        if os.geteuid() == 0:
            owner = pwd.getpwnam("nobody")
            options |= {"user": owner.pw_uid, "group": owner.pw_gid}
            for path in (self.folder, self.folder / "app.ini"):
                os.chown(path, owner.pw_uid, owner.pw_gid)
        gitea = [program("GITEA"), "--work-path", self.folder, "--config", self.folder / "app.ini"]
        self.launch(*gitea, "web", **options)
        user = ["--username", "acme", "--email", "acme@example.com", "--random-password"]
        create = [*gitea, "admin", "user", "create", *user, "--access-token"]
        said = subprocess.check_output(create, cwd=self.folder, text=True, **options)
        self.token = said.split("Access token was successfully created...")[1].split()[0]
        self.headers = {"Authorization": f"token {self.token}"}
        self.call("POST", "/api/v1/user/repos", {"name": "shop", "private": True})
        self.path = "/api/v1/repos/acme/shop"
        self.url = self.proxy.url + self.path

    def fill(self, issues):
        """By SQL, since the API is slow at it and takes no dates. An issue's number is its id."""
        for table in ("issue", "comment", "issue_user", "issue_index"):
            self.sql(f"DELETE FROM {table}")
        self.sql("UPDATE sqlite_sequence SET seq = 0 WHERE name = 'issue'")
        self.sql(
            "INSERT INTO issue (id, `index`, name, content, updated_unix, created_unix, repo_id,"
            " poster_id, is_closed, is_pull) SELECT key + 1, key + 1, value ->> 1, value ->> 2,"
            " value ->> 3, ? + key, 1, 1, false, false FROM json_each(?)",
            LONG_AGO - 86_400,
            json.dumps(issues),
        )
        self.sql("INSERT INTO issue_index VALUES (1, ?)", len(issues))

    def insert(self, issue):
        self.call("POST", f"{self.path}/issues", {"title": issue.title, "body": issue.body})
        # Issues are listed by this, newest first, and several may be made within a second.
        self.sql("UPDATE issue SET created_unix = ? + id WHERE id = ?", LONG_AGO, issue.id)
        self.backdate(issue.id, issue.updated)

    def backdate(self, number, updated):
        self.sql("UPDATE issue SET updated_unix = ? WHERE id = ?", updated, number)

    def update(self, number, title, updated=None):
        self.call("PATCH", f"{self.path}/issues/{number}", {"title": title})
        if updated:
            self.backdate(number, updated)

    def update_all(self, title):
        self.sql("UPDATE issue SET name = ?, updated_unix = ?", title, int(time.time()))

    def delete(self, number):
        self.call("DELETE", f"{self.path}/issues/{number}")

    def comment(self, number, body):
        return self.call("POST", f"{self.path}/issues/{number}/comments", {"body": body})["id"]

    def rows(self):
        rows = self.sql("SELECT id, name, content, updated_unix FROM issue ORDER BY id")
        return [Issue(*row) for row in rows]

    def comments(self):
        """Other types are events, such as a change of title."""
        return self.sql("SELECT id, issue_id, content FROM comment WHERE type = 0 ORDER BY id")


class Datasette(ApiServer):
    def __init__(self):
        super().__init__()
        columns = "id INTEGER PRIMARY KEY, title TEXT, body TEXT, updated_at TEXT"
        self.sql(f"CREATE TABLE issues ({columns})")
        # By default it gives up on a query after a second, which a busy machine may take.
        patience = ["--setting", "sql_time_limit_ms", "60000", "--setting", "suggest_facets", "off"]
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        self.launch(sys.executable, "-m", "datasette", "tracker.db", *address, *patience)
        self.url = f"{self.proxy.url}/tracker"

    def fill(self, issues):
        self.sql("DELETE FROM issues")
        self.insert(*issues)

    def insert(self, *issues):
        self.sql(
            "INSERT INTO issues SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3"
            " FROM json_each(?)",
            json.dumps([[*issue[:3], iso(issue.updated)] for issue in issues]),
        )

    def update(self, number, title, updated=None):
        values = (title, iso(updated or time.time()), number)
        self.sql("UPDATE issues SET title = ?, updated_at = ? WHERE id = ?", *values)

    def delete(self, number):
        self.sql("DELETE FROM issues WHERE id = ?", number)

    def rows(self):
        rows = self.sql("SELECT * FROM issues ORDER BY id")
        return [Issue(*row[:3], seconds_of(row[3])) for row in rows]


class JsonServer(ApiServer):
    def __init__(self):
        super().__init__()
        (self.folder / "db.json").write_text('{"issues": [], "comments": []}')
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        self.launch(program("JSON_SERVER"), "db.json", "--quiet", *address)
        self.url = self.proxy.url

    def fill(self, issues):
        """An issue's comments go with it."""
        for issue in self.stored()["issues"]:
            self.delete(issue["id"])
        for issue in issues:
            self.insert(issue)

    def insert(self, issue):
        record = {"id": issue.id, "title": issue.title, "body": issue.body}
        self.call("POST", "/issues", {**record, "updated_at": iso(issue.updated)})

    def update(self, number, title, updated=None):
        change = {"title": title, "updated_at": iso(updated or time.time())}
        self.call("PATCH", f"/issues/{number}", change)

    def delete(self, number):
        self.call("DELETE", f"/issues/{number}")

    def comment(self, number, body):
        return self.call("POST", "/comments", {"issueId": number, "body": body})["id"]

    def stored(self):
        def read():
            return json.loads((self.folder / "db.json").read_bytes())

        # It answers a change before it has written the file.
        wait_for(lambda: read() == self.call("GET", "/db"))
        return read()

    def rows(self):
        return sorted(
            Issue(issue["id"], issue["title"], issue["body"], seconds_of(issue["updated_at"]))
            for issue in self.stored()["issues"]
        )

    def comments(self):
        return [(row["id"], row["issueId"], row["body"]) for row in self.stored()["comments"]]
