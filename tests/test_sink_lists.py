"""`data_sink` as a list: each sink gets each row once, at its own pace."""

import json
import random
import shutil
import socket
import time
from subprocess import PIPE

import pytest
import skippr
import yaml
from conftest import ROOT, TINY_STEPS, ids, lines, wait_for
from servers import free_port
from test_histories import SEEDS
from test_running import Monitor

MERGE = {"write_mode": "merge", "primary_key": "id"}
RELOAD = ("reload", "--namespace", "p", "--yes")


def summary(project, code=0):
    events = project.run("sync", "--once", "--output", "json", code=code).stdout
    return json.loads(events.splitlines()[-1])


def test_each_sink_gets_each_row_once_through_kills(project, sinks):
    sinks.use("lake", "pg", "duck", **TINY_STEPS, limits={"first_load_bytes": 64})
    for number, _ in enumerate(project.kill_syncs(10, 0.4)):
        project.write(f"{number}.jsonl", ids(*range(number * 40, number * 40 + 40)))
    project.sync()
    assert sinks.ids("lake") == sinks.ids("pg") == sinks.ids("duck") == [*range(400)]
    assert sinks.segments() == []


def test_sink_that_is_down_fails_the_run_after_the_others_have_their_rows(project, sinks):
    sinks.use("pg", "lake")
    project.load("a.jsonl", ids(1))
    with sinks.postgres_stopped():
        project.write("b.jsonl", ids(2, 3))
        assert 'error: sink "pg": ' in project.sync(code=1)
        assert sinks.ids("lake") == [1, 2, 3]
        found = summary(project, code=1)
        assert found["undelivered_rows"] == 2
        assert [(it["sink"], it["ok"], it["undelivered_rows"]) for it in found["sinks"]] == [
            ("pg", False, 2),
            ("lake", True, 0),
        ]
        assert 'reading p in sink "lake" instead' in project.run("df").stderr
        assert project.ids() == [1, 2, 3]
        assert project.run("query", "-s", "SELECT sum(id) s FROM p", "--output", "csv").stdout == (
            "s\n6\n"
        )
        checks = project.run("doctor", code=1).stdout
        assert 'FAIL  p sink "pg"' in checks and 'ok    p sink "lake"' in checks
        report = project.run("verify", code=1).stdout
        assert "p in pg: not compared" in report and "p in lake: equal, 3 rows" in report
    assert summary(project)["delivered_rows"] == 2
    assert sinks.ids("pg") == sinks.ids("lake") == [1, 2, 3]


def test_status_counts_for_each_sink_in_whatever_order_they_are_listed(project, sinks):
    sinks.use("pg", "lake")
    project.load("a.jsonl", ids(1))

    def shares():
        (status,) = json.loads(project.run("status", "--output", "json").stdout)["pipelines"]
        return [(own["held_rows"], own["undelivered_rows"]) for own in status["sinks"]]

    with sinks.postgres_stopped():
        project.write("b.jsonl", ids(2, 3))
        project.sync(code=1)
        assert shares() == [(None, 2), (3, 0)]
    sinks.use("lake", "pg")
    assert shares() == [(1, 2), (3, 0)]


def test_wrong_password_stops_only_its_sink_in_a_sync_that_goes_on(project, sinks):
    sinks.use("pg", "lake", sync_frequency_seconds=1)
    project.env["PASSWORD"] = "wrong"
    monitor = Monitor(project)
    for number in (1, 2):
        project.write(f"{number}.jsonl", ids(number))
        backlog = f'skippr_sink_backlog_rows{{pipeline="p",sink="pg"}} {number}'
        delivered = f'skippr_sink_rows_total{{pipeline="p",sink="lake"}} {number}'
        down = 'skippr_sink_up{pipeline="p",sink="pg"} 0'
        wanted = {backlog, delivered, down}
        wait_for(lambda own=wanted: own <= set(monitor.get("/metrics")[1].splitlines()))
    assert sinks.ids("lake") == [1, 2]


@pytest.mark.slow
def test_server_that_never_answers_holds_up_neither_the_start_nor_later_passes(project, sinks):
    with socket.create_server(("127.0.0.1", free_port())) as silent:
        sinks.entries["pg"]["Postgres"]["port"] = silent.getsockname()[1]
        sinks.use("pg", "lake", sync_frequency_seconds=1)
        project.write("1.csv", "id,name\n1,a\n")
        project.start("sync", env=project.env | {"SKIPPR_DATABASE_TIMEOUT_SECONDS": "600"})
        wait_for(lambda: sinks.ids("lake") == [1])
        project.write("2.csv", "id,name\n2,b\n")
        wait_for(lambda: sinks.ids("lake") == [1, 2])


