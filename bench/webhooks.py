"""Count the webhooks a second that are answered 200, beside a server that commits each to SQLite.

Every request has a token and an id of its own, and goes to a Parquet sink. `wrk` must be on the
PATH; Debian has a package of that name.
"""

import argparse
import http.server
import os
import re
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import duckdb

TOKEN = "only-for-this-benchmark"
CONFIG = """\
pipelines:
  bench: {{data_source: hooks, data_sink: files}}
data_sources:
  hooks:
    HttpServer: {{listen_address: "127.0.0.1:{port}", auth_token: "${{TOKEN}}", id_header: X-Id}}
data_sinks:
  files: {{File: {{output_dir: out}}}}
"""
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


def fsync_seconds(work: Path) -> float:
    """The mean of the two kinds that a commit has: of a new file, and of its folder."""
    folder, turns = os.open(work, os.O_RDONLY), []
    for number in range(500):
        with (work / f"probe-{number}").open("wb", buffering=0) as file:
            file.write(bytes(4096))
            start = time.perf_counter()
            os.fsync(file.fileno())
            os.fsync(folder)
            turns.append((time.perf_counter() - start) / 2)
    os.close(folder)
    return statistics.mean(turns)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_until_listening(port: int) -> None:
    for _ in range(200):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    sys.exit("the server does not listen")


def flood(work: Path, port: int, connections: int, seconds: int) -> tuple[int, str]:
    """Returns how many requests were answered, and a line on them."""
    (work / "requests.lua").write_text(REQUESTS)
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", "--latency"]
    command = ["wrk", *options, "-s", "requests.lua", f"http://127.0.0.1:{port}/"]
    report = subprocess.check_output(command, cwd=work, text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        sys.exit(f"some requests failed:\n{report}")
    answered, rate, median, tail = (
        re.findall(pattern, report)[0]
        for pattern in (r"(\d+) requests in", r"Requests/sec: +(\d+)", r"50% +(\S+)", r"99% +(\S+)")
    )
    return int(answered), f"{int(rate):,} a second, median {median}, 99% within {tail}"


def require_landed(rows: int, ids: int, answered: int, connections: int) -> None:
    """`wrk` does not wait for the answers to its last requests."""
    if not (rows == ids and answered <= rows <= answered + connections):
        sys.exit(f"{answered} were answered, and {rows} rows with {ids} ids have landed")


def run_skipprd(binary: Path, work: Path, connections: int, seconds: int) -> str:
    port = free_port()
    (work / "skippr.yml").write_text(CONFIG.format(port=port))
    sync = subprocess.Popen([binary, "sync"], cwd=work, stdout=subprocess.DEVNULL)
    try:
        wait_until_listening(port)
        answered, line = flood(work, port, connections, seconds)
    finally:
        # What was answered must be in the WAL without any help from a clean stop.
        sync.kill()
        sync.wait()
    idle = os.environ | {"SKIPPR_RUNTIME_ONCE_IDLE_TIMEOUT_SECONDS": "1"}
    subprocess.run([binary, "sync", "--once"], cwd=work, env=idle, capture_output=True, check=True)
    query = f"SELECT count(*), count(DISTINCT id) FROM '{work}/out/bench/*.parquet'"
    ((rows, ids),) = duckdb.connect().execute(query).fetchall()
    require_landed(rows, ids, answered, connections)
    return line


def run_sqlite(work: Path, connections: int, seconds: int) -> str:
    database = sqlite3.connect(work / "hooks.db", isolation_level=None, check_same_thread=False)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
        "CREATE TABLE hooks (id TEXT PRIMARY KEY, body BLOB)"
    )
    writing = threading.Lock()

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            row = (self.headers["X-Id"], self.rfile.read(int(self.headers["Content-Length"])))
            with writing:
                database.execute("INSERT OR IGNORE INTO hooks VALUES (?, ?)", row)
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 1024

        def handle_error(self, *_: object) -> None:
            """`wrk` resets its connections at the end."""

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        answered, line = flood(work, server.server_port, connections, seconds)
        server.shutdown()
    with writing:
        (rows,) = database.execute("SELECT count(*) FROM hooks").fetchone()
    require_landed(rows, rows, answered, connections)
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path, help="for the state, on the disk to be measured")
    parser.add_argument("--seconds", type=int, default=20)
    args = parser.parse_args()
    os.environ["TOKEN"] = TOKEN
    args.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.folder.resolve()) as scratch:
        fsync = fsync_seconds(Path(tempfile.mkdtemp(dir=scratch)))
        print(f"fsync: {1 / fsync:,.0f} a second. A commit has 4, so 64 connections", end=" ")
        print(f"cannot pass {64 / (4 * fsync):,.0f} requests a second")
        for connections, seconds in ((64, args.seconds), (1, max(1, args.seconds // 4))):
            ours, peers = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
            print(f"{connections} at once:")
            print("  skipprd", run_skipprd(args.binary.resolve(), ours, connections, seconds))
            print("  SQLite ", run_sqlite(peers, connections, seconds))


if __name__ == "__main__":
    main()
