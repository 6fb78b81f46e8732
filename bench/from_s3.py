"""Time `small` from a bucket, beside the same from local disk plus a bare parallel download.

AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY name a store on this machine, such as
MinIO. Its bucket `skippr-bench` is made and filled.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from run import make_data, measure

CONFIG = """\
pipelines:
  bench: {data_source: bucket, data_sink: files}
data_sources:
  bucket: {S3: {s3_bucket: skippr-bench}}
data_sinks:
  files: {File: {output_dir: "${OUT}"}}
"""


def curl(transfers: list[str], *options: str) -> float:
    """Seconds for the transfers, which are lines of curl's config, 32 at a time."""
    login = f'user = "{os.environ["AWS_ACCESS_KEY_ID"]}:{os.environ["AWS_SECRET_ACCESS_KEY"]}"'
    command = ["curl", "--no-progress-meter", "--parallel", "--parallel-max", "32", "--config", "-"]
    command += [
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "-H",
        "x-amz-content-sha256: UNSIGNED-PAYLOAD",
    ]
    start = time.perf_counter()
    config = "\n".join([login, *transfers])
    subprocess.run(
        [*command, *options], input=config, text=True, check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path, help="for the data and the state")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    data, rows = make_data(args.folder.resolve(), "small", 1)
    bucket = f"{os.environ['AWS_ENDPOINT_URL']}/skippr-bench"
    urls = {file: f'url = "{bucket}/{file.name}"' for file in data.iterdir()}
    curl([f'url = "{bucket}"'], "-X", "PUT")
    curl([f'{url}\nupload-file = "{file}"' for file, url in urls.items()], "--fail")
    config, work = data.parent / "from-s3.yml", data.parent / "work"
    config.write_text(CONFIG)
    os.environ |= {"OUT": str(work / "out"), "DATA_DIR": str(work / "state")}
    sync = [str(args.binary.resolve()), "sync", "--once"]
    turns, peak = [], 0.0
    for _ in range(args.runs):
        local = measure(sync, data, rows, False)
        remote = measure([*sync, "--config", str(config)], data, rows, False)
        if not (local and remote):
            sys.exit("a sync failed")
        turns.append((remote.seconds, local.seconds, curl(list(urls.values()), "--fail")))
        peak = max(peak, remote.peak_megabytes)
    shutil.rmtree(work)
    own, disk, download = map(statistics.median, zip(*turns, strict=True))
    print(f"bucket {own:.2f} s, {peak:.0f} MB; disk {disk:.2f} s; curl {download:.2f} s")
    print(f"time ratio to the sum of the two: {own / (disk + download):.2f}")


if __name__ == "__main__":
    main()
