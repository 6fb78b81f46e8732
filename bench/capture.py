"""Time change capture from Postgres into Postgres, beside the server's own subscription.

Takes the URLs of two servers, as a superuser. The first needs `wal_level = logical`, and the second
must be able to reach it. Each run makes and drops the databases `skippr_bench_*`.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psycopg
from from_postgres import timed
from psycopg.conninfo import make_conninfo

Connection = psycopg.Connection[tuple[Any, ...]]

ROWS = 1_000_000
CONFIG = """\
pipelines:
  bench: {{data_source: db, data_sink: copy, buffer_threshold_seconds: {seconds}}}
data_sources:
  db:
    Postgres: {{connection_string: "${{SOURCE}}", tables: orders, cdc_mode: snapshot_then_cdc}}
data_sinks:
  copy: {{Postgres: {{connection_string: "${{SINK}}"}}}}
"""
TABLE = """CREATE TABLE orders (id bigint PRIMARY KEY, customer int, status text,
    total numeric(12,2), placed_at timestamptz, token uuid, is_gift bool, note text)"""
INSERT = """INSERT INTO orders SELECT n, n % 50000, 'placed', n % 99999 / 100.0,
    '2025-01-01'::timestamptz + n * interval '1 s', md5(n::text)::uuid, n % 9 = 0, md5(n || 'x')
    FROM generate_series({}::bigint, {}) n"""
# Steps through all ids in a scattered order, so that no row is changed twice.
SCATTERED = f"id IN (SELECT n * 7919 % {ROWS} + 1 FROM generate_series({{}}::bigint, {{}}) n)"
DIGEST = "SELECT count(*), sum(hashtext(orders::text)) FROM orders"


class Setup:
    """A table of 1M rows, with skipprd's copy of it."""

    def __init__(self, binary: Path, urls: list[str], stack: contextlib.ExitStack) -> None:
        self.source_url, self.source = stack.enter_context(database(urls[0], "source"))
        sink_url, self.ours = stack.enter_context(database(urls[1], "ours"))
        _, self.native = stack.enter_context(database(urls[1], "native"))
        self.config = Path(stack.enter_context(TemporaryDirectory()), "skippr.yml")
        os.environ |= {"SOURCE": self.source_url, "SINK": sink_url}
        os.environ["DATA_DIR"] = str(self.config.with_name("state"))
        self.binary = binary
        self.source.execute(TABLE)
        self.source.execute(INSERT.format(1, ROWS))
        stack.callback(
            subprocess.run, self.command("reset", "-p", "bench", "--yes"), capture_output=True
        )
        self.first_copy = timed(self.command("sync", "--once"))

    def command(self, *words: str, seconds: int = 60) -> list[str]:
        self.config.write_text(CONFIG.format(seconds=seconds))
        return [str(self.binary), *words, "--config", str(self.config)]


@contextlib.contextmanager
def database(url: str, name: str) -> Iterator[tuple[str, Connection]]:
    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE skippr_bench_{name}")
        try:
            own = make_conninfo(url, dbname=f"skippr_bench_{name}")
            with psycopg.connect(own, autocommit=True) as connection:
                yield own, connection
        finally:
            server.execute(f"DROP DATABASE skippr_bench_{name} WITH (FORCE)")


def wait_for(connection: Connection, query: str, pause: float = 0.05) -> None:
    deadline = time.monotonic() + 600
    while not connection.execute(query).fetchall():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {query}")
        time.sleep(pause)


