"""From a paged API to Parquet."""

from pathlib import Path

from bench.harness.bench import Bench
from bench.harness.checks import EVENTS, expect_values, parquet_in
from bench.harness.loaders import peer, skipprd
from bench.harness.processes import peer_command, started, timed_peer
from bench.harness.servers import free_port, wait_for_port
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison
from bench.harness.turns import in_turns

# dlt's nested values may be JSON text.
AS_STRUCTS = ", ".join(
    f"{name}::JSON::{EVENTS[name]} AS {name}" for name in ["rider", "position", "tags", "items"]
)


def pull(bench: Bench) -> list[Row]:
    data, port = bench.data("events", times=0.3), free_port()
    url = f"http://127.0.0.1:{port}/events"

    def check(folder: Path) -> None:
        expect_values(f"(SELECT * REPLACE ({AS_STRUCTS}) FROM {parquet_in(folder)})", data, EVENTS)

    with started(peer_command("paged_api.serve", data.folder, port), bench.folder) as server:
        wait_for_port(port, server)
        loaders = {
            "skipprd": skipprd(bench, check, {"HttpClient": {"url": url}}),
            "dlt's `rest_api`, with nested values left as JSON": peer(
                bench, check, "with_dlt.pull", url
            ),
            "dlt's `rest_api`, with its records handed on as Arrow": peer(
                bench, check, "with_dlt.pull_through_arrow", url
            ),
            "A client that discards the pages": lambda: timed_peer(
                "paged_api.discard", bench.folder, port
            ).time_only(),
        }
        return comparison(in_turns(bench, loaders))


SECTION = Section(COMPARISON, {"pages": Job("300,000 `events`, 100 to a page", pull)})
