"""Change capture from one Postgres to another."""

import os
import statistics
import time
from functools import partial

from psycopg import sql
from psycopg.conninfo import make_conninfo

from bench.harness.bench import Bench
from bench.harness.checks import expect, wait_until
from bench.harness.processes import Failure, Run
from bench.harness.project import Project
from bench.harness.servers import postgres
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison
from bench.harness.turns import repeated
from bench.orders import CREATE, Orders


def backlog(is_one_transaction: bool, bench: Bench) -> list[Row]:
    def turn() -> dict[str, Run]:
        with postgres("logical") as source, postgres() as sink:

            def wait_for(rows: str, pause: float = 0.05) -> None:
                wait_until(
                    f"there is a row in {rows}",
                    lambda: sink.sql(f"SELECT 1 FROM {rows} LIMIT 1"),
                    pause,
                )

            orders = Orders(bench, source)
            project = Project(bench, orders.captured, sink.connector(schema="ours"))
            source.sql("CREATE PUBLICATION native FOR TABLE orders")
            sink.sql(CREATE)
            address = sql.quote(make_conninfo(source.address, password=os.environ["PGPASSWORD"]))
            sink.sql(f"CREATE SUBSCRIPTION native CONNECTION {address} PUBLICATION native")
            wait_for("pg_subscription_rel WHERE srsubstate = 'r'")
            sink.sql("ALTER SUBSCRIPTION native DISABLE")
            project.sync()
            orders.write_backlog(is_one_transaction)
            source.settle()
            sink.settle()
            ours = project.sync()

            sink.settle()
            sink.sql("ALTER SUBSCRIPTION native ENABLE")
            # Its clock starts with its worker, which the server may take seconds to launch.
            wait_for("pg_stat_subscription WHERE pid IS NOT NULL", 0.01)
            start = time.perf_counter()
            wait_for(f"orders WHERE id = {orders.last_id}")
            native = Run(time.perf_counter() - start)
            for copy in ["ours.orders", "orders"]:
                expect(copy, sink.checksum(copy), source.checksum("orders"))
            return {"skipprd": ours, "Postgres's own subscription": native}

    return comparison(repeated(bench, turn))


def latency(bench: Bench) -> list[Row]:
    """From the commit of an insert until the sink shows it."""
    with postgres("logical") as source, postgres() as sink:
        orders = Orders(bench, source)
        project = Project(bench, orders.captured, sink.connector(), buffer_threshold_seconds=1)
        project.sync()
        committed: list[float] = []
        waits: list[float] = []
        with project.running("sync"):
            slots = "SELECT 1 FROM pg_replication_slots WHERE active"
            wait_until("the sync follows the log", lambda: source.sql(slots))
            end = time.perf_counter() + bench.scaled(30)
            while time.perf_counter() < end or len(waits) < len(committed):
                if time.perf_counter() < end:
                    orders.insert(1)
                    committed.append(time.perf_counter())
                arrived = sink.sql("SELECT max(id) FROM orders")[0][0] - orders.rows
                waits += [time.perf_counter() - at for at in committed[len(waits) : arrived]]
                if time.perf_counter() > end + 60:
                    raise Failure("some changes have not arrived")
                time.sleep(0.01)
    cuts = statistics.quantiles(waits, n=100)
    return [[f"{len(waits) / bench.scaled(30):.0f}", f"{cuts[49]:.2f} s", f"{cuts[98]:.2f} s"]]


SECTION = Section(
    COMPARISON,
    {
        "backlog": Job("The backlog, in 10,000 transactions", partial(backlog, False)),
        "transaction": Job("The backlog, in one transaction", partial(backlog, True), is_slow=True),
    },
)
LATENCY = Section(
    ["From a commit to the sink", "Changes a second", "Median", "99th percentile"],
    {"inserts": Job("With `buffer_threshold_seconds: 1`", latency)},
)