def test_sink_keeps_its_backlog_when_it_is_moved_renamed_or_left_alone(project, sinks):
    sinks.use("lake", "pg")
    project.load("a.jsonl", ids(1))
    project.env["PASSWORD"], password = "wrong", project.env["PASSWORD"]
    project.write("b.jsonl", ids(2))
    project.sync(code=1)
    sinks.entries["warehouse"] = sinks.entries["pg"]
    sinks.use("warehouse", "lake")
    assert project.ids() == [1, 2]
    project.write("c.jsonl", ids(3))
    assert "taken out" not in project.sync(code=1)
    project.env["PASSWORD"] = password
    sinks.use("pg")
    assert project.ids() == [1, 2, 3]
    assert 'sink "lake" (lake (parquet files)) has been taken out' in project.sync()
    assert sinks.ids("pg") == sinks.ids("lake") == [1, 2, 3]

    sinks.use("lake", "pg")
    project.load("d.jsonl", ids(4))
    assert sinks.ids("pg") == sinks.ids("lake") == [1, 2, 3, 4]


def test_sinks_that_come_while_the_wal_has_every_row_get_them_all(project, sinks):
    sinks.use()
    project.load("a.jsonl", ids(1, 2))
    sinks.use("lake", "pg")
    assert 'sink "pg" has been added, and gets all rows' in project.sync()
    assert sinks.ids("lake") == sinks.ids("pg") == [1, 2]


@pytest.mark.parametrize(
    ("old", "new", "settings"),
    [
        ("lake", "pg", {}),
        pytest.param("pg", "lake", {"write_mode": "replace_file"}, marks=pytest.mark.slow),
        ("pg", "duck", MERGE),
        pytest.param("pg", "ice", MERGE, marks=pytest.mark.slow),
        pytest.param("duck", "pg", MERGE | {"write_mode": "history"}, marks=pytest.mark.slow),
    ],
)
def test_late_sink_takes_nothing_until_a_reload_gives_it_all(project, sinks, old, new, settings):
    sinks.use(old, **settings)
    project.load("a.jsonl", ids(1, 2))
    sinks.use(new, old)
    assert project.ids() == [1, 2]
    for _ in range(2):
        said = project.sync(code=1)
        assert f'sink "{new}": p would lack its earlier rows' in said
        assert "skipprd reload -p p --namespace p" in said
        project.write("b.jsonl", ids(3))
    assert sinks.ids(old) == project.ids() == [1, 2, 3]
    assert new == "ice" or sinks.ids(new) == []
    assert "would lack its earlier rows" in project.run("status").stdout
    project.run(*RELOAD)
    assert project.load("c.jsonl", ids(4)) == ""
    assert sinks.ids(old) == sinks.ids(new) == [1, 2, 3, 4]
    project.run("verify")


def test_reload_for_a_late_sink_costs_the_other_no_row_of_a_deleted_file(project, sinks):
    sinks.use("lake")
    project.write("a.jsonl", ids(1))
    project.load("b.jsonl", ids(2))
    (project.root / "in/a.jsonl").unlink()
    sinks.use("pg", "lake")
    project.write("c.jsonl", ids(3))
    project.sync(code=1)
    assert 'p in sink "pg" goes on without the rows of in/a.jsonl' in project.run(*RELOAD).stderr
    assert (sinks.ids("lake"), sinks.ids("pg")) == ([1, 2, 3], [2, 3])
    assert sorted(project.ids()) == [1, 2, 3]


def test_late_sink_may_be_told_to_take_only_the_rows_that_wait_and_new_ones(project, sinks):
    sinks.use("pg")
    project.load("a.jsonl", ids(1))
    with sinks.postgres_stopped():
        project.write("b.jsonl", ids(2))
        project.sync(code=1)
    sinks.use("lake", "pg")
    assert 'p in sink "lake" goes on without its earlier rows' in project.sync("--accept-new-sink")
    assert project.load("c.jsonl", ids(3)) == ""
    assert (sinks.ids("lake"), sinks.ids("pg"), project.ids()) == ([2, 3], [1, 2, 3], [1, 2, 3])
    assert "p in lake: 1 missing" in project.run("verify", code=1).stdout


