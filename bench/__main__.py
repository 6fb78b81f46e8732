"""Times skipprd beside other loaders, and prints the tables of docs/performance.md."""

import argparse
import os
import shutil
import signal
import sys
import time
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
        f"  {name:15}" + " ".join(word + "*" * job.is_slow for word, job in section.jobs.items())
        for name, section in SECTIONS.items()
    ]
    parser = argparse.ArgumentParser(
        "scripts/bench",
        description=__doc__,
        epilog="\n".join(
            ["sections and their jobs (a run with no arguments leaves out those with *):", *listing]
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("section", nargs="?", choices=[*SECTIONS, "all"], metavar="SECTION", help="or `all`")
    add("jobs", nargs="*", metavar="JOB")
    add("--runs", type=int, metavar="N", help="default: up to 5, and fewer of a slow loader")
    add("--scale", type=float, default=1, metavar="F", help="times the usual input, such as 0.01")
    add(
        "--beside",
        default="",
        metavar="PEER",
        help="of several peers, run only this, such as duckdb",
    )
    add("--binary", type=given_path, metavar="PATH", help="a skipprd to use, in place of a build")
    add("--folder", type=given_path, default=TARGET / "bench", help="for the data and the output")
    add("--write", action="store_true", help="put the figures into docs/performance.md")
    add("--page", type=given_path, default=page.PAGE, help="a copy of that page, for --write")
    args = parser.parse_intermixed_args()
    known = SECTIONS[args.section].jobs if args.section in SECTIONS else {}
    if unknown := [job for job in args.jobs if job not in known]:
        parser.error(f"{args.section} has no job {unknown[0]}; --help lists them")
    if args.scale <= 0 or (args.runs is not None and args.runs < 1):
        parser.error("--scale and --runs must be above 0")
    if args.write and args.page == page.PAGE and (args.scale != 1 or args.beside):
        parser.error(
            "the page shows scale 1 and every peer, so --write takes no --scale or --beside"
        )
    if args.binary and not args.binary.is_file():
        parser.error(f"{args.binary} is no file")
    return args


def chosen_jobs(args: argparse.Namespace, section: str) -> list[str]:
    jobs = SECTIONS[section].jobs
    if not args.section:
        return [name for name, job in jobs.items() if not job.is_slow]
    return (args.jobs or list(jobs)) if args.section in (section, "all") else []


def run_section(
    bench: Bench, name: str, section: Section, jobs: list[str], into: Path | None
) -> list[str]:
    """Prints each row when it is ready, and returns the jobs that failed."""
    print(f"\n## {name}\n\n{markdown(section.header, [])}", flush=True)
    failed, start = [], time.monotonic()
    for job in jobs:
        try:
            rows: list[Row] = section.jobs[job].rows(bench)
        except Exception:
            # One job's failure should not cost the figures of all that follow.
            traceback.print_exc()
            failed.append(f"{name} {job}")
            continue
        print(markdown([], rows), flush=True)
        if into:
            page.update(into, name, section, rows)
    print(f"\nThat took {time.monotonic() - start:.0f} s.", flush=True)
    return failed


def main() -> None:
    args = parse_arguments()
    # An exception unwinds the blocks that stop the servers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    binary = args.binary or build("skipprd") / "skipprd"
    bench = Bench(binary, args.folder, args.scale, args.runs, not args.binary, args.beside)
    bench.work.mkdir(parents=True, exist_ok=True)
    failed = []
    for name, section in SECTIONS.items():
        if jobs := chosen_jobs(args, name):
            failed += run_section(bench, name, section, jobs, args.page if args.write else None)
    if failed:
        sys.exit(f"error: these jobs failed: {', '.join(failed)}; their files are in {bench.work}")
    shutil.rmtree(bench.work)


main()
