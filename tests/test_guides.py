"""Each guide runs as it is written, and shows the real output. manual.py has the conventions."""

import os
import shutil
from pathlib import Path
from urllib.parse import quote

import pytest
from api_servers import program
from aws import sign_in
from conftest import ROOT
from manual import check_transcript
from postgres import PASSWORD
from servers import free_port

GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))


def put_on_path(project, folder):
    project.env["PATH"] = f"{folder}{os.pathsep}{project.env['PATH']}"


def provide_postgres(request, project):
    server = request.getfixturevalue("postgres")
    put_on_path(project, server.programs)
    login = f"admin:{quote(PASSWORD, safe='')}"
    return {"USER:PASSWORD": login, "localhost:5432": f"localhost:{server.port}"}


def provide_bucket(request, project):
    server = request.getfixturevalue("minio")
    sign_in(project)
    project.env["AWS_ENDPOINT_URL"] = server.url
    if "my-bucket" not in [bucket["Name"] for bucket in server.s3.list_buckets()["Buckets"]]:
        server.s3.create_bucket(Bucket="my-bucket")
    return {}


def provide_json_server(request, project):
    assert shutil.which("curl"), "install curl, with which the guide changes the API's data"
    put_on_path(project, Path(program("JSON_SERVER")).parent)
    port = free_port()
    return {"--port 3000": f"--port {port}", "127.0.0.1:3000": f"127.0.0.1:{port}"}


# What a guide tells its reader to have, by a word that shows that it does.
PREREQUISITES = {
    "psql": provide_postgres,
    "my-bucket": provide_bucket,
    "json-server": provide_json_server,
}


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_guide_shows_what_its_commands_print(request, project, guide):
    folder = project.root / "project"
    folder.mkdir()
    stand_ins = {}
    for word, provide in PREREQUISITES.items():
        if word in guide.read_text():
            stand_ins |= provide(request, project)
    check_transcript(guide, folder, project.env, stand_ins)
