"""Writes rows into docs/performance.md, between `<!-- bench NAME -->` and `<!-- end -->`."""

import re
from pathlib import Path

from bench.harness.chart import chart
from bench.harness.tables import Row, Section, markdown
from bench.harness.tools import ROOT

PAGE = ROOT / "docs/performance.md"
CHARTED = ["`events`", "`trips`", "`small`"]


def by_job(rows: list[Row]) -> dict[str, list[Row]]:
    jobs: dict[str, list[Row]] = {}
    label = ""
    for row in rows:
        label = row[0] or label
        jobs.setdefault(label, []).append(row)
    return jobs


def update(page: Path, name: str, section: Section, new_rows: list[Row]) -> None:
    """The other jobs of the section keep the rows that the page has, if it has any."""
    text = page.read_text(encoding="utf-8")
    block = re.search(f"<!-- bench {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
    if not block:
        raise SystemExit(f"error: {page} has no place marked <!-- bench {name} -->")
    lines = block[1].strip().splitlines()[2:]
    old_rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    known = by_job(old_rows) | by_job(new_rows)
    rows = [row for job in section.jobs.values() for row in known.get(job.label, [])]
    # Without the blank lines, some renderers take the table and a marker for one block.
    table = f"\n{markdown(section.header, rows)}\n\n"
    page.write_text(text[: block.start(1)] + table + text[block.end(1) :], encoding="utf-8")
    if name == "files":
        draw(page.with_name("speed.svg"), section.header, rows)


def draw(path: Path, header: Row, rows: list[Row]) -> None:
    times = {
        row[0].strip("`"): {
            loader: float(cell.split()[0])
            for loader, cell in zip(header[1:], row[1:], strict=True)
            if cell[:1].isdigit()
        }
        for row in rows
        if row[0] in CHARTED
    }
    path.write_text(chart(times))