def write_backlog(source: Connection, is_one_transaction: bool) -> None:
    """1M changes in groups of 100: 40 inserts, 40 updates and 20 deletes."""
    with source.transaction() if is_one_transaction else contextlib.nullcontext():
        for group in range(ROWS // 100):
            new, old = ROWS + group * 40, group * 60
            source.execute(f"""{INSERT.format(new + 1, new + 40)};
                UPDATE orders SET status = 'paid', total = total + 1
                    WHERE {SCATTERED.format(old, old + 39)};
                DELETE FROM orders WHERE {SCATTERED.format(old + 40, old + 59)}""")


def backlog(setup: Setup, stack: contextlib.ExitStack, is_one: bool) -> tuple[float, float, float]:
    """skipprd's seconds and megabytes, and the subscription's seconds."""
    source, native = setup.source, setup.native
    source.execute("CREATE PUBLICATION native FOR TABLE orders")
    native.execute(TABLE)
    address = setup.source_url.replace("'", "''")
    native.execute(f"CREATE SUBSCRIPTION native CONNECTION '{address}' PUBLICATION native")
    stack.callback(native.execute, "DROP SUBSCRIPTION native")
    wait_for(native, "SELECT 1 FROM pg_subscription_rel WHERE srsubstate = 'r'")
    native.execute("ALTER SUBSCRIPTION native DISABLE")
    timed(setup.command("sync", "--once"))
    write_backlog(source, is_one)
    for connection in [source, native, setup.ours]:
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")
    seconds, peak = timed(setup.command("sync", "--once"))

    native.execute("CHECKPOINT")
    native.execute("ALTER SUBSCRIPTION native ENABLE")
    # Its clock starts with its worker, which the server may take seconds to launch.
    wait_for(native, "SELECT 1 FROM pg_stat_subscription WHERE pid IS NOT NULL", 0.01)
    start = time.perf_counter()
    wait_for(native, f"SELECT 1 FROM orders WHERE id = {ROWS + ROWS // 100 * 40}")
    peer = time.perf_counter() - start
    if len({each.execute(DIGEST).fetchone() for each in [source, native, setup.ours]}) > 1:
        sys.exit("a copy differs from the source")
    return seconds, peak, peer


def latencies(setup: Setup, seconds: int) -> list[float]:
    """From the commit of an insert until the sink shows it, at about 100 changes a second."""
    quiet = subprocess.DEVNULL
    sync = subprocess.Popen(setup.command("sync", seconds=1), stdout=quiet, stderr=quiet)
    try:
        wait_for(setup.source, "SELECT 1 FROM pg_replication_slots WHERE active")
        committed: list[float] = []
        found: list[float] = []
        end = time.perf_counter() + seconds
        while time.perf_counter() < end or len(found) < len(committed):
            if time.perf_counter() < end:
                setup.source.execute(INSERT.format(*[ROWS + len(committed) + 1] * 2))
                committed.append(time.perf_counter())
            ((highest,),) = setup.ours.execute("SELECT max(id) FROM orders").fetchall()
            found += [time.perf_counter() - at for at in committed[len(found) : highest - ROWS]]
            if time.perf_counter() > end + 60:
                sys.exit("some changes have not arrived")
            time.sleep(0.01)
        return found
    finally:
        sync.terminate()
        sync.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("urls", nargs=2, metavar="URL")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    for name, is_one in [("10,000 transactions", False), ("one transaction", True)]:
        turns = []
        for _ in range(args.turns):
            with contextlib.ExitStack() as stack:
                turns.append(backlog(Setup(args.binary.resolve(), args.urls, stack), stack, is_one))
        own, peak, peer = map(statistics.median, zip(*turns, strict=True))
        print(f"{name}: skipprd {own:.1f} s, {peak:.0f} MB; subscription {peer:.1f} s; ", end="")
        print(f"time ratio {own / peer:.2f}", flush=True)
    with contextlib.ExitStack() as stack:
        setup = Setup(args.binary.resolve(), args.urls, stack)
        cuts = statistics.quantiles(latencies(setup, 30), n=100)
        print("first copy: {:.1f} s, {:.0f} MB".format(*setup.first_copy))
        print(f"latency: median {cuts[49]:.2f} s, 99th percentile {cuts[98]:.2f} s")


if __name__ == "__main__":
    main()
