"""Commands, their output, and what they say to a mistake."""

import csv
import io
import json
import os
import pty
import re
import subprocess

import pyarrow.parquet
import pytest
import yaml
from conftest import ids, lines

CONNECT = ["connect", "data-source", "file", "--pipeline", "rides", "--name", "src"]


def test_connect_builds_a_config_from_nothing(project):
    (project.root / "skippr.yml").unlink()
    project.run("--workspace", "team", *CONNECT, "--path", "./in", "--storage-mode", "local")
    project.run(*CONNECT, "--infer-types", "false")
    project.run("connect", "data-sink", "file", "-p", "rides", "--name", "o", "--output-dir", "1e3")
    assert yaml.safe_load((project.root / "skippr.yml").read_text()) == {
        "skippr": {"workspace": "team", "skipprd_el_storage_mode": "local"},
        "pipelines": {"rides": {"data_source": "data_sources.src", "data_sink": "data_sinks.o"}},
        "data_sources": {"src": {"File": {"path": "./in", "infer_types": False}}},
        "data_sinks": {"o": {"File": {"output_dir": "1e3"}}},
    }


def test_connect_reuses_skippr_yaml_and_keeps_what_is_there(project):
    before = "# mine\n" + (project.root / "skippr.yml").read_text()
    (project.root / "skippr.yml").unlink()
    (project.root / "skippr.yaml").write_text(before)
    project.run(*CONNECT, "--path", "a: #b")
    after = (project.root / "skippr.yaml").read_text()
    assert [line for line in after.splitlines() if line in before][:3] == before.splitlines()[:3]
    assert yaml.safe_load(after)["data_sources"] == {
        "s": {"File": {"path": "in"}},
        "src": {"File": {"path": "a: #b"}},
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("path:", "pth:", r'skippr.yml:4: unknown key "pth".*did you mean "path"'),
        ("File:", "file:", r'skippr.yml:3: .*did you mean "File"'),
        ("path: in", "format: csv", r'skippr.yml:3: .* has no "path"'),
        ("path: in", "path: in\n      format: xls", r"skippr.yml:5: .*use one of: json"),
        ("path: in", "path: in\n      path: b", r"skippr.yml:5: .*already set on line 4"),
        ("      path", "\tpath", r"skippr.yml:4: "),
        ("data_sources.s", "data_sources.t", r'skippr.yml:7: .*did you mean "data_sources.s"'),
        ("sources.s", "sources.s\n    columns: {a: int}", r"skippr.yml:8: .*use one of: string"),
        ("path: in", "path: nowhere", r"does not exist.*skippr.yml:2"),
        (
            "path: in",
            "path: ${WHERE}",
            r"\[skippr\] config failed: .* references \$\{WHERE\} .*variable is not set",
        ),
    ],
)
def test_wrong_config_names_the_file_line_and_fix(project, old, new, message):
    config = project.root / "skippr.yml"
    config.write_text(config.read_text().replace(old, new))
    said = project.sync(code=1)
    assert re.search(message, said, re.DOTALL) and "fix:" in said


def test_environment_wins_over_dotenv_and_paths_start_at_the_config(project):
    project.configure({"path": "in/${WHICH}.jsonl"})
    (project.root / ".env").write_text("WHICH=a\n")
    project.write("a.jsonl", ids(1))
    project.write("b.jsonl", ids(2))
    project.sync("--config", "../skippr.yml", cwd=project.root / "in")
    project.sync(env={"WHICH": "b"})
    assert project.ids() == [1, 2]


def test_workspace_and_data_dir_keep_state_apart(project):
    project.load("a.jsonl", ids(1))
    assert project.rows("--workspace", "other") == []
    project.sync(env={"DATA_DIR": "elsewhere"})
    assert (project.root / "elsewhere/default/p/skippr-state.json").exists()


def test_sync_without_a_pipeline_runs_them_all(project):
    project.run(*CONNECT, "--path", "in")
    project.load("a.jsonl", ids(1))
    assert project.rows("-p", "p") == project.rows("-p", "rides") == [{"id": 1}]


def test_discover_prints_its_lines(project):
    project.write("a.jsonl", lines({"a": 1, "b": 2}))
    text = project.run("discover", "--output", "text", env={"PIPELINE_NAME": "p"}).stdout
    assert re.sub(r"\d+ms", "0ms", text).splitlines() == [
        "Discover started: pipeline=p",
        "[start] Discovering",
        "[done]  Discovering",
        "Namespace discovered: p (2 fields)",
        "Schema evolved: p",
        "Discover complete: pipeline=p namespaces=1 fields=2 elapsed=0ms",
    ]
    assert "evolved" not in project.run("discover", "-p", "p").stdout


