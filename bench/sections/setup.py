"""What the figures were measured on."""

import os
import re
import statistics
import subprocess
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

from bench import workloads
from bench.harness.bench import Bench
from bench.harness.tables import Job, Row, Section
from bench.harness.tools import use

PEERS = """duckdb polars polars-avro polars-hash chdb pyarrow fastavro lxml xml2arrow pandas dlt
    pyiceberg"""


def describe(name: str, bench: Bench) -> list[Row]:
    workload = workloads.WORKLOADS[name]
    return [[f"{bench.scaled(workload.rows):,}", workload.description]]


def processor(_: Bench) -> list[Row]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return [
        [f"{len(os.sched_getaffinity(0))} cores, {models[0] if models else os.uname().machine}"]
    ]


def disk(bench: Bench) -> list[Row]:
    """The mean of the two kinds of `fsync` that a commit has: of a new file, and of its folder."""
    path, turns = bench.empty_folder("probe"), []
    folder = os.open(path, os.O_RDONLY)
    os.sync()
    for number in range(bench.scaled(500, least=10)):
        with (path / str(number)).open("wb", buffering=0) as file:
            file.write(bytes(4096))
            start = time.perf_counter()
            os.fsync(file.fileno())
            os.fsync(folder)
            turns.append((time.perf_counter() - start) / 2)
    os.close(folder)
    return [[f"{1 / statistics.mean(turns):,.0f} `fsync`s a second"]]


def peers(_: Bench) -> list[Row]:
    use("postgres")
    said = subprocess.check_output([f"{os.environ['POSTGRES_BIN']}/postgres", "-V"], text=True)
    packages = (f"{name} {version(name)}" for name in PEERS.split())
    return [[", ".join([*packages, f"Postgres {said.split()[2]}"])]]


WORKLOADS = Section(
    ["Workload", "Rows", "Is"],
    {name: Job(f"`{name}`", partial(describe, name)) for name in workloads.WORKLOADS},
)
MACHINE = Section(
    ["Measured with", ""],
    {
        "processor": Job("Processor", processor),
        "disk": Job("Disk", disk),
        "peers": Job("Peers", peers),
    },
)
