"""A load that outlasts its first lease."""

import time

from conftest import ids, wait_for


def test_worker_keeps_its_load_for_as_long_as_it_lives(project, bucket, workers):  # noqa: F811
    project.env["SKIPPR_AWS_TIMEOUT_SECONDS"] = "120"
    bucket.configure(sync_frequency_seconds=1)
    project.write("a.jsonl", ids(1))
    puts = []

    def hang_at_first(request):
        if request.command == "PUT" and "/out/" in request.path:
            puts.append(request.path)
            return "hang" if len(puts) == 1 else None

    bucket.proxy.fault = hang_at_first
    first = workers.start(0, 1)
    wait_for(lambda: puts)
    workers.start(1, 2)
    time.sleep(45)
    assert len(puts) == 1
    first.kill()
    wait_for(lambda: bucket.rows() == [{"id": 1}])
