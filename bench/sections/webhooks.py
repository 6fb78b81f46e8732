"""Webhooks from `wrk`, each with a token and an id of its own."""

import contextlib
import re
import sqlite3
from dataclasses import dataclass
from functools import partial

from bench.harness.bench import Bench
from bench.harness.checks import parquet_in, query
from bench.harness.processes import Failure, peer_command, started, timed
from bench.harness.project import Project
from bench.harness.servers import free_port, wait_for_port
from bench.harness.tables import Job, Row, Section
from bench.harness.tools import use

ENV = {"TOKEN": "only-for-this-benchmark"}
REQUESTS = """\
local n = 0
request = function()
  n = n + 1
  local body = string.format('{"id":%d,"type":"order.paid","at":"2026-03-01T12:%02d:%02dZ",'
    .. '"customer":{"id":%d,"email":"user%d@example.com"},"total":%d.%02d,"currency":"EUR",'
    .. '"items":[{"sku":"A-%d","count":2},{"sku":"B-%d","count":1}]}',
    n, n % 59, n % 53, n % 9973, n % 9973, n % 500, n % 97, n % 811, n % 307)
  local headers = {["X-Id"] = tostring(n), Authorization = "Bearer " .. os.getenv("TOKEN")}
  headers["Content-Type"] = "application/json"
  return wrk.format("POST", "/", headers, body)
end
"""


@dataclass
class Traffic:
    bench: Bench
    connections: int
    seconds: int

    def send(self, port: int) -> tuple[int, str]:
        """Returns how many requests were answered, and the cell for the table."""
        folder = self.bench.empty_folder("wrk")
        (folder / "requests.lua").write_text(REQUESTS)
        wrk = ["wrk", "-t1", f"-c{self.connections}", f"-d{self.seconds}s", "--timeout=30s"]
        wrk += ["--latency", "-s", "requests.lua", f"http://127.0.0.1:{port}/"]
        report = timed(wrk, folder, ENV).printed
        if "Non-2xx" in report or "Socket errors" in report:
            raise Failure(f"some requests failed:\n{report}")
        answered, rate = (re.findall(p, report)[0] for p in (r"(\d+) requests in", r"sec: +(\d+)"))
        waits = [
            f"{float(number) * {'us': 0.001, 'ms': 1, 's': 1000}[unit]:.1f} ms"
            for number, unit in re.findall(r" (?:50|99)% +([\d.]+)(\w+)", report)
        ]
        return int(answered), "; ".join([f"{int(rate):,}", *waits])

    def expect_landed(self, rows: int, ids: int, answered: int) -> None:
        """`wrk` does not wait for the answers to its last requests."""
        if not (rows == ids and answered <= rows <= answered + self.connections):
            raise Failure(f"{answered} were answered, and {rows} rows with {ids} ids have landed")


def to_skipprd(traffic: Traffic) -> str:
    port = free_port()
    source = {"listen_address": f"127.0.0.1:{port}", "auth_token": "${TOKEN}", "id_header": "X-Id"}
    env = ENV | {"SKIPPR_RUNTIME_ONCE_IDLE_TIMEOUT_SECONDS": "1"}
    project = Project(traffic.bench, {"HttpServer": source}, env=env)
    # The block ends in a kill, so what was answered must be in the WAL without a clean stop.
    with project.running("sync") as server:
        wait_for_port(port, server)
        answered, cell = traffic.send(port)
    project.sync()
    ((rows, ids),) = query(f"SELECT count(*), count(DISTINCT id) FROM {parquet_in(project.folder)}")
    traffic.expect_landed(rows, ids, answered)
    return cell


def to_sqlite(traffic: Traffic) -> str:
    folder, port = traffic.bench.empty_folder("project"), free_port()
    with started(peer_command("sqlite_hooks.serve", port), folder) as server:
        wait_for_port(port, server)
        answered, cell = traffic.send(port)
    with contextlib.closing(sqlite3.connect(folder / "hooks.db")) as database:
        (rows,) = database.execute("SELECT count(*) FROM hooks").fetchone()
    traffic.expect_landed(rows, rows, answered)
    return cell


def post(connections: int, seconds: int, bench: Bench) -> list[Row]:
    use("wrk")
    traffic = Traffic(bench, connections, bench.scaled(seconds))
    return [[to_skipprd(traffic), to_sqlite(traffic)]]


SECTION = Section(
    ["Connections", "skipprd: 200s a second; median wait; 99th percentile", "The peer"],
    {"64": Job("64", partial(post, 64, 10)), "1": Job("1", partial(post, 1, 5))},
)
