"""Stream events from Kafka into Postgres, which is down for the middle fifth of the time.

BROKERS, PGHOST, PGPORT, PGUSER and PGDATABASE name servers on this machine.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from confluent_kafka import Producer
from from_kafka import create_topic
from into_postgres import psql
from workloads import events

RATE = 2000
CONFIG = """\
pipelines:
  soak: {data_source: topic, data_sink: db, buffer_threshold_seconds: 10}
data_sources:
  topic: {Kafka: {brokers: "${BROKERS}", topic: "${TOPIC}"}}
data_sinks:
  db:
    Postgres: {host: "${PGHOST}", port: "${PGPORT}", user: "${PGUSER}", database: "${PGDATABASE}"}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--stop", required=True, help="a shell command that stops Postgres")
    parser.add_argument("--start", required=True, help="one that starts it")
    parser.add_argument("--minutes", type=int, default=20)
    args = parser.parse_args()
    topic = os.environ["TOPIC"] = f"soak{int(time.time())}"
    create_topic(topic)
    producer = Producer({"bootstrap.servers": os.environ["BROKERS"], "enable.idempotence": True})
    seconds, start = args.minutes * 60, time.monotonic()
    records = events(random.Random(1), seconds * RATE)
    outage = {seconds * 2 // 5: args.stop, seconds * 3 // 5: args.start}
    with tempfile.TemporaryDirectory() as work:
        Path(work, "skippr.yml").write_text(CONFIG)
        sync = subprocess.Popen(
            [args.binary.resolve(), "sync"],
            cwd=work,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for second in range(seconds):
            if second in outage:
                subprocess.run(outage[second], shell=True, check=True)
            for record in itertools.islice(records, RATE):
                producer.produce(topic, json.dumps(record))
            producer.flush()
            if second % 60 == 59:
                pages = int(Path(f"/proc/{sync.pid}/statm").read_text().split()[1])
                megabytes, files = (
                    pages * os.sysconf("SC_PAGE_SIZE") / 1e6,
                    len(list(Path(work).rglob("*"))),
                )
                print(f"minute {second // 60 + 1}: {megabytes:.0f} MB, {files} files", flush=True)
            time.sleep(max(0, start + second + 1 - time.monotonic()))
        time.sleep(30)
        sync.terminate()
        sync.wait()
    query = f"SELECT count(*), count(DISTINCT id) FROM kafka_{topic}"
    counts = subprocess.check_output([*psql(query), "-At"], text=True).strip()
    if counts != f"{seconds * RATE}|{seconds * RATE}":
        sys.exit(f"sent {seconds * RATE}, but rows|ids are {counts}")
    print(f"all {seconds * RATE:,} records landed once")


if __name__ == "__main__":
    main()
