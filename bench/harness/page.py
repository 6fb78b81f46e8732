"""Writes rows into docs/performance.md, between `<!-- bench NAME -->` and `<!-- end -->`."""

import re

from bench.harness.chart import chart
from bench.harness.tables import Row, Section, markdown
from bench.harness.tools import ROOT

PAGE, CHART = ROOT / "docs/performance.md", ROOT / "docs/speed.svg"
CHARTED = ["`events`", "`trips`", "`small`"]


def by_job(rows: list[Row]) -> dict[str, list[Row]]:
    jobs: dict[str, list[Row]] = {}
    label = ""
    for row in rows:
        label = row[0] or label
        jobs.setdefault(label, []).append(row)
    return jobs


def update(name: str, section: Section, new_rows: list[Row]) -> None:
    """The other jobs of the section keep the rows that the page has."""
    text = PAGE.read_text()
    block = re.search(f"<!-- bench {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
    if not block:
        raise SystemExit(f"error: {PAGE} has no place marked <!-- bench {name} -->")
    lines = block[1].strip().splitlines()[2:]
    old_rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    known, blanks = by_job(old_rows) | by_job(new_rows), [""] * (len(section.header) - 1)
    rows = [
        row for job in section.jobs.values() for row in known.get(job.label, [[job.label, *blanks]])
    ]
    table = markdown(section.header, rows)
    PAGE.write_text(f"{text[: block.start(1)]}{table}\n{text[block.end(1) :]}")
    if name == "files":
        draw(section.header, rows)


def draw(header: Row, rows: list[Row]) -> None:
    times = {
        row[0].strip("`"): {
            loader: float(cell.split()[0])
            for loader, cell in zip(header[1:], row[1:], strict=True)
            if cell[:1].isdigit()
        }
        for row in rows
        if row[0] in CHARTED
    }
    CHART.write_text(chart(times))
