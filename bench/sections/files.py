"""From JSON, CSV and Parquet to Parquet."""

from functools import partial

from bench.harness.bench import Bench
from bench.harness.checks import expect_rows
from bench.harness.loaders import peer, skipprd
from bench.harness.processes import Failure, Run
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison, figures
from bench.harness.turns import in_turns, repeated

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
            return {name: loaders[name]()}
        except Failure:
            # Anywhere else, a failure is a fault of the benchmark or of skipprd, and no result.
            if workload != "drift" or name not in PEERS:
                raise
            failed.add(name)
            return {}

    runs = repeated(bench, *(partial(turn, name) for name in bench.chosen(loaders)))
    ours = runs["skipprd"]
    cells = {name: figures(run, ours) for name, run in runs.items()} | dict.fromkeys(
        failed, "fails"
    )
    return [[figures(ours), *(cells.get(name, "") for name in PEERS)]]


def tenfold(workload: str, bench: Bench) -> list[Row]:
    data = bench.data(workload, times=10)
    check = partial(expect_rows, rows=data.rows)
    loaders = {
        "skipprd": skipprd(bench, check, data.source),
        "DuckDB": peer(bench, check, "with_duckdb.convert", data.folder),
    }
    return comparison(in_turns(bench, loaders))


SECTION = Section(
    ["Workload", "skipprd", *PEERS],
    {name: Job(f"`{name}`", partial(convert, name)) for name in WORKLOADS},
)
TENFOLD = Section(
    COMPARISON,
    {
        name: Job(f"Ten times `{name}`", partial(tenfold, name), is_slow=name != "events")
        for name in ["events", "trips", "small"]
    },
)