def test_discover_emits_json_events(project):
    project.write("a.jsonl", ids(1))
    output = project.run("--log", "discover", "-p", "p", "--output", "json").stdout
    events = {event["event"]: event for event in map(json.loads, output.splitlines())}
    assert all({"run_id", "phase", "timestamp", "pipeline"} <= set(e) for e in events.values())
    assert events["discover_start"]["phase"] == "start"
    assert events["namespace_discovered"]["field_count"] == 1
    assert events["schema_evolved"]["fields_added"] == ["id"]
    closing = {"ok": True, "namespaces_discovered": 1, "total_fields": 1, "phase": "complete"}
    assert closing.items() <= events["discover_complete"].items()


def test_discover_explains_why_it_did_nothing(project):
    idle = project.run("discover")
    assert (idle.stdout, "Pipelines: p" in idle.stderr) == ("", True)
    clustered = project.run("discover", "-p", "p", env={"WAL_STORAGE": "clustered"}, code=1)
    assert "WAL_STORAGE=clustered does not support discover" in clustered.stderr
    (project.root / "in").rmdir()
    failed = project.run("discover", "-p", "p", code=1)
    assert failed.stdout.endswith("[start] Discovering\n") and "does not exist" in failed.stderr
    assert "does not exist" in next(project.root.glob("logs/skipprd.*.log")).read_text()


def test_terminal_gets_a_live_display(project):
    project.configure(connector="Stdin", buffer_threshold_seconds=0)
    screen, terminal = pty.openpty()
    env = {**project.env, "TERM": "xterm"}
    process = project.start("sync", stdin=subprocess.PIPE, stderr=terminal, env=env, bufsize=0)
    os.close(terminal)
    process.stdin.write(ids(1, 2).encode())
    shown = b""
    while b"2 records" not in shown:
        shown += os.read(screen, 4096)
    process.stdin.close()
    assert process.wait(timeout=60) == 0


def test_doctor_reports_every_problem_and_changes_nothing(project):
    project.configure({"path": "nowhere"}, {"output_dir": "skippr.yml/out"})
    report = json.loads(project.run("doctor", "--output", "json", code=1).stdout)
    assert (report["ok"], [check["ok"] for check in report["checks"]].count(False)) == (False, 2)
    project.run("doctor", "--offline")
    assert sorted(os.listdir(project.root)) == ["in", "skippr.yml"]


def test_df_prints_every_format(project):
    project.load("a.jsonl", lines({"n": -1, "s": "=1+1"}, {"s": 'a,"b"\x1b[2J'}, {"n": 3}))
    table = project.run("df", "--limit", "2").stdout
    assert "3 rows, 1 not shown" in table and "\x1b" not in table
    as_csv = list(csv.reader(io.StringIO(project.run("df", "--output", "csv").stdout)))
    assert as_csv == [["n", "s"], ["-1", "'=1+1"], ["", 'a,"b"\x1b[2J'], ["3", ""]]
    plain = json.loads(project.run("df", "--plain", "--limit", "1").stdout)
    assert plain == {"header": ["n", "s"], "rows": [["-1", "=1+1"]]}
    parquet = project.run("df", "--output", "parquet", text=False, input=b"").stdout
    assert pyarrow.parquet.read_table(io.BytesIO(parquet))["n"].to_pylist() == [-1, None, 3]


def test_closed_pipe_is_not_an_error(project):
    project.load("a.jsonl", ids(*range(50_000)))
    process = project.start("df", "--output", "jsonl", stdout=subprocess.PIPE)
    assert process.stdout.readline() == b'{"id":0}\n'
    process.stdout.close()
    assert process.wait(timeout=60) == 0


def test_schema_is_a_tree(project):
    project.load("a.jsonl", lines({"Rider": {"tags": ["a"]}, "id": 1}))
    assert project.run("schema").stdout.splitlines() == [
        "p",
        '├─ rider: struct  (from "Rider")',
        "│  └─ tags: array<string>",
        "└─ id: long",
    ]


def test_reset_says_what_is_lost_and_needs_consent(project):
    project.load("a.jsonl", ids(1, 2))
    assert "2 rows that only the WAL holds" in project.run("reset", "-p", "p", code=1).stderr
    assert project.ids() == [1, 2]
    project.run("reset", "-p", "p", "--yes")
    assert project.ids() == []
    project.sync()
    assert project.ids() == [1, 2]


def test_bad_usage_exits_2(project):
    assert "--onse" in project.run("sync", "--onse", code=2).stderr
