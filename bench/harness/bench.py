"""The settings of one run of the benchmark."""

import math
import shutil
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

    @property
    def work(self) -> Path:
        return self.folder / "work"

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
