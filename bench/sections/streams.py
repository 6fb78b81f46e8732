"""From a Kafka broker."""

import itertools
import json
import os
import random
import time
from pathlib import Path

from confluent_kafka import Producer

from bench.harness.bench import Bench
from bench.harness.checks import EVENTS, expect, expect_values, parquet_in, wait_until
from bench.harness.loaders import skipprd
from bench.harness.processes import timed
from bench.harness.project import Project
from bench.harness.servers import kafka, kcat, postgres
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison
from bench.harness.turns import in_turns
from bench.workloads import events

SOAK_RATE = 2000


def drain(bench: Bench) -> list[Row]:
    data = bench.data("events")

    def check(folder: Path) -> None:
        expect_values(parquet_in(folder), data, EVENTS)

    with kafka(bench) as broker:
        for path in data.folder.iterdir():
            timed([*kcat(broker), "-P", "-l", path], data.folder)
        discard = [*kcat(broker), "-C", "-q", "-o", "beginning", "-c", str(data.rows), "-f", ""]
        # With its default queue, kcat would pause for a second each time that it is full.
        discard += [
            "-X",
            "queued.min.messages=10000000",
            "-X",
            "queued.max.messages.kbytes=1000000",
        ]
        # A broker is slow until Java has compiled its busy paths.
        timed(discard, data.folder)
        source = {"Kafka": {"brokers": broker, "topic": "bench", "mode": "batch"}}
        loaders = {
            "skipprd": skipprd(bench, check, source),
            "`kcat`, which discards them": lambda: timed(discard, data.folder).time_only(),
        }
        return comparison(in_turns(bench, loaders))


def soak(bench: Bench) -> list[Row]:
    seconds = bench.scaled(20 * 60, least=5)
    total, memory, files = seconds * SOAK_RATE, [], []
    records = events(random.Random(1), total)
    with kafka(bench) as broker, postgres() as sink:
        source = {"Kafka": {"brokers": broker, "topic": "bench"}}
        project = Project(bench, source, sink.connector(), buffer_threshold_seconds=10)
        producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True})
        outage = {seconds * 2 // 5: sink.stop, seconds * 3 // 5: sink.start}
        with project.running("sync") as sync:
            start = time.monotonic()
            for second in range(seconds):
                if second in outage:
                    outage[second]()
                for record in itertools.islice(records, SOAK_RATE):
                    producer.produce("bench", json.dumps(record))
                producer.flush()
                if second % 60 == 59 or second == seconds - 1:
                    pages = int(Path(f"/proc/{sync.pid}/statm").read_text().split()[1])
                    memory.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
                    files.append(sum(1 for _ in project.folder.rglob("*")))
                time.sleep(max(0, start + second + 1 - time.monotonic()))

            def has_caught_up() -> bool:
                expect("the sync's exit code", sync.poll(), None)
                is_there = sink.sql("SELECT to_regclass('kafka_bench')") != [(None,)]
                return is_there and sink.sql("SELECT count(*) FROM kafka_bench")[0][0] >= total

            wait_until("all events have landed", has_caught_up, pause=1)
        counts = sink.sql("SELECT count(*), count(DISTINCT id) FROM kafka_bench")
        expect("rows and ids", counts, [(total, total)])
    ranges = [f"{min(memory):.0f} to {max(memory):.0f} MB", f"{min(files)} to {max(files)}"]
    return [[f"{total:,}", *ranges]]


SECTION = Section(COMPARISON, {"events": Job("`events` from Kafka to Parquet", drain)})
SOAK = Section(
    ["Job", "Landed once", "Memory", "Files of state"],
    {"outage": Job("20 minutes of 2,000 events a second", soak, is_slow=True)},
)
