"""Time `Session.sync` beside the binary, and `Session.write` of dicts beside dlt.

It needs the package and `dlt[parquet]` installed.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

from run import make_data, measure


def in_this_process(job: str, data: Path) -> None:
    """Prints the seconds of the call alone."""
    import skippr

    session = skippr.Session(skippr.Config.discover().get_pipeline("bench"))
    files = [] if job == "sync" else data.iterdir()
    records = [json.loads(line) for file in files for line in file.open()]
    start = time.perf_counter()
    if job == "sync":
        session.sync(once=True)
    elif job == "write":
        session.write(records)
    else:
        import dlt

        start, destination = (
            time.perf_counter(),
            dlt.destinations.filesystem(str(Path("out").absolute())),
        )
        pipeline = dlt.pipeline("bench", pipelines_dir="state", destination=destination)
        # Nested values stay in their rows, as ours do.
        pipeline.run(
            dlt.resource(records, name="rows", max_table_nesting=0), loader_file_format="parquet"
        )
    print(time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path, help="for the data and the state")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    data, rows = make_data(args.folder.resolve(), "events", 1)
    if args.job:
        return in_this_process(args.job, data)

    def seconds(job: str) -> float:
        own = [
            "env",
            "RUNTIME__DLTHUB_TELEMETRY=false",
            sys.executable,
            __file__,
            "-",
            str(data.parent),
            "--job",
            job,
        ]
        command = [str(args.binary.resolve()), "sync", "--once"] if job == "binary" else own
        result = measure(command, data, rows, job != "binary")
        return result.seconds if result else sys.exit(f"{job} failed")

    for ours, peer, runs in [("sync", "binary", 5), ("write", "dlt", 1)]:
        turns = [(seconds(ours), seconds(peer)) for _ in range(runs)]
        own, other = map(statistics.median, zip(*turns, strict=True))
        print(f"Session.{ours} {own:.2f} s; {peer} {other:.2f} s; speed ratio {other / own:.2f}×")


if __name__ == "__main__":
    main()