def test_replace_fills_a_late_sink_by_itself(project, sinks):
    sinks.use("pg", write_mode="replace")
    project.load("a.jsonl", ids(1, 2))
    sinks.use("pg", "lake")
    project.load("a.jsonl", ids(2, 3))
    project.load("a.jsonl", ids(3, 4))
    assert sinks.ids("lake") == sinks.ids("pg") == [3, 4]


@pytest.mark.slow
def test_late_sink_of_a_mirror_is_only_ever_given_a_whole_copy(project, sinks, mirror):
    mirror.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')"
    )
    keys = {"tables": "public.*", "cdc_mode": "snapshot_then_cdc"}
    sinks.source = {"Postgres": mirror.source.address | keys}
    sinks.use("pg")
    project.sync()
    sinks.use("pg", "lake")
    assert '"pg" would merge them, and "lake" can only append them' in project.sync(code=1)
    sinks.use("duck", "pg")
    mirror.sql("UPDATE t SET v = 'c' WHERE id = 1")
    assert "t would lack its earlier rows" in project.sync("--accept-new-sink", code=1)
    project.run("reload", "--namespace", "t", "--yes")
    mirror.sql("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 'd')")
    project.sync()
    assert sinks.select("duck", "id, v", "t") == [(1, "c"), (3, "d")]
    assert sinks.select("pg", "id, v", "t") == [(1, "c"), (3, "d")]


@pytest.mark.slow
def test_empty_table_is_created_in_the_sql_sink_beside_a_lake(project, sinks, mirror):
    mirror.sql("CREATE TABLE t (id int PRIMARY KEY)")
    sinks.source = {"Postgres": mirror.source.address | {"tables": "public.*"}}
    sinks.use("lake", "pg")
    project.sync()
    assert sinks.database.sql("SELECT count(id) FROM t") == [(0,)]
    assert not list(project.root.glob("lake/t/*"))


def test_sink_that_is_taken_out_frees_the_wal_and_comes_back_only_whole(project, sinks):
    sinks.use("pg", "lake")
    project.load("a.jsonl", ids(1))
    with sinks.postgres_stopped():
        project.write("b.jsonl", ids(2, 3))
        project.sync(code=1)
    sinks.use("lake")
    assert "does not get the 2 that waited for it" in project.sync()
    assert sinks.segments() == []
    sinks.use("lake", "pg")
    assert "while this sink was out of the pipeline" in project.sync(code=1)
    assert sinks.ids("pg") == [1]
    project.run(*RELOAD)
    assert sinks.ids("pg") == sinks.ids("lake") == [1, 2, 3]


def test_config_that_is_refused_costs_no_sink_its_backlog(project, sinks):
    sinks.use("lake", "pg")
    project.load("a.jsonl", ids(1))
    project.write("b.jsonl", ids(2))
    project.sync(code=1, env={"PASSWORD": "wrong"})
    for others in [(), ("copy", "duck")]:
        sinks.use(*others)
        assert 'the destination of "p" has changed' in project.sync(code=1)
    sinks.use("lake", "pg")
    assert project.sync() == ""
    assert sinks.ids("pg") == [1, 2]


@pytest.mark.parametrize(
    ("other", "settings", "said"),
    [
        ({"File": {"output_dir": "./lake/"}}, {}, '"lake" and "other" have the same destination'),
        ({"File": {"output_dir": "lake", "format": "csv"}}, {}, "have the same destination"),
        ({"Duckdb": {"path": "x.duckdb"}}, MERGE, '"lake" only keeps files'),
    ],
)
def test_list_that_cannot_work_is_refused(project, sinks, other, settings, said):
    sinks.entries["other"] = other
    sinks.use("lake", "other", **settings)
    assert said in project.sync(code=1)
    sinks.use("lake", "lake")
    assert 'lists "lake" twice' in project.sync(code=1)


def test_row_that_one_sink_refuses_is_retried_for_that_sink_alone(project, sinks):
    sinks.database.sql("CREATE TABLE p (id bigint CONSTRAINT small CHECK (id < 10))")
    sinks.use("lake", "pg")
    said = project.load("a.jsonl", ids(1, 11) + "broken\n")
    assert 'the sink "pg" cannot hold 1 of the rows' in said
    project.run("verify")
    export = project.run("deadletters", "export", "--code", "invalid_json").stdout
    (project.root / "fixed.jsonl").write_text(lines(json.loads(export) | {"record": '{"id":12}'}))
    project.run("deadletters", "retry", "--from", "fixed.jsonl")
    project.run("deadletters", "retry")
    assert (sinks.ids("lake"), sinks.ids("pg")) == ([1, 11, 12], [1])
    sinks.database.sql("ALTER TABLE p DROP CONSTRAINT small")
    sinks.use("pg", "lake")
    project.run("deadletters", "retry")
    assert sinks.ids("lake") == sinks.ids("pg") == [1, 11, 12]
    assert project.dead_letters() == []


