"""Times skipprd beside other loaders, and prints the tables of docs/performance.md."""

import argparse
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

from bench.harness import page
from bench.harness.bench import Bench
from bench.harness.tables import Row, Section, markdown
from bench.harness.tools import TARGET, build
from bench.sections import SECTIONS


def given_path(text: str) -> Path:
    """scripts/bench has left the folder in which it was called."""
    return Path(os.environ["BENCH_CALLER"], text).absolute()


def parse_arguments() -> argparse.Namespace:
    listing = [
        f"  {name + '*' * section.is_slow:15}{' '.join(section.jobs)}"
        for name, section in SECTIONS.items()
    ]
    parser = argparse.ArgumentParser(
        "scripts/bench",
        description=__doc__,
        epilog="\n".join(["sections and their jobs (* runs only when named):", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("section", nargs="?", choices=[*SECTIONS, "all"], metavar="SECTION", help="or `all`")
    add("jobs", nargs="*", metavar="JOB")
    add("--runs", type=int, metavar="N", help="default: up to 5, and fewer of a slow loader")
    add("--scale", type=float, default=1, metavar="F", help="times the usual input, such as 0.01")
    add("--binary", type=given_path, metavar="PATH", help="a skipprd to use, in place of a build")
    add("--folder", type=given_path, default=TARGET / "bench", help="for the data and the output")
    add("--write", action="store_true", help="put the figures into docs/performance.md")
    args = parser.parse_args()
    known = SECTIONS[args.section].jobs if args.section in SECTIONS else {}
    if unknown := [job for job in args.jobs if job not in known]:
        parser.error(f"{args.section} has no job {unknown[0]}; --help lists them")
    if args.scale <= 0 or (args.runs is not None and args.runs < 1):
        parser.error("--scale and --runs must be above 0")
    if args.write and args.scale != 1:
        parser.error("the page describes scale 1, so --write takes no --scale")
    if args.binary and not args.binary.is_file():
        parser.error(f"{args.binary} is no file")
    return args


def run_section(
    bench: Bench, name: str, section: Section, jobs: list[str], write: bool
) -> list[str]:
    """Prints each row when it is ready, and returns the jobs that failed."""
    print(f"\n## {name}\n\n{markdown(section.header, [])}", flush=True)
    failed = []
    for job in jobs:
        try:
            rows: list[Row] = section.jobs[job].rows(bench)
        except Exception:
            # One job's failure should not cost the figures of all that follow.
            traceback.print_exc()
            failed.append(f"{name} {job}")
            continue
        print(markdown([], rows), flush=True)
        if write:
            page.update(name, section, rows)
    return failed


def main() -> None:
    args = parse_arguments()
    # An exception unwinds the blocks that stop the servers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    binary = args.binary or build("skipprd") / "skipprd"
    bench = Bench(binary, args.folder, args.scale, args.runs, may_build=not args.binary)
    failed = []
    for name, section in SECTIONS.items():
        if args.section in (name, "all") or not (args.section or section.is_slow):
            failed += run_section(bench, name, section, args.jobs or list(section.jobs), args.write)
    if failed:
        sys.exit(f"error: these jobs failed: {', '.join(failed)}")
    shutil.rmtree(bench.work, ignore_errors=True)


main()
