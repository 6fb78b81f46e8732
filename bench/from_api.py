"""Time `events` from a paged API to Parquet, beside dlt's `rest_api` source.

The API is a process of this script. It has its pages ready in memory, 100 records to each, and
leads from one to the next by a `Link` header.
"""

import argparse
import http.client
import itertools
import os
import shutil
import socketserver
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from run import Result, make_data, measure, summarize

PAGE = 100
CONFIG = """\
pipelines:
  bench: {data_source: api, data_sink: files}
data_sources:
  api: {HttpClient: {url: "${URL}"}}
data_sinks:
  files: {File: {output_dir: "${OUT}"}}
"""
# dlt's nested values are JSON text or structs, and its times are text or timestamps.
CHECKSUM = """\
SELECT count(*), sum(hash(
    id::BIGINT, event_id::TEXT, kind, epoch_ms("at"::TIMESTAMPTZ), amount::DOUBLE, member, note,
    rider::JSON ->> ['id', 'city', 'plan'], (position::JSON ->> ['lat', 'lon'])::DOUBLE[],
    tags::JSON ->> '$[*]', items::JSON ->> '$[*].sku', items::JSON ->> '$[*].quantity'
)) FROM {}
"""


def serve(path: str) -> None:
    """Prints its URL once the pages are ready."""
    records = Path(path).read_bytes().splitlines()
    replies: list[bytes] = []

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            while request := self.rfile.readline():
                while self.rfile.readline().strip():
                    pass
                self.wfile.write(replies[int(request.split()[1].partition(b"page=")[2] or 1) - 1])

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        url, last = f"http://127.0.0.1:{server.server_address[1]}/events", -(-len(records) // PAGE)
        for number in range(1, last + 1):
            body = b"[%s]" % b",".join(records[(number - 1) * PAGE : number * PAGE])
            onward = f'<{url}?page={number + 1}>; rel="next", ' * (number < last)
            head = (
                "HTTP/1.1 200 OK\r\nContent-Type: application/json; charset=utf-8\r\n"
                f'Link: {onward}<{url}?page={last}>; rel="last"\r\n'
                f"X-Total-Count: {len(records)}\r\nContent-Length: {len(body)}\r\n\r\n"
            )
            replies.append(head.encode() + body)
        print(url, flush=True)
        server.serve_forever()


def fetch_seconds(url: str) -> float:
    """For all pages, one after the other, with nothing done to them."""
    connection, start = http.client.HTTPConnection(url.split("/")[2]), time.perf_counter()
    for number in itertools.count(1):
        connection.request("GET", f"/events?page={number}")
        reply = connection.getresponse()
        reply.read()
        if 'rel="next"' not in reply.headers["Link"]:
            break
    connection.close()
    return time.perf_counter() - start


def load_with_dlt(way: str) -> None:
    """Prints the time after imports. It makes no child tables, and normalizes on every core; the
    peak memory is then that of its largest process.

    The way `arrow` spares it that step: code of the user's makes Arrow tables of the records, and
    times then stay text.
    """
    os.environ |= {
        "RUNTIME__DLTHUB_TELEMETRY": "false",
        "NORMALIZE__WORKERS": str(os.cpu_count() if way == "rows" else 1),
        "SOURCES__DATA_WRITER__FILE_MAX_ITEMS": "25000",
        "DATA_WRITER__BUFFER_MAX_ITEMS": "25000",
        "SOURCES__DATA_WRITER__DISABLE_COMPRESSION": "true",
    }
    dlt, rest_api, pyarrow = map(import_module, ["dlt", "dlt.sources.rest_api", "pyarrow"])
    start = time.perf_counter()
    endpoint = {"path": os.environ["URL"], "paginator": "header_link", "data_selector": "$"}
    resource = {"name": "events", "endpoint": endpoint, "max_table_nesting": 0}
    config = {"client": {"base_url": os.environ["URL"]}, "resources": [resource]}
    source = rest_api.rest_api_source(config)

    def tables() -> Iterator[Any]:
        records = iter(source)
        while batch := list(itertools.islice(records, 25_000)):
            yield pyarrow.Table.from_struct_array(pyarrow.array(batch))

    events = dlt.resource(tables) if way == "arrow" else source
    sink = dlt.destinations.filesystem(os.path.abspath("out"))
    dlt.pipeline("bench", "state", destination=sink).run(events, loader_file_format="parquet")
    print(time.perf_counter() - start)


def checksum(table: str) -> str:
    """By another process, since a child's peak memory starts at its parent's."""
    program = "import duckdb, sys; print(duckdb.sql(sys.argv[1]).fetchall())"
    command = [sys.executable, "-c", program, CHECKSUM.format(table)]
    return subprocess.check_output(command, text=True).splitlines()[-1]


def own_process(function: str, argument: str) -> list[str]:
    program = f"import sys; sys.path.insert(0, sys.argv[1]); from from_api import {function}"
    folder = str(Path(__file__).resolve().parent)
    return [sys.executable, "-c", f"{program}; {function}(sys.argv[2])", folder, argument]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path, help="for the data and the state")
    parser.add_argument("--scale", type=float, default=0.3, help="times a million records, up to 1")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    data, rows = make_data(args.folder.resolve(), "events", min(args.scale, 1))
    (records,) = data.iterdir()
    config, work = data.parent / "from-api.yml", data.parent / "work"
    config.write_text(CONFIG)
    dlt = f"dlt {version('dlt')}"
    commands = {
        "skipprd": [str(args.binary.resolve()), "sync", "--once", "--config", str(config)],
        dlt: own_process("load_with_dlt", "rows"),
        f"{dlt} through Arrow": own_process("load_with_dlt", "arrow"),
    }
    results: dict[str, list[Result | None]] = {name: [] for name in commands}
    expected, bare = checksum(f"read_json('{records}')"), []
    server = subprocess.Popen(own_process("serve", str(records)), stdout=subprocess.PIPE, text=True)
    try:
        url = (server.stdout and server.stdout.readline().strip()) or sys.exit("the server failed")
        os.environ |= {"URL": url, "OUT": str(work / "out"), "DATA_DIR": str(work / "state")}
        for _ in range(args.runs):
            bare.append(fetch_seconds(url))
            for name, command in commands.items():
                result = measure(command, data, rows, name != "skipprd")
                results[name].append(result or sys.exit(f"{name} failed, or lost rows"))
                landed = f"read_parquet('{work}/out/**/*.parquet', union_by_name = true)"
                if checksum(landed) != expected:
                    sys.exit(f"{name} landed other values than the API has")
    finally:
        server.kill()
        server.wait()
    shutil.rmtree(work)
    fetch, megabytes = statistics.median(bare), records.stat().st_size / 1e6
    print(f"{rows:,} records, {megabytes:.0f} MB, {PAGE} to a page. All checksums are equal.")
    print(f"the server alone {fetch:.2f} s, {rows / fetch:,.0f} records a second")
    medians = {name: result for name, own in results.items() if (result := summarize(own))}
    for name, result in medians.items():
        ratio = f"; time ratio {result.seconds / medians['skipprd'].seconds:.1f}"
        line = f"{name} {result.seconds:.2f} s, {result.peak_megabytes:.0f} MB"
        print(line + ratio * (name != "skipprd"))


if __name__ == "__main__":
    main()
