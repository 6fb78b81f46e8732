"""Load input at and past each stated limit, under a cap on memory and on time."""

import argparse
import bz2
import gzip
import io
import itertools
import json
import lzma
import os
import resource
import shutil
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

# It counts address space that is reserved, which is well above what is used.
MEMORY_CAP_BYTES = 4 << 30
CPU_CAP_SECONDS = 120
MIB = 1 << 20
CONFIG = """\
pipelines:
  p: {{data_source: s, transform: {{{transform}}}}}
data_sources:
  s: {{File: {{path: input}}}}
"""
GOOD = b'{"id":1}\n'


@dataclass
class Case:
    name: str
    parts: Callable[[], Iterable[bytes]]
    rows: int
    dead_letters: int = 0
    transform: str = ""


def filler(mebibytes: int, unit: bytes = b"x") -> Iterator[bytes]:
    return itertools.repeat(unit * (MIB // len(unit)), mebibytes)


def around(start: bytes, middle: Iterable[bytes], end: bytes) -> Iterator[bytes]:
    return itertools.chain([start], middle, [end])


LINE = b'{"id":1,"s":"' + b"x" * 1008 + b'"}\n'


def packed(compress: Callable[[bytes], bytes]) -> Iterator[bytes]:
    """2 GiB, as members of 64 MiB."""
    return itertools.repeat(compress(b"".join(filler(64, LINE))), 32)


def zipped() -> Iterator[bytes]:
    out = io.BytesIO()
    with (
        zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("a.jsonl", "w", force_zip64=True) as member,
    ):
        member.writelines(filler(2048, LINE))
    yield out.getvalue()


def numbered(template: bytes, count: int) -> Iterator[bytes]:
    return (template % number for number in range(count))


def wide_header() -> bytes:
    return b",".join(numbered(b"c%d", 1500)) + b"\n"


CASES = [
    Case("A record of 63 MiB", lambda: around(b'{"s":"', filler(63), b'"}\n' + GOOD), 2),
    Case(
        "A record of 63 MiB of numbers", lambda: around(b'{"a":[', filler(63, b"1,"), b"1]}\n"), 1
    ),
    Case("A JSON record of 1 GiB", lambda: around(b'{"s":"', filler(1024), b'"}\n' + GOOD), 1, 1),
    Case("A CSV cell of 1 GiB", lambda: around(b"a,b\nx,1\n", filler(1024), b",2\ny,3\n"), 2, 1),
    Case(
        "An XML record of 1 GiB",
        lambda: around(b'<r><o a="1"/><o>', filler(1024), b"</o></r>"),
        1,
        1,
    ),
    Case(
        "10 million levels of JSON", lambda: around(b'{"a":', filler(10, b"["), b"\n" + GOOD), 1, 1
    ),
    Case(
        "2 million levels of XML",
        lambda: around(b'<r><o a="1"/><o>', filler(8, b"<ab>"), b"</o></r>"),
        1,
        1,
    ),
    Case(
        "A million keys in a record",
        lambda: around(b"{", numbered(b'"k%d":1,', 10**6), b'"z":1}\n' + GOOD),
        1,
        1,
    ),
    Case(
        "A new key in each of 100,000 records",
        lambda: numbered(b'{"k%d":1}\n', 10**5),
        1500,
        98_500,
    ),
    Case(
        "1,500 columns, and a million rows of one cell",
        lambda: [wide_header() * 2, b"x\n" * 10**6],
        10**6 + 1,
    ),
    Case(
        "A new namespace in each of 500,000 records",
        lambda: numbered(b'{"k":"n%d"}\n', 500_000),
        1000,
        499_000,
        "namespace_fields: k",
    ),
    Case("2 GiB as gzip", lambda: packed(gzip.compress), 2 << 20),
    Case("2 GiB as bzip2", lambda: packed(bz2.compress), 2 << 20),
    Case("2 GiB as xz", lambda: packed(lzma.compress), 2 << 20),
    Case("2 GiB as zip", zipped, 2 << 20),
]


def cap() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_CAP_SECONDS, CPU_CAP_SECONDS))


def write_input(case: Case, path: Path) -> None:
    """In a child, since the peak memory of a process starts at that of its parent."""
    if os.fork() == 0:
        with path.open("wb") as file:
            file.writelines(case.parts())
        os._exit(0)
    os.wait()


def run(case: Case, binary: Path, work: Path) -> bool:
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    (work / "skippr.yml").write_text(CONFIG.format(transform=case.transform))
    write_input(case, work / "input")
    start, command = time.perf_counter(), [str(binary), "sync", "--once", "--output", "json"]
    with (work / "said").open("w") as said:
        process = subprocess.Popen(
            command, cwd=work, stdout=said, stderr=subprocess.DEVNULL, preexec_fn=cap
        )
        _, status, usage = os.wait4(process.pid, 0)
    seconds, size = time.perf_counter() - start, (work / "input").stat().st_size
    last = json.loads((work / "said").read_text().splitlines()[-1])
    found = (status, last.get("total_rows"), last.get("dead_letters"))
    is_right = found == (0, case.rows, case.dead_letters)
    outcome = "" if is_right else f" wrong: {found}"
    figures = f"{size / 1e6:.2f} MB | {seconds:.1f} s | {usage.ru_maxrss * 1024 / 1e6:.0f} MB"
    print(f"| {case.name} | {figures} |{outcome}", flush=True)
    shutil.rmtree(work)
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path, help="takes one input at a time")
    args = parser.parse_args()
    print("| Input | Size | Time | Peak memory |\n|---|---|---|---|", flush=True)
    outcomes = [run(case, args.binary.resolve(), args.folder / "limits") for case in CASES]
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
