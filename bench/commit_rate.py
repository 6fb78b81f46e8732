"""Count the commits a second that workers make on one log, when each commit holds one small file.

SKIPPR_S3_BUCKET and the AWS variables name a bucket on this machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILES = 800
CONFIG = """\
pipelines:
  {name}:
    data_source: files
    buffer_threshold_bytes: 1
    limits: {{first_load_bytes: 1}}
data_sources:
  files: {{File: {{path: in}}}}
"""


def run(binary: Path, work: Path, count: int) -> None:
    (work / "skippr.yml").write_text(CONFIG.format(name=f"rate{time.time_ns()}"))
    sync, start = (
        [str(binary), "sync", "--once", "--wal-storage", "clustered", "--log", "info"],
        time.perf_counter(),
    )
    logs = [work / f"{index}.log" for index in range(count)]
    workers = [
        subprocess.Popen(
            [*sync, "--worker", f"{index}/{count}"],
            cwd=work,
            stdout=subprocess.DEVNULL,
            stderr=log.open("w"),
        )
        for index, log in enumerate(logs)
    ]
    if any([worker.wait() for worker in workers]):
        sys.exit("a worker failed")
    seconds, commits = (
        time.perf_counter() - start,
        [log.read_text().count(": committed ") for log in logs],
    )
    print(f"{count} workers: {sum(commits) / seconds:.0f} commits a second, by worker {commits}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    binary = parser.parse_args().binary.resolve()
    with tempfile.TemporaryDirectory() as work:
        os.mkdir(f"{work}/in")
        for number in range(FILES):
            Path(work, f"in/{number}.jsonl").write_text(f'{{"id": {number}}}\n')
        for count in (1, 8):
            run(binary, Path(work), count)


if __name__ == "__main__":
    main()
