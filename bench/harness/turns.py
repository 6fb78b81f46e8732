"""Repeats measurements, and sums them up as the median time and the highest peak memory."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from bench.harness.bench import Bench
from bench.harness.processes import Run

DEFAULT_RUNS = 5
# Without `--runs`, a loader gets no further run after this long, with its setup and its checks.
BUDGET_SECONDS = 12

Loader = Callable[[], Run]
Turn = Callable[[], dict[str, Run]]


def repeated(bench: Bench, *turns: Turn) -> dict[str, Run]:
    """Each turn gives one or more named runs. Alternating spreads a busy moment over all."""
    runs, spent = defaultdict(list), [0.0] * len(turns)
    for _ in range(bench.runs or DEFAULT_RUNS):
        for place, turn in enumerate(turns):
            if bench.runs or spent[place] < BUDGET_SECONDS:
                start = time.monotonic()
                for name, run in turn().items():
                    runs[name].append(run)
                spent[place] += time.monotonic() - start
    return {name: summary(its_runs) for name, its_runs in runs.items()}


def in_turns(bench: Bench, loaders: dict[str, Loader]) -> dict[str, Run]:
    def turn(name: str) -> dict[str, Run]:
        return {name: loaders[name]()}

    return repeated(bench, *(partial(turn, name) for name in loaders))


def summary(runs: list[Run]) -> Run:
    peaks = [run.peak_megabytes for run in runs if run.peak_megabytes]
    seconds = statistics.median(run.seconds for run in runs)
    return replace(runs[0], seconds=seconds, peak_megabytes=max(peaks, default=None))
