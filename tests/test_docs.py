"""The manual says what the binary does."""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter

import jsonschema
import pytest
import yaml
from conftest import ROOT
from manual import BLOCK, PAGES, blocks, check_transcript


def test_reference_matches_the_config_structs(project):
    schema = project.run("config-schema").stdout
    script = [sys.executable, ROOT / "scripts/reference.py"]
    made = subprocess.check_output(script, input=schema, text=True)
    assert made == (ROOT / "docs/reference.md").read_text()


def test_config_schema_takes_the_example_and_no_unknown_key(project):
    schema = json.loads(project.run("config-schema").stdout)
    text = (ROOT / "examples/rides/skippr.yml").read_text()
    jsonschema.validate(yaml.safe_load(text), schema)
    text_for_list = {"pipelines": {"p": {"data_source": "data_sources.s", "primary_key": "a, b"}}}
    jsonschema.validate(text_for_list, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(text + "      colour: red\n"), schema)


def test_page_on_load_runs_as_written(project):
    (project.root / "skippr.yml").unlink()
    assert "rows=1" in shell(project, "".join(blocks("docs/load.md", "sh")))
    project.env["PYTHONPATH"] = str(ROOT / "python")
    (project.root / "example.py").write_text(*blocks("docs/load.md", "python"))
    assert shell(project, f"{sys.executable} example.py") == "1\n"


def shell(project, script):
    options = {"cwd": project.root, "env": project.env, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.check_output(["bash", "-e", "-c", script], **options)


def test_readme_shows_a_real_run(project):
    (project.root / "skippr.yml").unlink()
    shutil.copytree(ROOT / "examples/rides/in", project.root / "rides")
    check_transcript(ROOT / "README.md", project.root, project.env, only="console")
    assert "0042" in shell(project, *blocks("docs/commands.md", "sh"))


@pytest.mark.slow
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


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def anchors_of(page):
    """As GitHub makes them from the headings."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE):
        anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def links_of(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page.resolve(), anchor


def resolves(target, anchor):
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, *link) for page in PAGES for link in links_of(page)]
    assert links
    assert [link for link in links if not resolves(*link[1:])] == []


def test_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    linked = {target for target, _ in links_of(index)}
    assert [page for page in PAGES if page != index and page.resolve() not in linked] == []


def test_every_page_that_source_code_names_exists():
    folders = ["bench", "crates", "deploy", "examples", "python", "scripts", "tests"]
    pattern = r"docs/[A-Za-z0-9_/-]+\.md(#[a-z0-9_-]+)?"
    search = ["grep", "-rIohE", pattern, *folders]
    named = set(subprocess.check_output(search, cwd=ROOT, text=True).split())
    links = [name.partition("#") for name in named]
    assert [path for path, _, anchor in links if not resolves(ROOT / path, anchor)] == []


def completed(example):
    """A whole config, in which plain entries stand for those that the example leaves out."""
    database = {"connection_string": "${SHOP_URL}", "tables": ["public.*"]}
    settings = {}
    config = yaml.safe_load(example)
    if example.startswith(" "):
        # Only the keys of a database source are shown with their indentation.
        database, config = database | config, {}
    elif not config.keys() & {"pipelines", "data_sources", "data_sinks"}:
        settings, config = config, {}
    config.setdefault("data_sources", {"app": {"Postgres": database}})
    config.setdefault("data_sinks", {"warehouse": {"Duckdb": {"path": "warehouse.duckdb"}}})
    source, sink = next(iter(config["data_sources"])), next(iter(config["data_sinks"]))
    config.setdefault("pipelines", {"p": {"data_source": source, "data_sink": sink, **settings}})
    return yaml.safe_dump(config)


# The guides run their own examples.
PAGES_WITH_YAML = [page for page in PAGES if page.parent.name != "guides" and blocks(page, "yaml")]


@pytest.mark.parametrize("page", PAGES_WITH_YAML, ids=lambda page: page.stem)
def test_yaml_examples_are_valid_configs(project, page):
    for example in blocks(page, "yaml"):
        config = completed(example)
        (project.root / "skippr.yml").write_text(config)
        variables = {name: "made-up-" * 4 for name in re.findall(r"\$\{(\w+)", config)}
        variables["SHOP_URL"] = (
            f"{'mysql' if 'Mysql' in config else 'postgres'}://me@localhost/shop"
        )
        assert "config: valid" in project.run("doctor", "--offline", env=variables).stdout
