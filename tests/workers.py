"""The workers of a cluster, as processes."""

import json
import subprocess


class Workers:
    def __init__(self, project):
        self.project = project

    def start(self, index, count, *flags):
        """Each has a folder of its own, as on another machine."""
        env = {**self.project.env, "DATA_DIR": f"machine-{index}"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return self.project.start("sync", "--worker", f"{index}/{count}", *flags, env=env, **pipes)

    def start_once(self, index, count):
        return self.start(index, count, "--once", "--output", "json")

    def rows_of(self, worker):
        """Waits for one from `start_once`, and returns the rows that it has committed."""
        events, errors = worker.communicate(timeout=180)
        assert worker.returncode == 0, events + errors
        return json.loads(events.splitlines()[-1])["total_rows"]

    def finish(self, count):
        running = [self.start_once(own, count) for own in range(count)]
        return [self.rows_of(worker) for worker in running]
