"""Time a first sync of 100,000 small files, and a second with nothing new, beside `find`."""

import argparse
import os
import tempfile
from pathlib import Path

from from_postgres import timed

CONFIG = "pipelines: {p: {data_source: files}}\ndata_sources: {files: {File: {path: in}}}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    sync = [str(parser.parse_args().binary.resolve()), "sync", "--once"]
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        Path("skippr.yml").write_text(CONFIG)
        for number in range(100_000):
            path = Path(f"in/{number // 1000}/{number}.jsonl")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f'{{"id": {number}}}\n')
        for name, command in [
            ("first", sync),
            ("nothing new", sync),
            ("find", ["find", "in", "-ls"]),
        ]:
            print("{}: {:.2f} s, {:.0f} MB".format(name, *timed(command)))


if __name__ == "__main__":
    main()
