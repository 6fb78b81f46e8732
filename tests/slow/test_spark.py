"""Spark reads what a `File` sink writes: 3.3, which AWS Glue 4.0 runs, and a current release."""

import json
import os
import subprocess
import sys

import pytest
from conftest import lines, without_nulls
from test_parquet_output import records
from test_spark_types import AS_TEXT, load_awkward_types

pytestmark = pytest.mark.xdist_group("spark")
SCRIPT = """
import sys
from pyspark.sql import SparkSession

spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
spark.read.option("mergeSchema", "true").parquet(sys.argv[1]).write.json(sys.argv[2])
"""


@pytest.fixture(params=["3.3.4", "4.0.1"])
def read_with_spark(request, project):
    assert os.environ.get("SPARKS"), "set SPARKS and SPARK_JAVA_HOME, as scripts/test-slow does"
    env = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": f"{os.environ['SPARKS']}/{request.param}",
        "PYSPARK_PYTHON": sys.executable,
        "JAVA_HOME": os.environ["SPARK_JAVA_HOME"],
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
    }

    def read():
        command = [sys.executable, "-c", SCRIPT, "out/p", "read"]
        subprocess.run(command, cwd=project.root, env=env, check=True, timeout=600)
        texts = (path.read_text() for path in project.root.glob("read/*.json"))
        rows = (json.loads(line) for text in texts for line in text.splitlines())
        return sorted(rows, key=lambda row: row["id"])

    return read


def test_default_output(project, read_with_spark):
    expected = list(records())
    project.configure(sink={})
    project.load("a.jsonl", lines(*expected))
    assert without_nulls(read_with_spark()) == expected


def test_every_awkward_type_and_an_empty_partition(project, read_with_spark):
    project.configure(sink={"compatibility": "spark"}, transform={"batch_partition_fields": "k"})
    load_awkward_types(project)
    project.load("d.jsonl", lines({"id": 4, "k": ""}))
    assert read_with_spark() == [
        AS_TEXT,
        {"id": 2, "tags__untyped_list": []},
        {"id": 3, "tags": [7]},
        {"id": 4, "k": "__EMPTY__"},
    ]
