"""Input at and past each stated limit, under a cap on memory and on time."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from bench.harness.bench import Bench
from bench.harness.checks import expect
from bench.harness.processes import timed
from bench.harness.project import Project
from bench.harness.tables import Job, Row, Section, megabytes, seconds

# 120 seconds of CPU, and 4 GiB of data. That counts address space that is only reserved, too.
CAPPED = f'ulimit -t 120 -d {4 << 20} && exec "$@"'
GOOD = b'{"id":1}\n'
LINE = b'{"id":1,"s":"' + b"x" * 1008 + b'"}\n'


@dataclass
class Input:
    parts: Iterable[bytes]
    rows: int
    dead_letters: int = 0
    transform: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


def mebibyte(bench: Bench) -> int:
    """Below scale 1, the sizes shrink together with `limits.record_bytes`."""
    return bench.scaled(1024) * 1024


def filler(bench: Bench, mebibytes: int, unit: bytes) -> Iterator[bytes]:
    return itertools.repeat(unit * (mebibyte(bench) // len(unit)), mebibytes)


def long_record(
    start: bytes, mebibytes: int, unit: bytes, end: bytes, rows: int, dead_letters: int
) -> Callable[[Bench], Input]:
    return lambda bench: Input([start, *filler(bench, mebibytes, unit), end], rows, dead_letters)


def numbered(template: bytes, count: int) -> Iterator[bytes]:
    return (template % number for number in range(count))


def many_keys(bench: Bench) -> Input:
    keys = numbered(b'"k%d":1,', bench.scaled(10**6, least=2000))
    return Input(itertools.chain([b"{"], keys, [b'"z":1}\n' + GOOD]), 1, 1)


def new_keys(bench: Bench) -> Input:
    count = bench.scaled(10**5, least=2000)
    return Input(numbered(b'{"k%d":1}\n', count), 1500, count - 1500)


def short_rows(bench: Bench) -> Input:
    """So many rows of one cell would pass for a file with no header, unless it is declared."""
    header, count = b",".join(numbered(b"c%d", 1500)) + b"\n", bench.scaled(10**6)
    return Input(
        [header, header.replace(b"c", b"v"), b"x\n" * count], count + 1, options={"header": True}
    )


def new_namespaces(bench: Bench) -> Input:
    count = bench.scaled(500_000, least=2000)
    return Input(numbered(b'{"k":"n%d"}\n', count), 1000, count - 1000, {"namespace_fields": "k"})


def packed(compress: Callable[[bytes], bytes], bench: Bench) -> Input:
    """As members of 64 MiB."""
    member = compress(b"".join(filler(bench, 64, LINE)))
    return Input([member] * 32, 2048 * mebibyte(bench) // len(LINE))


def zipped(bench: Bench) -> Input:
    out = io.BytesIO()
    with (
        zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("a.jsonl", "w", force_zip64=True) as member,
    ):
        member.writelines(filler(bench, 2048, LINE))
    return Input([out.getvalue()], 2048 * mebibyte(bench) // len(LINE))


def load(make: Callable[[Bench], Input], bench: Bench) -> list[Row]:
    bench = replace(bench, scale=min(bench.scale, 1))
    given, limits = make(bench), {"record_bytes": 64 * mebibyte(bench)}
    source = {"File": {"path": "input", **given.options}}
    project = Project(bench, source, None, transform=given.transform, limits=limits)
    with (project.folder / "input").open("wb") as file:
        file.writelines(given.parts)
        size = file.tell()
    sync = [str(bench.binary), "sync", "--once", "--output", "json"]
    run = timed(["bash", "-c", CAPPED, "bash", *sync], project.folder)
    last = json.loads(run.printed.splitlines()[-1])
    found = (last.get("total_rows"), last.get("dead_letters"))
    expect("rows and dead letters", found, (given.rows, given.dead_letters))
    return [[f"{size / 1e6:.2f} MB", seconds(run), megabytes(run.peak_megabytes)]]


XML_START, XML_END = b'<r><o a="1"/><o>', b"</o></r>"
INPUTS: dict[str, tuple[str, Callable[[Bench], Input]]] = {
    "text": ("A record of 63 MiB", long_record(b'{"s":"', 63, b"x", b'"}\n' + GOOD, 2, 0)),
    "numbers": ("A record of 63 MiB of numbers", long_record(b'{"a":[', 63, b"1,", b"1]}\n", 1, 0)),
    "json": ("A JSON record of 1 GiB", long_record(b'{"s":"', 1024, b"x", b'"}\n' + GOOD, 1, 1)),
    "csv": ("A CSV cell of 1 GiB", long_record(b"a,b\nx,1\n", 1024, b"x", b",2\ny,3\n", 2, 1)),
    "xml": ("An XML record of 1 GiB", long_record(XML_START, 1024, b"x", XML_END, 1, 1)),
    "deep-json": ("10 million levels of JSON", long_record(b'{"a":', 10, b"[", b"\n" + GOOD, 1, 1)),
    "deep-xml": ("2 million levels of XML", long_record(XML_START, 8, b"<ab>", XML_END, 1, 1)),
    "keys": ("A million keys in a record", many_keys),
    "new-keys": ("A new key in each of 100,000 records", new_keys),
    "short-rows": ("1,500 columns, and a million rows of one cell", short_rows),
    "namespaces": ("A new namespace in each of 500,000 records", new_namespaces),
    "gzip": ("2 GiB as gzip", partial(packed, gzip.compress)),
    "bzip2": ("2 GiB as bzip2", partial(packed, bz2.compress)),
    "xz": ("2 GiB as xz", partial(packed, lzma.compress)),
    "zip": ("2 GiB as zip", zipped),
}
SECTION = Section(
    ["Input", "Size", "Time", "Peak memory"],
    {name: Job(label, partial(load, make)) for name, (label, make) in INPUTS.items()},
)
