"""Trino, which is Athena's engine."""

import contextlib
import json
import os
import time
from http.client import HTTPConnection
from pathlib import Path

from aws import KEY_ID, REGION, SECRET
from conftest import wait_for
from servers import free_port, launch

KEYS = {"aws-access-key": KEY_ID, "aws-secret-key": SECRET}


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


def s3_properties(server):
    s3 = {"endpoint": server.url, "path-style-access": "true", "region": REGION}
    return {f"hive.s3.{key}": value for key, value in (s3 | KEYS).items()}


def glue_properties(ministack):
    glue = {"endpoint-url": ministack.url, "region": REGION, "partitions-segments": 1}
    return {f"hive.metastore.glue.{key}": value for key, value in (glue | KEYS).items()}


@contextlib.contextmanager
def serving(home, connector, catalogs):
    """Yields a function that runs a statement. `catalogs` has each one's properties."""
    port, install = free_port(), Path(os.environ["TRINO"])
    (home / "plugin").mkdir()
    (home / "plugin" / connector).symlink_to(install / "plugin" / connector)
    server = {
        "http-server.http.port": port,
        "discovery.uri": f"http://127.0.0.1:{port}",
        "node.environment": "test",
    }
    server |= {"node.bind-ip": "127.0.0.1", "node.internal-address": "127.0.0.1"}
    write_properties(home / "etc/config.properties", server)
    for name, properties in catalogs.items():
        properties = {"connector.name": connector, **properties}
        write_properties(home / f"etc/catalog/{name}.properties", properties)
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