def test_verify_names_and_mends_only_the_sink_that_differs(project, sinks):
    sinks.use("duck", "pg", **MERGE)
    project.load("a.jsonl", ids(1, 2))
    sinks.database.sql("DELETE FROM p WHERE id = 2")

    def found(*flags, code):
        report = json.loads(project.run("verify", "--output", "json", *flags, code=code).stdout)
        return [(it["sink"], it["missing"], it["rows_written"]) for it in report["namespaces"]]

    assert found(code=1) == [("duck", 0, 0), ("pg", 1, 0)]
    assert found("--repair", "--yes", code=0) == [("duck", 0, 0), ("pg", 0, 1)]
    assert sinks.ids("duck") == sinks.ids("pg") == [1, 2]


def test_corrections_reach_every_sink(project, sinks):
    sinks.use("lake", "pg", "copy", lineage=True)
    for number in range(3):
        project.load(f"{number}.jsonl", lines({"id": number, "v": 1}, {"id": number + 10, "v": 1}))
    said = project.run("compact").stdout
    assert "p in lake: 3 files became 1" in said and "p in copy: 3 files became 1" in said
    project.write("1.jsonl", lines({"id": 1, "v": 1}, {"id": 11, "v": 2}))
    project.run("reload", "--input", "1.jsonl", "--yes")
    sinks.use("pg", "copy", "lake", columns={"v": "string"})
    project.sync()
    expected = [(0, "1"), (1, "1"), (2, "1"), (10, "1"), (11, "2"), (12, "1")]
    assert [sinks.select(name, "id, v") for name in ("lake", "pg", "copy")] == [expected] * 3


def test_rename_and_reset_go_for_every_sink(project, sinks):
    sinks.use("lake", "pg")
    project.load("a.jsonl", ids(1))
    project.run("rename", "-p", "p", "q")
    assert sinks.database.sql("SELECT pipeline FROM _skippr_loads") == [("q",)]
    assert project.load("b.jsonl", ids(2)) == ""
    assert project.run("reset", "-p", "q", "--yes").stderr.count("stay as they are") == 2
    shutil.rmtree(project.root / "lake")
    assert 'sink "pg": ' in project.sync(code=1)
    assert sinks.ids("lake") == sinks.ids("pg") == [1, 2]


@pytest.mark.slow
def test_partitions_of_a_late_lake_mean_nothing_to_the_sql_sink(project, sinks):
    sinks.use("pg", namespaces={"p": {"transform": {"batch_partition_fields": "id"}}})
    project.load("a.jsonl", lines({"id": 1, "v": 1}))
    sinks.use("pg", "lake")
    project.run(*RELOAD)
    assert sinks.ids("lake") == sinks.ids("pg") == [1]
    assert (project.root / "lake/p/id=1").is_dir()


def test_queue_of_an_older_state_stays_with_its_sink_wherever_that_is_listed(project):
    shutil.copytree(ROOT / "tests/fixtures/state-2", project.root, dirs_exist_ok=True)
    project.env["KEY"] = "fixture"
    path = project.root / "skippr.yml"
    config = yaml.safe_load(path.read_text())
    config["pipelines"]["p"]["data_sink"] = ["new", "o"]
    config["data_sinks"]["new"] = {"File": {"output_dir": "new"}}
    path.write_text(yaml.safe_dump(config))
    assert project.ids() == [1, 2, 3, 4]
    assert 'sink "new": p would lack its earlier rows' in project.sync(code=1)
    project.run(*RELOAD)
    for folder in ("out", "new"):
        found = sorted(it.parent.name for it in project.root.glob(f"{folder}/p/*/*"))
        assert found == ["id=1", "id=2", "id=3", "id=4"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["append", "replace_file", "replace", "merge"])
