"""`verify` of a table in Postgres against its copy."""

from functools import partial

from bench.harness.bench import Bench
from bench.harness.checks import expect, query
from bench.harness.processes import Run
from bench.harness.project import Project
from bench.harness.servers import postgres
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison
from bench.harness.tools import use
from bench.harness.turns import repeated
from bench.orders import Orders


def verify(sink: str, bench: Bench, is_different: bool = False) -> list[Row]:
    use("duckdb")
    with postgres() as server:
        orders = Orders(bench, server, 2_000_000)
        source = server.connector(tables="orders", cursor="id")
        sinks = {
            "postgres": server.connector(schema="copy"),
            "duckdb": {"Duckdb": {"path": "copy.duckdb"}},
        }

        def turn() -> dict[str, Run]:
            server.sql("DROP SCHEMA IF EXISTS copy CASCADE")
            server.settle()
            project = Project(bench, source, sinks[sink], write_mode="merge")
            copy = project.sync()
            if sink == "postgres":
                expect("the copy", server.checksum("copy.orders"), server.checksum("orders"))
            else:
                rows = query("SELECT count(*) FROM orders", project.folder / "copy.duckdb")
                expect("rows", rows, [(orders.rows,)])
            if is_different:
                server.sql("UPDATE copy.orders SET total = total + 1")
            server.settle()
            return {"skipprd": project.run("verify", code=is_different), "Their first copy": copy}

        return comparison(repeated(bench, turn))


SECTION = Section(
    COMPARISON,
    {
        "postgres": Job("2,000,000 equal rows in Postgres", partial(verify, "postgres")),
        "duckdb": Job("2,000,000 equal rows in DuckDB", partial(verify, "duckdb"), is_slow=True),
        "different": Job(
            "2,000,000 rows in Postgres that all differ",
            partial(verify, "postgres", is_different=True),
            is_slow=True,
        ),
    },
)
