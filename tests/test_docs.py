"""The manual says what the binary does."""

import json
import re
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
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    shell = ["bash", "-e", "-c", "".join(blocks)]
    output = subprocess.check_output(shell, cwd=folder, env=project.env, text=True)
    assert "rides: 4 rows" in output
    assert list(folder.glob("out/rides/*.parquet"))
