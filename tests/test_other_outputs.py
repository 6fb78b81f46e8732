"""A source that reaches what another pipeline has written."""

import pytest
import yaml
from conftest import ids


def two_pipelines(project, source, sink):
    config = {
        "pipelines": {name: {"data_source": name, "data_sink": name} for name in "ab"},
        "data_sources": {"a": {"File": {"path": "in"}}, "b": {"File": source}},
        "data_sinks": {"a": sink, "b": {"File": {"output_dir": "second"}}},
    }
    (project.root / "skippr.yml").write_text(yaml.safe_dump(config))
    project.write("a.jsonl", ids(1))
    project.sync("-p", "a")


LAKE = {"File": {"output_dir": "lake/first", "format": "csv"}}


@pytest.mark.parametrize("sink", [LAKE, {"Duckdb": {"path": "lake.duckdb"}}], ids=["files", "db"])
def test_output_below_a_source_is_no_input(project, sink):
    two_pipelines(project, {"path": "."}, sink)
    assert project.sync("-p", "b") == ""
    assert project.rows("-p", "b") == [{"id": 1}]


@pytest.mark.parametrize(
    "source", [{"path": "lake/first"}, {"path": "lake/*/a/*"}, {"path": "lake", "include": "first"}]
)
def test_output_that_is_named_is_read(project, source):
    two_pipelines(project, source, LAKE)
    assert project.sync("-p", "b") == ""
    assert project.rows("-p", "b") == [{"id": 1}]


def test_source_with_nothing_but_output_says_how_to_read_it(project):
    two_pipelines(project, {"path": "lake"}, LAKE)
    assert "another pipeline has written it" in project.sync("-p", "b")


def test_output_of_another_project_among_the_input_stops_until_it_is_excluded(project):
    two_pipelines(project, {"path": "in"}, LAKE)
    project.configure({"path": "."})
    assert "is the output of a pipeline" in project.sync(code=1)
    project.configure({"path": ".", "exclude": "lake"})
    assert (project.sync(), project.ids()) == ("", [1])
