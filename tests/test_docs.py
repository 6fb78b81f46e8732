"""The manual says what the binary does."""

import json
import re
import shutil
import subprocess
import sys

import jsonschema
import pytest
import yaml
from conftest import ROOT


def test_reference_matches_the_config_structs(project):
    schema = project.run("config-schema").stdout
    script = [sys.executable, ROOT / "scripts/reference.py"]
    made = subprocess.check_output(script, input=schema, text=True)
    assert made == (ROOT / "docs/reference.md").read_text()


def test_config_schema_takes_the_example_and_no_unknown_key(project):
    schema = json.loads(project.run("config-schema").stdout)
    text = (ROOT / "examples/rides/skippr.yml").read_text()
    jsonschema.validate(yaml.safe_load(text), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(text + "      colour: red\n"), schema)


def test_tutorial_runs_as_written(project):
    folder = project.root / "empty"
    folder.mkdir()
    script = ["bash", "-e", "-c", "".join(blocks("docs/tutorial.md", "sh"))]
    output = subprocess.check_output(script, cwd=folder, env=project.env, text=True)
    assert "rides: 4 rows" in output
    assert list(folder.glob("out/rides/*.parquet"))


def test_page_on_load_runs_as_written(project):
    (project.root / "skippr.yml").unlink()
    assert "rows=1" in shell(project, "".join(blocks("docs/load.md", "sh")))
    project.env["PYTHONPATH"] = str(ROOT / "python")
    (project.root / "example.py").write_text(*blocks("docs/load.md", "python"))
    assert shell(project, f"{sys.executable} example.py") == "1\n"


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shell(project, script):
    options = {"cwd": project.root, "env": project.env, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.check_output(["bash", "-e", "-c", script], **options)


def test_readme_shows_a_real_run(project):
    (project.root / "skippr.yml").unlink()
    shutil.copytree(ROOT / "examples/rides/in", project.root / "rides")
    shown = "".join(blocks("README.md", "console"))
    real = "".join(
        f"$ {own}\n{shell(project, own)}" for own in re.findall(r"^\$ (.*)", shown, re.M)
    )
    assert re.sub(r"\d+ms|[\d.]+ s\b", "", real) == re.sub(r"\d+ms|[\d.]+ s\b", "", shown)
    assert "0042" in shell(project, *blocks("docs/commands.md", "sh"))


def test_commands_for_aws_and_for_workers_run_as_written(project, lake, queue):
    (project.root / "skippr.yml").unlink()
    source, sink, state = blocks("docs/aws.md", "sh")
    buckets = r"(bucket |BUCKET=)(lake|results|state|my-state)"
    for script in (source, sink + state, blocks("docs/running.md", "sh")[0]):
        shutil.rmtree(project.root / ".skippr", ignore_errors=True)
        queue.send('{"id": 1}')
        script = re.sub(buckets, rf"\g<1>{lake.bucket.name}", script)
        assert "rows=1" in shell(project, re.sub(r"https://\S+", queue.url, script))
    assert len(lake.bucket.keys("data/")) == 2
