"""Trino, which is Athena's engine, reads the sink through Glue."""

import json
import os
import time
from http.client import HTTPConnection
from pathlib import Path

import pytest
from aws import KEY_ID, REGION, SECRET
from conftest import lines, parquet, wait_for
from servers import free_port, launch
from test_typed import EVERY_TYPE, ID

pytestmark = pytest.mark.xdist_group("trino")


def write_properties(path, properties):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))


def ask(port, method, path, body=None):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request(
        method,
        path,
        body,
        {"X-Trino-User": "test", "X-Trino-Client-Capabilities": "PARAMETRIC_DATETIME"},
    )
    return json.loads(connection.getresponse().read())


@pytest.fixture(scope="module")
def trino(tmp_path_factory, minio, ministack):
    home, port, install = tmp_path_factory.mktemp("trino"), free_port(), Path(os.environ["TRINO"])
    (home / "plugin").mkdir()
    (home / "plugin/hive").symlink_to(install / "plugin/hive")
    server = {
        "http-server.http.port": port,
        "discovery.uri": f"http://127.0.0.1:{port}",
        "node.environment": "test",
    }
    server |= {"node.bind-ip": "127.0.0.1", "node.internal-address": "127.0.0.1"}
    write_properties(home / "etc/config.properties", server)
    glue = {"endpoint-url": ministack.url, "region": REGION, "partitions-segments": 1}
    keys = {"aws-access-key": KEY_ID, "aws-secret-key": SECRET}
    s3 = {"endpoint": minio.url, "path-style-access": "true", "region": REGION}
    catalog = {"connector.name": "hive", "hive.metastore": "glue"}
    catalog |= {f"hive.metastore.glue.{key}": value for key, value in (glue | keys).items()}
    catalog |= {f"hive.s3.{key}": value for key, value in (s3 | keys).items()}
    write_properties(home / "etc/catalog/hive.properties", catalog)
    java = [
        os.environ["TRINO_JAVA"],
        "-Xmx2G",
        "-Dfile.encoding=UTF-8",
        "-Djdk.attach.allowAttachSelf=true",
        "-Dconfig=etc/config.properties",
    ]
    command = [*java, "-cp", f"{install}/lib/*", "io.trino.server.TrinoServer"]
    with (home / "log").open("w") as log:
        process = launch(
            command,
            port,
            cwd=home,
            env={"AWS_EC2_METADATA_DISABLED": "true"},
            stdout=log,
            stderr=log,
        )

    def query(sql):
        page, rows = ask(port, "POST", "/v1/statement", sql.encode()), []
        while "nextUri" in page:
            page = ask(port, "GET", page["nextUri"])
            rows += page.get("data", [])
        assert "error" not in page, page["error"]["message"]
        return rows

    try:
        wait_for(lambda: "SERVER STARTED" in (home / "log").read_text())
        time.sleep(5)
        yield query
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize("transform", [{}, {"batch_partition_fields": "k"}])
def test_rows_are_right_after_a_schema_change(project, lake, trino, transform):
    lake.configure(transform=transform)
    table = f"hive.{lake.bucket.name}.p"
    project.load(
        "a.jsonl",
        lines(
            {"id": 1, "k": "a/b é", "n": 1, "o": {"z": 1, "later": None}, "t": [], "u": {"v": None}}
        ),
    )
    assert trino(f"SELECT id, k, o.z FROM {table}") == [[1, "a/b é", 1]]
    later = {"n": "x", "o": {"later": "y", "z": 2}, "t": [{"b": 1.5}], "u": {"v": True}}
    project.load("b.jsonl", lines({"id": 2, "k": "a/b é", **later}, {"id": 3, **later}))
    assert trino(f"SELECT id, k, n, n_string, o, t, u.v FROM {table} ORDER BY id") == [
        [1, "a/b é", 1, None, [1, None], None, None],
        [2, "a/b é", None, "x", [2, "y"], [[1.5]], True],
        [3, None, None, "x", [2, "y"], [[1.5]], True],
    ]
    assert trino(f"SELECT count(*) FROM {table} WHERE k = 'a/b é'") == [[2]]


def test_every_type_can_be_read(project, lake, trino):
    project.load("a.parquet", parquet({name: own[:1] for name, own in EVERY_TYPE.items()}))
    (row,) = trino(f"SELECT * FROM hive.{lake.bucket.name}.p")
    row = dict(zip(EVERY_TYPE, row, strict=True))
    assert None not in row.values()
    assert (row["uuid"], row["time"], row["decimal"]) == (str(ID), "23:59:59.999999", "-0.050")
    assert (row["long"], row["timestamp_ntz"]) == (2**63 - 1, "1970-01-01 00:00:00.000")


def test_plain_integers_respelled_names_and_an_empty_partition(project, lake, trino):
    """Trino has a zstd decoder of its own, and we lay out the frames of integers ourselves."""
    lake.configure(transform={"batch_partition_fields": "k"})
    values = [2**40 + id * id for id in range(50_000)]
    project.load("a.jsonl", lines(*({"k": "", "n": n, "flat": {"m²": 1}} for n in values)))
    sql = f"SELECT k, sum(n), sum(flat.m__u00b2) FROM hive.{lake.bucket.name}.p GROUP BY k"
    assert trino(sql) == [["__EMPTY__", sum(values), len(values)]]