def test_random_history_of_the_list_leaves_each_sink_whole_or_says_so(project, sinks, mode, seed):
    rng, count = random.Random(f"{mode}{seed}"), 0
    names = ["pg", "duck", "ice"] if mode == "merge" else ["pg", "duck", "lake", "copy"]
    listed = rng.sample(names, 2)
    sinks.use(*listed, **(MERGE | {"order_by": "id"} if mode == "merge" else {"write_mode": mode}))

    def sync(**env):
        """Returns what it has said if it has failed."""
        run = project.start("sync", "--once", env=project.env | env, stderr=PIPE, text=True)
        said = run.communicate(timeout=120)[1]
        return said if run.returncode else ""

    for _ in range(14):
        project.write(f"{count}.jsonl", ids(count, count + 1))
        count += 2
        other = rng.choice(names)
        if other not in listed:
            listed.append(other)
        elif len(listed) > 1:
            listed.remove(other)
        rng.shuffle(listed)
        sinks.use(*listed)
        # A sync must see each list, since one in which it knows no sink is refused.
        sync(PASSWORD=rng.choice(["wrong", project.env["PASSWORD"]]))
        project.write(f"{count}.jsonl", ids(count))
        count += 1
        killed = project.start(*rng.choice([("sync", "--once"), ("compact",), RELOAD]))
        time.sleep(rng.uniform(0.02, 0.4))
        killed.kill()
        killed.wait()
        if rng.random() < 0.5:
            continue
        if said := sync():
            assert "would lack its earlier rows" in said
            project.run(*RELOAD)
            project.sync()
        assert {name: sinks.ids(name) for name in listed} == dict.fromkeys(listed, [*range(count)])


@pytest.mark.slow
def test_workers_share_a_list(project, sinks, workers):
    sinks.use("lake", "pg", **TINY_STEPS)
    for order in (["lake", "pg"], ["pg", "lake"]):
        start = len(sinks.ids("pg"))
        for number in range(start, start + 8):
            project.write(f"{number}.jsonl", ids(number))
        sinks.use(*order)
        workers.finish(2)
    assert sinks.ids("lake") == sinks.ids("pg") == [*range(16)]


def test_connect_adds_and_removes_sinks_and_says_when_one_loses_its_place(project):
    def connect(name, *flags):
        sink = ["file", "-p", "p", "--name", name, "--output-dir", name]
        done = project.run("connect", "data-sink", *sink, *flags)
        return done.stdout + done.stderr

    def remove(name, **options):
        return project.run("connect", "data-sink", "remove", "-p", "p", "--name", name, **options)

    path = project.root / "skippr.yml"
    assert "warning" not in connect("a") + connect("a")
    assert "b has taken the place of a" in connect("b")
    assert "now loads b, a" in connect("a", "--add", "--table", "rides", "--table", "gl=ledger")
    pipeline = yaml.safe_load(path.read_text())["pipelines"]["p"]
    assert (pipeline["table"], pipeline["namespaces"]) == ("rides", {"gl": {"table": "ledger"}})
    text = path.read_text().replace("sinks.b\n", "sinks.b  # for BI\n")
    path.write_text(text.replace("sinks.a\n", "sinks.a  # archive\n"))
    assert "now loads b, a" in connect("b")
    assert "now loads b, a, c" in connect("c")
    assert "now loads a, c" in remove("b").stdout
    listed = "      # for BI\n      - data_sinks.a  # archive\n      - data_sinks.c\n"
    assert listed in path.read_text()
    assert 'lists no sink "b"' in remove("b", code=1).stderr
    project.load("a.jsonl", ids(1))
    assert {it.parent.parent.name for it in project.root.glob("*/rides/*.parquet")} == {"a", "c"}
    assert "now has no sink" in remove("a").stdout + remove("c").stdout


def test_python_takes_a_list_of_sinks(project, sinks):
    config = skippr.Config.load(project.root / "skippr.yml")
    both = [config.data_sink(it, skippr.DataSinkFile(output_dir=it)) for it in ("lake", "copy")]
    source = config.get_data_source("s")
    pipeline = config.pipeline("p", skippr.Pipeline(data_source=source, data_sink=both))
    project.write("a.jsonl", ids(1))
    skippr.Session(pipeline).sync(once=True)
    assert sinks.ids("lake") == sinks.ids("copy") == [1]
    with pytest.raises(TypeError, match="takes a DataSinkRef"):
        skippr.Pipeline(data_source=source, data_sink=[both[0], "copy"])
    with pytest.raises(skippr.ConfigError, match="belongs to another Config"):
        foreign = skippr.Config().data_sink("lake", skippr.DataSinkFile(output_dir="x"))
        config.pipeline("p", skippr.Pipeline(data_source=source, data_sink=[foreign]))
