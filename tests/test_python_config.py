"""Python, `connect` and a file written by hand give the same config."""

import os
import pickle
import subprocess
import sys

import pytest
import skippr
import yaml
from conftest import ROOT
from skippr import Config, DataSinkPostgres, DataSourceFile, DataSourceS3, EnvRef, Pipeline

LAKE = {"s3_bucket": "lake", "s3_prefix": "data/rides", "athena_workgroup_name": "primary"}
LAKE |= {
    "athena_results_s3_bucket": "results",
    "glue_database_name": "shop",
    "region": "us-east-1",
    "catalog": "AwsDataCatalog",
}
SNOWFLAKE = {
    "account": "org-1",
    "user": "loader",
    "private_key_path": "${KEY_PATH}",
    "warehouse": "WH",
}
SNOWFLAKE |= {"database": "RAW", "schema": "PUBLIC", "role": "LOADER", "stage": "@STAGE"}
ENTRIES = [
    (
        "data_source",
        "S3",
        {"s3_bucket": "raw", "s3_prefix": "rides", "region": "us-east-1", "format": "json"},
    ),
    ("data_source", "File", {"path": "in", "format": "csv", "header": False, "skip_rows": 2}),
    (
        "data_source",
        "Sqs",
        {"queue_url": "https://sqs.us-east-1.amazonaws.com/1/q", "region": "us-east-1"},
    ),
    ("data_sink", "Snowflake", SNOWFLAKE),
    ("data_sink", "Athena", {**LAKE, "format": "parquet"}),
    (
        "data_sink",
        "Postgres",
        {"host": "localhost", "user": "me", "password": "${PG}", "database": "d"},
    ),
    ("deadletter_sink", "S3", {"s3_bucket": "dead"}),
]


@pytest.fixture(autouse=True)
def in_an_empty_folder(project, monkeypatch):
    (project.root / "skippr.yml").unlink()
    monkeypatch.chdir(project.root)


def connect(project, role, tag, name, fields, *flags):
    for key, value in fields.items():
        flags += (f"--{key.replace('_', '-')}={str(value).replace('False', 'false')}",)
    project.run("connect", role.replace("_", "-"), tag.lower(), "-p", "p", "--name", name, *flags)
    return (project.root / "skippr.yml").read_text()


@pytest.mark.parametrize(("role", "tag", "fields"), ENTRIES)
def test_three_ways_give_one_config(project, role, tag, fields):
    by_hand = {
        "skippr": {"workspace": "w", "skipprd_el_storage_mode": "local"},
        "pipelines": {"p": {"data_source": "data_sources.s", role: f"{role}s.e"}},
        "data_sources": {"s": {"Stdin": {}}},
    }
    by_hand.setdefault(f"{role}s", {})["e"] = {tag: fields}
    config = Config().workspace("w").storage(skippr.LocalStorage())
    wiring = {"data_source": config.data_source("s", skippr.DataSourceStdin())}
    kind = getattr(skippr, ("DataSource" if role == "data_source" else "DataSink") + tag)
    options = kind(**fields | ({"password": EnvRef("PG")} if "password" in fields else {}))
    wiring[role] = getattr(config, role)("e", options)
    config.pipeline("p", Pipeline(**wiring))
    connect(project, "data_source", "Stdin", "s", {}, "--workspace=w", "--storage-mode=local")
    by_command = connect(project, role, tag, "e", fields)
    if tag == "Athena":
        config.data_sink(
            "e", options, schema_sink=config.schema_sink("g", skippr.SchemaSinkGlue(**LAKE))
        )
        by_command = connect(project, "schema_sink", "Glue", "g", LAKE)
        by_hand["schema_sinks"] = {"g": {"Glue": LAKE}}
        by_hand["data_sinks"]["e"]["schema_sink"] = "schema_sinks.g"
    assert config.save("python.yml").read_text() == by_command
    assert yaml.safe_load(by_command) == by_hand


def test_save_keeps_comments_and_what_others_have_saved_meanwhile(project):
    path = project.root / "skippr.yaml"
    path.write_text("data_sources:\n  s:\n    File:\n      path: old  # why\n      format: csv\n")
    config = Config.discover()
    config.data_source("s", DataSourceFile(path=project.root / "new"))
    path.write_text(path.read_text() + "  theirs: {Stdin: {}}\n")
    assert config.save() == path
    expected = (
        f"      path: {project.root}/new  # why\n      format: csv\n  theirs: {{Stdin: {{}}}}\n"
    )
    assert path.read_text().endswith(expected)
    assert Config.load(path).save("copy.yml").read_text() == path.read_text()


def test_nested_options_keep_their_types():
    config = Config().storage(skippr.S3Storage("b")).store(skippr.DynamoDbStore("t"))
    store = skippr.ObjectStore(type="r2", secret_access_key=EnvRef("K"))
    source = config.data_source(
        "s", DataSourceS3(s3_bucket="b", object_store=store, include=["a", "b"])
    )
    transform = skippr.Transform(inject_fields={"n": 1, "text": "1", "on": True})
    config.pipeline(
        "p",
        Pipeline(
            data_source=source, transform=transform, namespaces={"n": {"columns": {"a": "date"}}}
        ),
    )
    saved = yaml.safe_load(config.to_yaml())
    assert saved["skippr"] == {
        "skipprd_el_storage_mode": "s3",
        "skippr_s3_bucket": "b",
        "store": {"type": "dynamodb", "name": "t"},
    }
    assert saved["data_sources"]["s"]["S3"]["object_store"] == {
        "type": "r2",
        "secret_access_key": "${K}",
    }
    assert saved["pipelines"]["p"]["transform"] == {
        "inject_fields": {"n": 1, "text": "1", "on": True}
    }
    assert saved["pipelines"]["p"]["namespaces"] == {"n": {"columns": {"a": "date"}}}


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda: DataSourceS3(s3_buckt="b"), 'did you mean "s3_bucket"'),
        (lambda: DataSourceS3(), "needs s3_bucket"),
        (lambda: DataSourceS3("b"), "keywords only"),
        (lambda: DataSinkPostgres(host="h", user="u", database="d", password="hunter2"), "EnvRef"),
        (
            lambda: DataSourceS3(s3_bucket="b", object_store={"secret_access_key": "hunter2"}),
            "EnvRef",
        ),
        (lambda: EnvRef("hunter2!"), "not its value"),
        (lambda: Pipeline(data_source="s"), "takes a DataSourceRef"),
        (lambda: Config().data_sink("s", DataSourceFile(path="in")), "pass a DataSink"),
        (lambda: Config().data_source("s", DataSourceFile(path="in", format="xls")), "use one of"),
        (lambda: Config.discover().get_pipeline("p"), "has no pipelines.p"),
        (lambda: Config.load("missing.yml"), "there is no file"),
    ],
)
def test_mistake_is_named_with_its_fix(mistake, said):
    with pytest.raises(skippr.ConfigError, match=said) as caught:
        mistake()
    assert "hunter2" not in repr(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_stubs_match_the_catalog():
    env = {
        "PYTHONPATH": str(ROOT / "python"),
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
    }
    made = subprocess.check_output(
        [sys.executable, "scripts/stubs.py"], cwd=ROOT, env=env, text=True
    )
    assert made == (ROOT / "python/skippr/_catalog.pyi").read_text()
