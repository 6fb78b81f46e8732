"""Kills, signals, a full disk, two writers and state from a release."""

import gzip
import json
import random
import resource
import shutil
import signal
import subprocess
import time

import pytest
from conftest import ROOT, beside_empty_columns, ids, lines, wait_for


@pytest.mark.parametrize("sink", [None, {}, {"format": "jsonl"}], ids=["wal", "parquet", "jsonl"])
def test_sigkill_at_random_moments_leaves_every_row_once(project, sink):
    chance = random.Random(7)
    steps = {"buffer_threshold_bytes": 4000, "limits": {"first_load_bytes": 9000}}
    project.configure(sink=sink, buffer_threshold_seconds=0, **steps)
    written = kills = rounds = 0
    while kills < 40:
        rounds += 1
        records = ({"id": n, f"f{n // 4000}": "x"} for n in range(written, written + 1000))
        project.append(f"{chance.randrange(3)}.jsonl", lines(*records) + "broken\n")
        written += 1000
        process = project.start("sync", "--once", stdout=subprocess.PIPE)
        process.stdout.readline()
        time.sleep(chance.uniform(0, 0.15))
        process.kill()
        kills += process.wait() == -signal.SIGKILL
        assert rounds < 400, "the runs end too soon to be killed"
    project.sync()

    assert sorted(project.ids()) == list(range(written))
    assert len(project.dead_letters()) == rounds
    if sink == {}:
        counts = project.duckdb("SELECT count(*), count(DISTINCT id) FROM {sink}")
        assert counts == [(written, written)]
    assert list(project.root.glob("out/p/.*")) == []
    assert list(project.root.glob(".skippr/*/p/scratch/*")) == []


def test_reader_beside_a_writer_sees_each_row_once(project):
    project.configure(sink={}, buffer_threshold_bytes=2000, limits={"first_load_bytes": 2000})
    project.write("a.jsonl", ids(*range(30_000)))
    writer = project.start("sync", "--once")
    while writer.poll() is None:
        seen = project.ids()
        assert seen == list(range(len(seen)))
    assert project.ids() == list(range(30_000))


@pytest.mark.parametrize("room", [0, 300, 20_000])
def test_failed_write_is_explained_and_the_next_run_finishes(project, room):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    project.configure(sink={})
    numbers = random.Random(1).sample(range(10**12), 10_000)
    project.write("a.jsonl", ids(*numbers))
    said = project.sync(code=1, preexec_fn=limit)
    assert "cannot write" in said and "file size limit" in said
    project.sync()
    assert project.duckdb("SELECT id FROM {sink}") == [(number,) for number in numbers]


def test_second_writer_is_turned_away_and_a_killed_one_leaves_no_lock(project):
    project.write("a.jsonl", ids(1))
    first = project.start("sync")
    wait_for(project.ids)
    said = project.sync(code=1)
    assert "already running" in said and str(first.pid) in said
    first.kill()
    first.wait()
    project.sync()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_continuous_sync_picks_up_new_files_and_stops_cleanly(project, number):
    project.configure(sink={}, sync_frequency_seconds=1)
    process = project.start("sync", "--output", "json", stdout=subprocess.PIPE)
    for count in [1, 2]:
        project.append("a.jsonl", ids(count))
        wait_for(lambda count=count: len(project.ids()) == count)
    process.send_signal(number)
    last = json.loads(process.communicate(timeout=60)[0].splitlines()[-1])
    assert (process.returncode, last["event"], last["total_rows"]) == (0, "sync_complete", 2)


def test_continuous_sync_outlasts_a_sink_that_is_down(project):
    project.configure(sink={})
    (project.root / "out").write_text("in the way")
    project.write("a.jsonl", ids(1))
    project.start("sync")
    wait_for(project.ids)
    (project.root / "out").unlink()
    wait_for(lambda: list(project.root.glob("out/p/*.parquet")))
    assert project.duckdb("SELECT id FROM {sink}") == [(1,)]


def test_stdin_gets_its_types_from_all_of_its_first_load(project):
    project.configure(connector="Stdin", buffer_threshold_bytes=64)
    project.sync(input="id\n" + "1\n" * 200 + "x\n")
    assert project.ids() == ["1"] * 200 + ["x"]


def test_open_stdin_is_committed_in_time_and_on_a_signal(project):
    project.configure(connector="Stdin", buffer_threshold_seconds=0)
    process = project.start("sync", stdin=subprocess.PIPE, bufsize=0)
    process.stdin.write(ids(1).encode() + b'{"id": 2')
    wait_for(project.ids)
    process.terminate()
    assert process.wait(timeout=60) == 0
    assert (project.ids(), project.dead_letters()[0]["record"].strip()) == ([1], '{"id": 2')


def test_state_file_has_schemas_and_checkpoints_but_no_data(project):
    project.load("a.jsonl", lines({"name": "private"}) + "private too\n")
    text = (project.root / ".skippr/default/p/skippr-state.json").read_text()
    state = json.loads(text)
    assert (state["version"], list(state["checkpoints"])) == (3, ["in/a.jsonl"])
    assert state["namespaces"]["p"]["schema"]["fields"][0]["name"] == "name"
    assert "private" not in text
    assert "a.jsonl" not in json.dumps(state["namespaces"])


def test_state_of_format_1_opens_whole_and_carries_on(project):
    shutil.copytree(ROOT / "tests/fixtures/state-1", project.root, dirs_exist_ok=True)
    expected = [
        {"id": 1, "o": {"tags": ["a"]}},
        {"id": 2, "unit_price": 5},
        {"id": 3, "unit_price_string": "none"},
    ]
    assert (project.rows(), len(project.dead_letters())) == (expected, 1)
    project.append("a.jsonl", ids(4))
    assert project.sync() == ""
    assert project.rows() == [*expected, {"id": 4}]
    assert project.duckdb("SELECT count(*) FROM {sink}") == [(4,)]


def test_stdin_keeps_what_it_read_when_the_run_fails(project):
    project.configure(connector="Stdin", on_schema_change="fail")
    project.sync(input=ids(1))
    project.sync(input=ids(2) + lines({"new": 1}) + ids(3), code=1)
    assert (project.ids(), len(project.dead_letters())) == ([1, 2, 3], 1)
    project.sync(input=gzip.compress(ids(4, 5).encode())[:-4], text=False, code=1)
    assert project.ids() == [1, 2, 3, 4, 5]


def test_state_of_format_2_opens_whole_and_knows_its_inputs_again(project):
    shutil.copytree(ROOT / "tests/fixtures/state-2", project.root, dirs_exist_ok=True)
    project.env["KEY"] = "fixture"
    rows = project.rows()
    assert [(row["id"], row["_skippr_source"]) for row in rows] == [
        *[(1, "in/a.parquet"), (2, "in/b.avro"), (3, "in/c.xml"), (4, "in/d.zip!/e.jsonl")]
    ]
    assert (rows[0]["counts"], rows[2]["tag"]) == ({"k": 1}, ["a", "b"])
    assert len(project.dead_letters()) == 1
    # The copies are new files to the state, so each is hashed and must match its checkpoint.
    said = project.load("f.xml", '<r><o id="5" mail="x"><tag>c</tag></o></r>')
    assert beside_empty_columns(said) == ""
    assert project.rows()[:4] == rows
    assert [(row["id"], row["tag"]) for row in project.rows()[4:]] == [(5, ["c"])]
