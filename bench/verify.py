"""Time `verify` of an equal table beside its first copy, from Postgres to Postgres and to DuckDB.

PGHOST, PGPORT, PGUSER and PGDATABASE name a server that asks for no password. Its schemas
`skippr_verify` and `skippr_verify_copy` are dropped and made again. It needs the DuckDB library.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from into_postgres import psql

CONFIG = """\
pipelines:
  postgres: {data_source: db, data_sink: copy, write_mode: merge}
  duckdb: {data_source: db, data_sink: file, write_mode: merge}
data_sources:
  db: {Postgres: {connection_string: "${URL}", tables: skippr_verify.orders, cursor: id}}
data_sinks:
  copy: {Postgres: {connection_string: "${URL}", schema: skippr_verify_copy}}
  file: {Duckdb: {path: copy.duckdb}}
"""
TABLE = """DROP SCHEMA IF EXISTS skippr_verify CASCADE; CREATE SCHEMA skippr_verify;
CREATE TABLE skippr_verify.orders AS SELECT i::bigint AS id, i % 100000 AS customer,
    md5(i::text)::uuid AS token, (ARRAY['new', 'paid', 'sent'])[i % 3 + 1] AS status,
    (i % 99991 / 100.0)::numeric(12,2) AS amount, sqrt(i) AS weight, i % 2 = 0 AS is_gift,
    'order ' || md5(i::text) AS note, timestamptz '2026-01-01' + i * interval '1 s' AS placed_at
    FROM generate_series(1, {rows}) AS i;
ALTER TABLE skippr_verify.orders ADD PRIMARY KEY (id)"""


def timed(command: list[str], work: Path, code: int = 0) -> tuple[float, float]:
    """Seconds, and the client's peak memory in MB."""
    subprocess.run(psql("CHECKPOINT"), check=True)
    os.sync()
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=work, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != code:
        sys.exit(f"{' '.join(command[1:])} did not exit with {code}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path, help="for the state and the DuckDB file")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    binary, work = str(args.binary.resolve()), args.folder.resolve() / "verify"
    url = "postgres://{PGUSER}@{PGHOST}:{PGPORT}/{PGDATABASE}".format_map(os.environ)
    os.environ |= {"URL": url, "PGOPTIONS": "-c client_min_messages=warning"}
    subprocess.run(psql(TABLE.format(rows=args.rows)), check=True)
    subprocess.run(psql("VACUUM ANALYZE skippr_verify.orders"), check=True)
    for sink in ("duckdb", "postgres"):
        verify, turns = [binary, "verify", "-p", sink], []
        for _ in range(args.runs):
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir(parents=True)
            (work / "skippr.yml").write_text(CONFIG)
            subprocess.run(psql("DROP SCHEMA IF EXISTS skippr_verify_copy CASCADE"), check=True)
            copy, _ = timed([binary, "sync", "--once", "-p", sink], work)
            turns.append((copy, *timed(verify, work)))
        copy, own, peak = map(statistics.median, zip(*turns, strict=True))
        print(
            f"{sink}: verify {own:.2f} s, {peak:.0f} MB; copy {copy:.2f} s; ratio {own / copy:.2f}"
        )

    subprocess.run(psql("UPDATE skippr_verify_copy.orders SET weight = -weight"), check=True)
    seconds, peak = timed(verify, work, code=1)
    print(f"postgres, with all {args.rows:,} rows different: {seconds:.2f} s, {peak:.0f} MB")


if __name__ == "__main__":
    main()
