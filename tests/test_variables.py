"""`${NAME}` and `${NAME:-default}`, in the file, through `connect` and from Python."""

import pytest
import skippr
from conftest import ids


@pytest.mark.parametrize(
    ("env", "dotenv", "folder"),
    [({}, "", "usual"), ({"OUT": ""}, "", "usual"), ({"OUT": "a"}, "", "a"), ({}, "OUT=b", "b")],
)
def test_default_stands_in_for_a_variable_that_is_unset_or_empty(project, env, dotenv, folder):
    (project.root / ".env").write_text(dotenv)
    project.configure(sink={"output_dir": "${OUT:-usual}/lake${SUFFIX:-}"})
    project.write("a.jsonl", ids(1))
    project.sync(env=env)
    assert len(list(project.root.glob(f"{folder}/lake/p/*.parquet"))) == 1


def test_default_can_be_a_number_a_boolean_or_a_list_of_patterns(project):
    source = {"include": "${ONLY:-*.{csv,tsv}, c.txt}", "header": "${HEADER:-false}"}
    project.configure(source | {"skip_rows": "${SKIP:-1}", "exclude": "${NOT:-}"})
    for name in ["a.csv", "b.log", "c.txt"]:
        project.write(name, f"title\n{name}\n")
    project.sync()
    assert project.rows() == [{"column_1": "a.csv"}, {"column_1": "c.txt"}]


@pytest.mark.parametrize(
    "text", ["${A-b}", "${A:=b}", "${A:?b}", "${}", "${ A }", "${a.b}", "${A:-${B}}", "x/${A"]
)
def test_any_other_form_is_an_error_with_its_line(project, text):
    project.configure(sink={"output_dir": text})
    error = project.sync(code=1, env={"A": "a", "B": "b"})
    assert "skippr.yml:4: data_sinks.o.File.output_dir has a ${…} that is no variable" in error


def test_variable_can_hold_what_would_be_an_error_in_the_file(project):
    project.configure(transform={"inject_fields": {"note": "${NOTE}"}})
    project.write("a.jsonl", ids(1))
    project.env["NOTE"] = "${a.b}"
    project.sync()
    assert project.rows() == [{"id": 1, "note": "${a.b}"}]


def test_secret_cannot_have_a_default(project):
    project.configure(transform={"hash_fields": "id", "hash_key": "${KEY:-hunter2}"})
    error = project.sync(code=1, env={"KEY": "set"})
    assert "is a secret, and cannot have a default" in error and "hunter2" not in error


def test_connect_saves_a_default_and_refuses_other_forms(project):
    words = ["connect", "data-sink", "file", "-p", "p", "--name", "o", "--output-dir"]
    assert "no variable" in project.run(*words, "${OUT:+x}", code=1).stderr
    project.run(*words, "${OUT:-my lake}")
    project.load("a.jsonl", ids(1))
    assert (project.root / "my lake/p").is_dir()


def test_python_reference_takes_a_default_unless_it_is_for_a_secret(project):
    config = skippr.Config.load(project.root / "skippr.yml")
    lake = skippr.DataSinkFile(output_dir=skippr.EnvRef("SKIPPR_TEST_OUT", default="lake"))
    wiring = {"data_source": config.get_data_source("s"), "data_sink": config.data_sink("o", lake)}
    skippr.Session(config.pipeline("p", skippr.Pipeline(**wiring))).write({"id": 1})
    assert (project.root / "lake/p").is_dir()

    transform = skippr.Transform(hash_key=skippr.EnvRef("KEY", default="hunter2"))
    with pytest.raises(skippr.ConfigError, match="cannot have a default") as refusal:
        config.pipeline("p", skippr.Pipeline(**wiring, transform=transform))
    assert "hunter2" not in str(refusal.value) + repr(transform) + config.to_yaml()


def test_ray_workers_get_the_values_that_the_caller_would(project, monkeypatch):
    (project.root / ".env").write_text("FROM_FILE=a\nUNNAMED=b\n")
    monkeypatch.setenv("FROM_SHELL", "c")
    text = "${FROM_FILE:-x} ${FROM_SHELL:-y} ${SKIPPR_TEST_UNSET:-z}"
    variables = skippr.ray._variables_for_workers(text, project.root / "skippr.yml")
    named = {name: value for name, value in variables.items() if "AWS" not in name}
    assert named == {"FROM_FILE": "a", "FROM_SHELL": "c"}
