"""From JSON, CSV and Parquet to Parquet."""

from functools import partial

from bench.harness.bench import Bench
from bench.harness.checks import expect_rows
from bench.harness.loaders import peer, skipprd
from bench.harness.processes import Failure, Run
from bench.harness.tables import Job, Row, Section, figures
from bench.harness.turns import repeated

PEERS = {"DuckDB": "with_duckdb", "Polars": "with_polars", "ClickHouse (chdb)": "with_chdb"}
WORKLOADS = "events trips small drift typed nested wide sparse escaped array packed".split()


def convert(workload: str, bench: Bench) -> list[Row]:
    data, failed = bench.data(workload), set()
    check = partial(expect_rows, rows=data.rows)
    loaders = {"skipprd": skipprd(bench, check, data.source)}
    for name, module in PEERS.items():
        loaders[name] = peer(bench, check, f"{module}.convert", data.folder)

    def turn(name: str) -> dict[str, Run]:
        try:
            return {} if name in failed else {name: loaders[name]()}
        except Failure:
            # Anywhere else, a failure is a fault of the benchmark or of skipprd, and no result.
            if workload != "drift" or name not in PEERS:
                raise
            failed.add(name)
            return {}

    runs = repeated(bench, *(partial(turn, name) for name in loaders))
    ours = runs["skipprd"]
    cells = ["fails" if name in failed else figures(runs[name], ours) for name in PEERS]
    return [[figures(ours), *cells]]


SECTION = Section(
    ["Workload", "skipprd", *PEERS],
    {name: Job(f"`{name}`", partial(convert, name)) for name in WORKLOADS},
)
