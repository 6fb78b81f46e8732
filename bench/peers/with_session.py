"""Our own Python package, which is timed as its peer is."""

import json
import time

import skippr

from bench.peers import only_file


def sync(_: str) -> None:
    skippr.Session(skippr.Config.discover().get_pipeline("bench")).sync(once=True)


def write(folder: str) -> float:
    session = skippr.Session(skippr.Config.discover().get_pipeline("bench"))
    with open(only_file(folder), "rb") as lines:
        records = list(map(json.loads, lines))
    start = time.perf_counter()
    session.write(records)
    return time.perf_counter() - start
