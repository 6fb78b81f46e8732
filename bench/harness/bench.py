"""The settings of one run of the benchmark."""

import math
import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from bench.workloads import WORKLOADS, Data, generate


@dataclass
class Bench:
    binary: Path
    folder: Path
    scale: float
    runs: int | None
    may_build: bool
    # Where a job has several peers, only those with this in their name run.
    beside: str

    @property
    def work(self) -> Path:
        """Each process has one to itself, so that several can share the input files."""
        return self.folder / f"work-{os.getpid()}"

    def chosen(self, loaders: Collection[str]) -> list[str]:
        """skipprd, and the peers that `--beside` names. If it names none of them, all run."""
        peers = [name for name in loaders if name != "skipprd"]
        named = [name for name in peers if self.beside.lower() in name.lower()] or peers
        return [name for name in loaders if name == "skipprd" or name in named]

    def scaled(self, count: int, least: int = 1) -> int:
        return max(round(count * self.scale), least)

    def data(self, name: str, times: float = 1) -> Data:
        """Past a workload's usual size its files are copied, since writing them takes minutes."""
        size = self.scale * times
        copies = math.ceil(size)
        rows = max(round(WORKLOADS[name].rows * size / copies), 1)
        return generate(self.folder, name, rows, copies)

    def empty_folder(self, name: str) -> Path:
        folder = self.work / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder
