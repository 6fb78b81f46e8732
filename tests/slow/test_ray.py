"""A backfill on a Ray cluster of two nodes."""

import os
import signal
import subprocess
import sys
import threading

import pytest
from conftest import ROOT, lines, wait_for

FILES, ROWS = 24, 500
STEPS = {
    "buffer_threshold_bytes": 4000,
    "buffer_threshold_seconds": 0,
    "limits": {"first_load_bytes": 4000},
}


def backfill(project, bucket, database, monkeypatch):
    import ray
    import skippr
    from ray.cluster_utils import Cluster

    for file in range(FILES):
        bucket.put(
            f"in/{file}.jsonl",
            lines(*({"id": file * ROWS + row, f"f{file}": row} for row in range(ROWS))),
        )
    bucket.as_source(sink=database.address, sink_connector="Postgres", **STEPS)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=1, object_store_memory=100 << 20, include_dashboard=False)
    # Set after the nodes have started, so that workers get them from the caller alone.
    for name, value in {**project.env, "SKIPPR_S3_BUCKET": bucket.name}.items():
        if name.startswith(("AWS_", "SKIPPR_", "PASSWORD")):
            monkeypatch.setenv(name, value)
    workers = []

    def kill_halfway():
        wait_for(lambda: database.sql("SELECT to_regclass('p')") != [(None,)])
        wait_for(lambda: database.sql("SELECT count(*) FROM p")[0][0] > FILES * ROWS / 3)
        for node in cluster.list_all_nodes():
            raylet = node.all_processes["raylet"][0].process.pid
            workers.extend(
                subprocess.check_output(["pgrep", "-P", str(raylet), "-f", "^ray::_work"]).split()
            )
        os.kill(int(workers[0]), signal.SIGKILL)

    try:
        ray.init(cluster.address)
        threading.Thread(target=kill_halfway, daemon=True).start()
        pipeline = skippr.Config.load(project.root / "skippr.yml").get_pipeline("p")
        result = skippr.ray.sync(pipeline, workers=2)
        monkeypatch.setenv("PASSWORD", "wrong")
        bucket.put("in/late.jsonl", lines({"id": -1}))
        with pytest.raises(skippr.ConfigError, match="password"):
            skippr.ray.sync(pipeline, workers=2)
    finally:
        ray.shutdown()
        cluster.shutdown()
    assert len(workers) == 2 and 0 < result["total_rows"] < FILES * ROWS
    assert database.sql("SELECT count(*), count(DISTINCT id) FROM p") == [(FILES * ROWS,) * 2]
    counts = ", ".join(f"count(f{file})" for file in range(FILES))
    assert database.sql(f"SELECT {counts} FROM p") == [(ROWS,) * FILES]


if os.environ.get("HAS_ONLY_LOOPBACK"):
    test_backfill = backfill
else:

    def test_backfill_with_a_killed_worker_lands_each_row_once():
        """Ray probes a public address, so the test runs again where there is only loopback."""
        script = 'ip link set lo up && HAS_ONLY_LOOPBACK=1 exec "$@"'
        inner = [sys.executable, "-m", "pytest", "-q", "-n0", "--tb=short", __file__]
        done = subprocess.run(
            ["unshare", "-n", "sh", "-c", script, "sh", *inner], capture_output=True, text=True
        )
        assert "1 passed" in done.stdout, done.stdout + done.stderr
