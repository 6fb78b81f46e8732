"""SeaweedFS as a second REST catalog, which is strict about the names of files."""

import json
import os

import pytest
from aws import KEY_ID, QUIET, REGION, SECRET, Server, new_name, sign_in
from conftest import lines
from iceberg import Place, s3_properties
from servers import free_port, launch


class Seaweed(Server):
    def __init__(self, folder):
        super().__init__()
        identity = {"name": "test", "actions": ["Admin", "Read", "Write", "List", "Tagging"]}
        identity["credentials"] = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        catalog_port = free_port()
        self.catalog_url = f"http://127.0.0.1:{catalog_port}"
        options = {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1"}
        options |= dict.fromkeys(["master.telemetry", "webdav", "admin.ui"], "false")
        options |= {"s3.config": folder / "s3.json", "s3.port.iceberg": catalog_port}
        for part in ["master", "volume", "filer", "admin", "s3"]:
            options |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
        options["s3.port"] = self.port
        command = [
            os.environ["WEED"],
            "mini",
            *(f"-{key}={value}" for key, value in options.items()),
        ]
        self.process = launch(command, catalog_port, env={"HOME": str(folder)}, cwd=folder, **QUIET)


class TableBucket(Place):
    def __init__(self, project, server):
        self.project, self.server, self.s3_url, self.name = project, server, server.url, new_name()
        server.client("s3tables").create_table_bucket(name=self.name)
        catalog = {
            "type": "rest",
            "uri": server.catalog_url,
            "signing_name": "s3",
            "prefix": self.name,
        }
        self.sink = {"catalog": catalog, "endpoint_url": server.url}
        sign_in(project)

    @property
    def catalog(self):
        from pyiceberg.catalog.rest import RestCatalog

        signing = {
            "rest.sigv4-enabled": "true",
            "rest.signing-name": "s3",
            "rest.signing-region": REGION,
        }
        keys = {
            "client.access-key-id": KEY_ID,
            "client.secret-access-key": SECRET,
            "client.region": REGION,
        }
        properties = signing | keys | s3_properties(self.s3_url)
        return RestCatalog("seaweed", uri=self.server.catalog_url, prefix=self.name, **properties)


@pytest.fixture
def seaweed(project, tmp_path_factory):
    server = Seaweed(tmp_path_factory.mktemp("seaweed"))
    try:
        yield TableBucket(project, server)
    finally:
        server.stop()


def test_merges_and_new_columns_land(project, seaweed):
    seaweed.configure(write_mode="merge", primary_key="id")
    project.write("a.jsonl", "")
    project.run("doctor")
    project.load("a.jsonl", lines({"o": {"a": "x"}, "id": 1}, {"o": {"a": "y"}, "id": 2}))
    project.load("b.jsonl", lines({"o": {"a": "z"}, "id": 2, "more": True}))
    expected = [{"o": {"a": "x"}, "id": 1, "more": None}, {"o": {"a": "z"}, "id": 2, "more": True}]
    assert seaweed.rows() == seaweed.rows_by_chdb() == expected
    project.run("compact")
    assert seaweed.rows() == expected
