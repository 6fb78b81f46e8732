"""A folder with a config of one pipeline, `bench`, in which skipprd runs."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from typing import Any

from bench.harness.bench import Bench
from bench.harness.processes import Run, started, timed

Connector = dict[str, Any]
PARQUET: Connector = {"File": {"output_dir": "out"}}


class Project:
    """It starts empty, and replaces the last project of its `name`."""

    def __init__(
        self,
        bench: Bench,
        source: Connector,
        sink: Connector | None = PARQUET,
        *,
        name: str = "project",
        env: dict[str, str] | None = None,
        **settings: Any,
    ) -> None:
        self.binary, self.folder, self.env = bench.binary, bench.empty_folder(name), env or {}
        pipeline = {"data_source": "source", **settings}
        config = {"pipelines": {"bench": pipeline}, "data_sources": {"source": source}}
        if sink:
            pipeline["data_sink"], config["data_sinks"] = "sink", {"sink": sink}
        (self.folder / "skippr.yml").write_text(json.dumps(config, indent=2))

    def run(self, *words: str, code: int = 0) -> Run:
        return timed([self.binary, *words], self.folder, self.env, code)

    def sync(self) -> Run:
        """The disk is flushed first, so that no `fsync` waits for what came before."""
        os.sync()
        return self.run("sync", "--once")

    @contextlib.contextmanager
    def running(self, *words: str, log: str = "log") -> Iterator["subprocess.Popen[bytes]"]:
        with (
            (self.folder / log).open("w") as file,
            started([self.binary, *words], self.folder, self.env, stdout=file, stderr=file) as sync,
        ):
            yield sync
