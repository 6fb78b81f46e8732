"""Corrections to a folder of Parquet that 100 syncs have filled, each from one CSV file."""

import os
from functools import partial

from bench.harness.bench import Bench
from bench.harness.checks import expect, query
from bench.harness.processes import Run
from bench.harness.project import Project
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison
from bench.harness.turns import repeated

ROWS_PER_FILE = 100_000
PAYMENTS = """SELECT range AS id, (hash(range) % 5000)::BIGINT AS fee,
    'shop ' || hash(range, 1) % 200 AS shop, TIMESTAMP '2026-01-01' + to_seconds(range) AS paid_at,
    hash(range, 2) % 10000 / 100 AS km, md5(range::VARCHAR)[:12] AS receipt FROM range({}, {})"""


def correct(is_widening: bool, bench: Bench) -> list[Row]:
    files, folder = bench.scaled(100, least=2), bench.empty_folder("payments")
    rows = files * ROWS_PER_FILE
    for number in range(files):
        payments = PAYMENTS.format(number * ROWS_PER_FILE, (number + 1) * ROWS_PER_FILE)
        query(f"COPY ({payments}) TO '{folder}/{number:03}.csv'")

    def turn() -> dict[str, Run]:
        at_once = Project(bench, {"File": {"path": str(folder)}}).sync()
        project = Project(bench, {"File": {"path": "in"}})
        (project.folder / "in").mkdir()
        for path in sorted(folder.iterdir()):
            os.link(path, project.folder / "in" / path.name)
            project.run("sync", "--once")
        if is_widening:
            (project.folder / "in/wider.csv").write_text(f"id,fee\n{rows},12.5\n")
            ours, expected = project.sync(), (rows + 1, rows + 1, "DOUBLE")
        else:
            os.sync()
            ours = project.run("reload", "-p", "bench", "--input", f"{files // 2:03}.csv", "--yes")
            expected = (rows, rows, "BIGINT")
        found = "SELECT count(*), count(DISTINCT id), typeof(any_value(fee))"
        expect(
            "the lake", query(f"{found} FROM '{project.folder}/out/bench/*.parquet'"), [expected]
        )
        return {"skipprd": ours, "Loading all files in one sync": at_once}

    return comparison(repeated(bench, turn))


SECTION = Section(
    COMPARISON,
    {
        "reload": Job("`reload` of one file", partial(correct, False)),
        "widen": Job("Widening a column in every file", partial(correct, True)),
    },
)
