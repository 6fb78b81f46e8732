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
BUDGET_SECONDS = 8
# Nor does a peer that takes this many times as long as the fastest peer.
OUTPACED = 1.5

Loader = Callable[[], Run]
Turn = Callable[[], dict[str, Run]]


def repeated(bench: Bench, *turns: Turn) -> dict[str, Run]:
    """Each turn gives one or more named runs. Alternating spreads a busy moment over all."""
    runs: dict[str, list[Run]] = defaultdict(list)
    spent = dict.fromkeys(turns, 0.0)
    for _ in range(bench.runs or DEFAULT_RUNS):
        latest = {}
        for turn in turns:
            start = time.monotonic()
            latest[turn] = turn()
            spent[turn] += time.monotonic() - start
            for name, run in latest[turn].items():
                runs[name].append(run)
        if not bench.runs:
            close = contenders(runs)
            turns = tuple(
                turn
                for turn in turns
                if spent[turn] < BUDGET_SECONDS and close & latest[turn].keys()
            )
    return {name: summary(its_runs) for name, its_runs in runs.items()}


def contenders(runs: dict[str, list[Run]]) -> set[str]:
    """skipprd, and the peers that may yet turn out to be the fastest."""
    best = {name: min(run.seconds for run in runs[name]) for name in runs.keys() - {"skipprd"}}
    return {"skipprd", *(name for name in best if best[name] <= OUTPACED * min(best.values()))}


def in_turns(bench: Bench, loaders: dict[str, Loader]) -> dict[str, Run]:
    def turn(name: str) -> dict[str, Run]:
        return {name: loaders[name]()}

    return repeated(bench, *(partial(turn, name) for name in bench.chosen(loaders)))


def summary(runs: list[Run]) -> Run:
    peaks = [run.peak_megabytes for run in runs if run.peak_megabytes]
    seconds = statistics.median(run.seconds for run in runs)
    return replace(runs[0], seconds=seconds, peak_megabytes=max(peaks, default=None))
