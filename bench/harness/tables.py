"""A section is one table, and each of its jobs gives one or more rows."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.harness.bench import Bench
from bench.harness.processes import Run

Row = list[str]
COMPARISON = ["Job", "skipprd", "Beside", "Which takes", "Speed ratio"]


@dataclass
class Job:
    # The first cell of its first row, by which its rows are found on the page. It describes
    # scale 1.
    label: str
    # Gives the other cells of each row.
    run: Callable[[Bench], list[Row]]
    # A run with no arguments leaves it out, to stay within half an hour.
    is_slow: bool = False

    def rows(self, bench: Bench) -> list[Row]:
        return [["" if at else self.label, *cells] for at, cells in enumerate(self.run(bench))]


@dataclass
class Section:
    header: Row
    jobs: dict[str, Job]


def markdown(header: Row, rows: list[Row]) -> str:
    def line(cells: Row) -> str:
        return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)

    head = [line(header), "|---" * len(header) + "|"] if header else []
    return "\n".join([*head, *map(line, rows)])


def seconds(run: Run) -> str:
    return f"{run.seconds:.2f} s"


def megabytes(size: float | None) -> str:
    return "" if size is None else f"{size:.0f} MB"


def ratio(theirs: Run, ours: Run) -> str:
    """Above 1, skipprd is faster."""
    times = theirs.seconds / ours.seconds
    return f"**{times:.{2 if times < 10 else 0}f}×**"


def figures(run: Run, ours: Run | None = None) -> str:
    time = seconds(run) + (f" ({ratio(run, ours)})" if ours else "")
    sizes = map(megabytes, [run.peak_megabytes, run.output_megabytes])
    return ", ".join([time, *filter(None, sizes)])


def comparison(runs: dict[str, Run]) -> list[Row]:
    """The rows under `COMPARISON`: one for each run but skipprd's, the fastest first."""
    ours = runs["skipprd"]
    others = [(name, run) for name, run in runs.items() if name != "skipprd"]
    others.sort(key=lambda other: other[1].seconds)
    return [
        ["" if at else figures(ours), name, figures(run), ratio(run, ours)]
        for at, (name, run) in enumerate(others)
    ]
