"""Beside dlt, whose runs take minutes."""

from functools import partial

from bench.harness.bench import Bench
from bench.harness.checks import expect_rows
from bench.harness.loaders import peer, skipprd
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison
from bench.harness.turns import in_turns


def convert(workload: str, bench: Bench) -> list[Row]:
    data = bench.data(workload)
    check = partial(expect_rows, rows=data.rows)
    loaders = {
        "skipprd": skipprd(bench, check, data.source),
        "dlt": peer(bench, check, "with_dlt.convert", data.folder),
    }
    return comparison(in_turns(bench, loaders))


SECTION = Section(
    COMPARISON,
    {
        name: Job(f"`{name}`", partial(convert, name), is_slow=True)
        for name in ["events", "trips", "small"]
    },
)
