"""A local MinIO as the source, and as the log that workers share."""

import contextlib
import time
from functools import partial

from bench.harness.bench import Bench
from bench.harness.checks import expect, expect_rows
from bench.harness.loaders import skipprd
from bench.harness.processes import Run, timed
from bench.harness.project import Project
from bench.harness.servers import minio
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison
from bench.harness.turns import in_turns
from bench.workloads import generate


def from_bucket(bench: Bench) -> list[Row]:
    data = bench.data("small")
    check = partial(expect_rows, rows=data.rows)
    with minio(bench) as (s3, env):
        config = [f'user = "{env["AWS_ACCESS_KEY_ID"]}:{env["AWS_SECRET_ACCESS_KEY"]}"']
        for path in data.folder.iterdir():
            s3.put_object(Bucket="bench", Key=path.name, Body=path.read_bytes())
            config.append(
                f'url = "{env["AWS_ENDPOINT_URL"]}/bench/{path.name}"\noutput = /dev/null'
            )
        folder = bench.empty_folder("curl")
        (folder / "config").write_text("\n".join(config))
        curl = ["curl", "--fail", "--fail-early", "--parallel", "--parallel-max", "32"]
        curl += ["--config", "config", "--aws-sigv4", f"aws:amz:{env['AWS_REGION']}:s3"]
        curl += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        from_disk = skipprd(bench, check, data.source)
        loaders = {
            "skipprd": skipprd(bench, check, {"S3": {"s3_bucket": "bench"}}, env=env),
            "The same from disk, plus a parallel `curl`": lambda: Run(
                from_disk().seconds + timed(curl, folder).seconds
            ),
        }
        return comparison(in_turns(bench, loaders))


def commit_rate(workers: int, bench: Bench) -> list[Row]:
    """Each commit holds one small file."""
    data = generate(bench.folder, "tiny", bench.scaled(800, least=32))
    with minio(bench) as (_, env), contextlib.ExitStack() as stack:
        project = Project(
            bench,
            data.source,
            None,
            env=env | {"SKIPPR_S3_BUCKET": "bench"},
            buffer_threshold_bytes=1,
            limits={"first_load_bytes": 1},
        )
        sync = ["sync", "--once", "--wal-storage", "clustered", "--log", "info", "--worker"]
        start = time.perf_counter()
        processes = [
            stack.enter_context(project.running(*sync, f"{at}/{workers}", log=f"{at}.log"))
            for at in range(workers)
        ]
        expect("the workers' exit codes", {process.wait() for process in processes}, {0})
        seconds = time.perf_counter() - start
    commits = [log.read_text().count(": committed ") for log in project.folder.glob("*.log")]
    return [[f"{sum(commits) / seconds:.0f}", f"{min(commits) / sum(commits):.0%}"]]


SOURCE = Section(COMPARISON, {"small": Job("`small` from MinIO to Parquet", from_bucket)})
WORKERS = Section(
    ["Workers", "Commits a second, in all", "The smallest share"],
    {str(count): Job(str(count), partial(commit_rate, count)) for count in (1, 8)},
)
