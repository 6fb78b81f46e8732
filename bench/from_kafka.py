"""Time `events` from Kafka to Parquet, beside `kcat` discarding the same messages.

BROKERS names a broker on this machine. Its topic `skippr-bench` is made and filled once.
`kcat` must be on the PATH; Debian has a package of that name.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
from pathlib import Path

from confluent_kafka import KafkaException, admin
from from_postgres import timed
from run import make_data, measure

TOPIC = "skippr-bench"
# Both take about a second, which the noise of a shared machine moves by a third.
TURNS = 15
CONFIG = """\
pipelines:
  bench: {data_source: topic, data_sink: files}
data_sources:
  topic: {Kafka: {brokers: "${BROKERS}", topic: skippr-bench, mode: batch}}
data_sinks:
  files: {File: {output_dir: "${OUT}"}}
"""


def create_topic(name: str) -> None:
    client = admin.AdminClient({"bootstrap.servers": os.environ["BROKERS"]})
    client.create_topics([admin.NewTopic(name, 4, 1)], operation_timeout=30)[name].result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path, help="for the data and the state")
    args = parser.parse_args()
    data, rows = make_data(args.folder.resolve(), "events", 1)
    kcat = ["kcat", "-b", os.environ["BROKERS"], "-t", TOPIC]
    with contextlib.suppress(KafkaException):
        create_topic(TOPIC)
        subprocess.run([*kcat, "-P", "-l", next(data.iterdir())], check=True)
    config, work = data.parent / "from-kafka.yml", data.parent / "work"
    config.write_text(CONFIG)
    os.environ |= {"OUT": str(work / "out"), "DATA_DIR": str(work / "state")}
    sync, turns = [str(args.binary.resolve()), "sync", "--once", "--config", str(config)], []
    # With its default queue, kcat would pause for a second each time that it is full.
    bare = [*kcat, "-C", "-q", "-c", str(rows), "-f", "", "-X", f"queued.min.messages={rows}"]
    for _ in range(TURNS):
        ours = measure(sync, data, rows, False) or sys.exit("the sync failed")
        turns.append(
            (
                ours.seconds,
                ours.peak_megabytes,
                timed([*bare, "-X", "queued.max.messages.kbytes=1000000"])[0],
            )
        )
    own, peak, peer = map(statistics.median, zip(*turns, strict=True))
    print(f"skipprd {own:.2f} s, {peak:.0f} MB; kcat {peer:.2f} s; rate ratio {peer / own:.2f}")


if __name__ == "__main__":
    main()
