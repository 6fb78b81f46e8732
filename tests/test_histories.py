"""Whatever has happened to a pipeline, its sink ends up as a fresh load of the final input would.

`SKIPPR_HISTORIES=20` runs that many seeds for each sink.
"""

import json
import os
import random
import subprocess
from decimal import Decimal

import duckdb
import pytest
from conftest import Project

SEEDS = range(int(os.environ.get("SKIPPR_HISTORIES", "1")))
STEPS = 12
# Each needs a wider type than those before it.
FEES = [["100", "7"], ["12.5", "0.25"], ["9007199254740993"], ["0.0625"]]
PARTITIONS = {"transform": {"batch_partition_fields": ["shop"]}}


class Folder:
    def __init__(self, project, ending=None, **settings):
        self.project, self.ending, self.settings = project, ending, settings

    def configure(self, source, **pipeline):
        sink = {"format": self.ending} if self.ending else None
        self.project.configure(source, sink, **self.settings, **pipeline)

    def rows(self):
        if self.ending != "parquet":
            return self.project.rows()
        # Without union_by_name, every file must have the final types.
        files = f"read_parquet('{self.project.root}/out/p/**/*.parquet', hive_partitioning = false)"
        return duckdb.sql(f"FROM {files}").to_arrow_table().to_pylist()


class InBucket:
    def __init__(self, sink, project):
        self.sink, self.project, self.rows = sink, project, sink.rows

    def configure(self, source, **pipeline):
        self.sink.configure(**pipeline)
        path = self.project.root / "skippr.yml"
        text = path.read_text()
        path.write_text(text.replace("path: in", f"path: in\n      repair: {source['repair']}"))


class History:
    """Changes the input at random, and has the pipeline follow. Any command may be killed."""

    def __init__(self, project, sink, mode, seed):
        self.project, self.sink, self.mode = project, sink, mode
        self.rng, self.files, self.width, self.last_id = random.Random(seed), {}, 1, 0
        self.configure(repair=False)

    def configure(self, repair):
        key = {"primary_key": "id", "order_by": "version"} if self.mode == "merge" else {}
        self.sink.configure({"repair": repair}, write_mode=self.mode, lineage=True, **key)

    def run(self, *command):
        while self.rng.random() < 0.5:
            process = self.project.start(*command)
            try:
                process.wait(self.rng.uniform(0.01, 0.4))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self.project.run(*command)

    def sync(self):
        self.run("sync", "--once", "--allow-rewrite", "--allow-shrink")

    def record(self, number=None, version=0, may_be_broken=True):
        self.last_id += number is None
        number, fee = number or self.last_id, self.rng.choice(self.rng.choice(FEES[: self.width]))
        # Only a pipeline that repairs records takes a trailing comma.
        comma = "," if may_be_broken and self.rng.random() < 0.2 else ""
        return (
            f'{{"id": {number}, "version": {version}, "shop": {number % 3}, "fee": {fee}{comma}}}\n'
        )

    def save(self, name):
        self.project.write(name, "".join(self.files[name]))

    def add_files(self):
        for _ in range(self.rng.randint(1, 2)):
            name = f"{len(self.files):02}.jsonl"
            self.files[name] = [self.record(may_be_broken=at > 0) for at in range(4)]
            self.save(name)
        self.sync()

    def append(self):
        name = self.rng.choice(list(self.files))
        self.files[name].append(self.record())
        self.project.append(name, self.files[name][-1])
        self.sync()

    def widen(self):
        self.width += 1
        self.add_files()

    def correct(self):
        name = self.rng.choice(list(self.files))
        records = self.files[name]
        at = self.rng.randrange(1, len(records))
        old = json.loads(records[at].replace(",}", "}"))
        records[at] = self.record(old["id"], old["version"] + 1, may_be_broken=False)
        if self.mode != "merge" and len(records) > 3 and self.rng.random() < 0.5:
            records.pop()
        self.save(name)
        if self.mode in ("append", "merge"):
            self.reload("--input", name)
        else:
            self.sync()

    def reload(self, *scope):
        self.run("reload", "-p", "p", *scope, "--yes", "--allow-rewrite")

    def reload_some(self):
        is_all = self.mode == "replace" or self.rng.random() < 0.5
        self.reload(
            *(["--namespace", "p"] if is_all else ["--input", self.rng.choice(list(self.files))])
        )

    def retry(self):
        self.configure(repair=True)
        if self.mode == "replace":
            self.sync()
        else:
            self.run("deadletters", "retry", "-p", "p", "--allow-rewrite")
        self.configure(repair=False)

    def play(self):
        steps = [self.add_files, self.append, self.correct, self.reload_some, self.retry]
        steps += [self.widen] * 3 + self.rng.choices(steps + [self.correct], k=STEPS - 8)
        self.rng.shuffle(steps)
        for step in [self.add_files, *steps, self.retry]:
            step()


def values(rows):
    columns = ("id", "version", "shop", "fee")
    return sorted(tuple(Decimal(str(row[name])) for name in columns) for row in rows)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("none", "replace_file"),
        ("parquet", "append"),
        ("partitions", "replace_file"),
        ("partitions", "replace"),
        ("csv", "append"),
        ("bucket", "append"),
        ("lake", "replace_file"),
        ("database", "append"),
        ("database", "merge"),
        ("duck_file", "replace_file"),
        ("account", "append"),
        ("iceberg_folder", "append"),
        ("iceberg_folder", "merge"),
        ("iceberg_bucket", "replace_file"),
        ("iceberg_folder", "replace"),
    ],
)
@pytest.mark.slow
def test_history_ends_as_a_fresh_load(request, project, tmp_path_factory, kind, mode, seed):
    if kind in ("bucket", "lake"):
        sink = InBucket(request.getfixturevalue(kind), project)
    elif kind in ("database", "duck_file", "account") or kind.startswith("iceberg"):
        sink = request.getfixturevalue(kind)
    elif kind == "partitions":
        sink = Folder(project, "parquet", **PARTITIONS)
    else:
        sink = Folder(project, None if kind == "none" else kind)
    history = History(project, sink, mode, f"{kind} {mode} {seed}")
    history.play()

    fresh = Project(tmp_path_factory.mktemp("fresh"))
    for name, records in history.files.items():
        fresh.write(name, "".join(records))
    fresh.sync()
    expected = values(fresh.rows())
    assert len(expected) == sum(map(len, history.files.values()))
    assert values(sink.rows()) == values(project.rows()) == expected
    assert not [name for name in project.types() if name.startswith("fee_")]
    # Only the letters of a file's earlier versions are left, which must never land.
    left = {letter["error"] for letter in project.dead_letters()}
    assert mode == "replace" or all("later version" in error for error in left)
