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

    def finish(self, count):
        """Returns the rows that each has committed."""
        running, rows = (
            [self.start(own, count, "--once", "--output", "json") for own in range(count)],
            [],
        )
        for worker in running:
            events, errors = worker.communicate(timeout=180)
            assert worker.returncode == 0, events + errors
            rows.append(json.loads(events.splitlines()[-1])["total_rows"])
        return rows
