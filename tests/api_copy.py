"""Copies the issues of a real API to DuckDB, and compares them with the server's database."""

import itertools
import json
from collections import Counter
from urllib.parse import parse_qs, urlsplit

from api_servers import Gitea, Issue

PAGE, COUNT = 5, 43
MODES = {
    "append": {},
    "merge": {"write_mode": "merge", "primary_key": "id"},
    "replace": {"write_mode": "replace"},
}


class Copy:
    """A pipeline from a server's issues to DuckDB, and what it must have landed by now."""

    def __init__(self, server, duck_file, source, mode="append", count=COUNT):
        self.server, self.duck_file, self.project = server, duck_file, duck_file.project
        self.proxy, self.source, self.mode = server.proxy, source, mode
        self.table = "issues" if "resources" in source else "p"
        # The versions that a whole sync has met, and those that went while one was reading.
        self.met, self.fleeting = set(), set()
        server.reset(count)
        if isinstance(server, Gitea):
            self.project.env["TOKEN"] = server.token
            self.source = {"auth": {"strategy": "bearer", "token": "${TOKEN}"}, **source}
        self.configure()

    def configure(self, **pipeline):
        self.duck_file.configure(
            self.source, connector="HttpClient", **MODES[self.mode], **pipeline
        )

    def landed(self):
        columns = "id, title, body, epoch(updated_at)::BIGINT"
        return [Issue(*row) for row in self.duck_file.sql(f"SELECT {columns} FROM {self.table}")]

    def sync(self, **options):
        """Returns its warnings and errors."""
        self.proxy.requests.clear()
        return self.project.sync(**options)

    def sync_and_compare(self, is_quiet=True):
        said = self.sync()
        current, landed = set(self.server.rows()), Counter(self.landed())
        self.met |= current
        deleted = {issue.id for issue in self.met} - {issue.id for issue in current}
        kept = {"append": self.met, "merge": {it for it in self.met if it.id in deleted}}
        expected = current | kept.get(self.mode, set())
        if self.mode != "replace":
            # Whether the sync came to these before they went depends on the order of the pages.
            gone = {it.id for it in self.fleeting} - {it.id for it in current}
            expected |= {
                it for it in self.fleeting & set(landed) if self.mode == "append" or it.id in gone
            }
        assert sorted(landed.elements()) == sorted(expected), self.proxy.requests
        assert said == "" or not is_quiet, said

    def at_request(self, which, action):
        """Calls it once, before the server sees the request of that number or with that text."""
        arrivals, actions = itertools.count(1), [action]

        def fault(request):
            is_due = which in request.path if isinstance(which, str) else next(arrivals) == which
            return actions.pop()() if is_due and actions else None

        self.proxy.fault = fault

    def kill_at_request(self, which, after_commit=False):
        """Pages are fetched ahead of their commit, so `after_commit` holds the request for one."""
        status = json.loads(self.project.run("status", "--output", "json").stdout)
        committed = []

        def kill():
            try:
                if after_commit and self.mode != "replace":
                    self.project.wait_for_rows(status["pipelines"][0]["total_rows"] + 1)
                committed.append(True)
            finally:
                self.project.processes[-1].kill()
            return "before"

        self.at_request(which, kill)
        assert self.project.start("sync", "--once").wait(120) == -9 and committed

    def ends(self):
        """The issues that the pages start with, and those that they end with."""
        numbers = [issue.id for issue in self.server.rows()]
        return numbers[::-1] if isinstance(self.server, Gitea) else numbers

    def change_everywhere(self, title):
        numbers = self.ends()
        for number in (numbers[0], numbers[len(numbers) // 2], numbers[-1]):
            self.server.update(number, title)
        self.server.delete(numbers[1])
        self.server.delete(numbers[-2])
        for _ in range(PAGE + 1):
            self.server.add()

    def asked(self, name):
        """The parameter's value in each request of the last sync that has it."""
        queries = (parse_qs(urlsplit(line.split()[1]).query) for line in self.proxy.requests)
        return [query[name][0] for query in queries if name in query]

    def verify(self, code=0):
        report = json.loads(self.project.run("verify", "--output", "json", code=code).stdout)
        return {table["namespace"]: table for table in report["namespaces"]}
