"""`Session.write(…, checkpoint=…)` and `Session.checkpoint()`."""

import itertools
import random
import shutil
import time
from datetime import date

import pyarrow as pa
import pytest
import skippr
import yaml
from conftest import ids
from test_python_session import OPENING, python

RESUME = """
last = s.checkpoint() or 0
while last < END:
    last += 50
    s.write(({"id": id} for id in range(last - 50, last)), checkpoint=last)
    print(flush=True)
"""


def open_session(project):
    return skippr.Session(skippr.Config.load(project.root / "skippr.yml").get_pipeline("p"))


@pytest.fixture
def session(project):
    return open_session(project)


def test_resumed_loop_lands_each_row_once_under_kills(project, session):
    project.configure(sink={}, buffer_threshold_bytes=64, limits={"first_load_bytes": 64})
    rng = random.Random(1)
    for _ in range(12):
        loop = python(project, OPENING + RESUME.replace("END", "10**9"))
        assert loop.stdout.readline() == "\n"
        time.sleep(rng.uniform(0, 0.1))
        loop.kill()
        loop.wait()
    end = session.checkpoint() + 50
    assert python(project, OPENING + RESUME.replace("END", str(end))).wait(60) == 0
    assert project.duckdb("SELECT id FROM {sink} ORDER BY 1") == [(id,) for id in range(end)]


def test_position_comes_back_as_it_was_and_moves_without_rows(project, session):
    assert session.checkpoint() is None
    for position in [0, False, "", 2**70, 0.1, {"held": ["é\ud800", None], "": {}}]:
        session.write([], checkpoint=position)
        session.write(pa.table({"id": [1]}))
        assert repr(open_session(project).checkpoint()) == repr(position)


def test_position_that_would_not_come_back_is_refused(session):
    cycle = []
    cycle.append(cycle)
    for position in [None, date.today(), float("nan"), [{0: 5}], cycle, "x" * 70_000]:
        with pytest.raises(skippr.ConfigError, match="checkpoint"):
            session.write({"id": 1}, checkpoint=position)
    assert (session.checkpoint(), session.df().num_rows) == (None, 0)


@pytest.mark.parametrize("mode", ["append", "merge", "history", "replace_file"])
def test_failed_generator_moves_neither_rows_nor_position(duck_file, session, mode):
    key = {"primary_key": "id"} if mode in ("merge", "history") else {}
    duck_file.configure(write_mode=mode, buffer_threshold_bytes=1000, **key)
    session.write({"id": 0}, checkpoint=1)
    records = ({"id": id, "pad": "x" * 100, "v": 1 / (9000 - id)} for id in itertools.count(1))
    with pytest.raises(ZeroDivisionError):
        session.write(records, checkpoint=2)
    assert session.checkpoint() == 1
    session.write({"id": 1}, checkpoint=2)
    assert (duck_file.sql("SELECT id FROM p ORDER BY 1"), session.checkpoint()) == ([(0,), (1,)], 2)


def test_write_that_is_given_up_while_the_engine_waits_for_rows_raises(project, session):
    script = """
import signal, time

def rows(fail):
    yield {"id": 1}
    time.sleep(0.3)  # The engine gets to wait for the next row.
    yield fail()

for fail in (lambda: 1 / 0, lambda: [], lambda: signal.raise_signal(signal.SIGINT)):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        s.write(rows(fail), checkpoint=1)
    except BaseException as error:
        print(type(error).__name__)
"""
    raised = python(project, OPENING + script).communicate(timeout=60)[0]
    assert raised.split() == ["ZeroDivisionError", "DataError", "KeyboardInterrupt"]
    assert (session.checkpoint(), session.df().num_rows) == (None, 0)


@pytest.mark.parametrize("plain_first", [False, True])
@pytest.mark.parametrize("loss", ["reset", "removal"])
@pytest.mark.parametrize("sink", ["File", "Duckdb"])
def test_loop_that_has_lost_its_position_does_not_double_the_sink(
    project, duck_file, sink, loss, plain_first
):
    duck_file.configure() if sink == "Duckdb" else project.configure(sink={})
    open_session(project).write({"id": 1}, checkpoint=1)
    session = open_session(project)
    session.reset() if loss == "reset" else shutil.rmtree(project.root / ".skippr")
    if plain_first:
        session.write({"id": 0})
    with pytest.raises(skippr.ConfigError, match='already holds rows of "p"') as refusal:
        session.write({"id": 1}, checkpoint=1)
    assert "append_anyway=True" in refusal.value.fix and session.checkpoint() is None
    session.write([], checkpoint=1, append_anyway=True)
    session.write({"id": 2}, checkpoint=2)
    query = "SELECT id FROM {sink} ORDER BY 1"
    landed = duck_file.sql(query.format(sink="p")) if sink == "Duckdb" else project.duckdb(query)
    assert landed == [(0,)] * plain_first + [(1,), (2,)]


def test_rows_written_again_while_the_sink_was_away_are_not_delivered_later(project, session):
    project.configure(sink={})
    session.write({"id": 1}, checkpoint=1)
    session.reset()
    (project.root / "out").rename(project.root / "away")
    (project.root / "out").write_text("")
    assert session.write({"id": 1}, checkpoint=1)["undelivered_rows"] == 1
    (project.root / "out").unlink()
    (project.root / "away").rename(project.root / "out")
    with pytest.raises(skippr.ConfigError, match="already holds rows"):
        session.write({"id": 2})
    assert project.duckdb("SELECT id FROM {sink}") == [(1,)]


def test_first_checkpoint_waits_for_a_sink_that_a_plain_write_has_bound(project, session):
    project.configure(sink={})
    session.write({"id": 1}, checkpoint=1)
    session.reset()
    session.write({"id": 2})
    (project.root / "out").rename(project.root / "away")
    (project.root / "out").write_text("")
    with pytest.raises(skippr.SkipprError):
        session.write({"id": 1}, checkpoint=1)
    (project.root / "out").unlink()
    (project.root / "away").rename(project.root / "out")
    session.write([])
    assert session.checkpoint() is None
    assert project.duckdb("SELECT id FROM {sink} ORDER BY id") == [(1,), (2,)]


def test_one_of_several_sinks_refuses_a_loop_that_starts_over(project, session):
    project.configure(sink={})
    config = yaml.safe_load((project.root / "skippr.yml").read_text())
    config["data_sinks"]["second"] = {"File": {"output_dir": "second"}}
    config["pipelines"]["p"]["data_sink"] = ["o", "second"]
    (project.root / "skippr.yml").write_text(yaml.safe_dump(config))
    session.write({"id": 1}, checkpoint=1)
    session.reset()
    shutil.rmtree(project.root / "out")
    with pytest.raises(skippr.ConfigError, match=r"second .* already holds rows"):
        session.write({"id": 1}, checkpoint=1)
    shutil.rmtree(project.root / "second")
    assert session.write({"id": 1}, checkpoint=1)["undelivered_rows"] == 0


def test_pipeline_renamed_by_hand_does_not_write_its_rows_again(project, duck_file, session):
    duck_file.configure()
    session.write({"id": 1}, "orders", checkpoint=1)
    path = project.root / "skippr.yml"
    path.write_text(path.read_text().replace(" p:", " q:"))
    renamed = skippr.Session(skippr.Config.load(path).get_pipeline("q"))
    with pytest.raises(skippr.ConfigError, match='would load again what "p" has loaded'):
        renamed.write({"id": 1}, "orders", checkpoint=1)


def test_merge_starts_over_after_a_reset(duck_file, session):
    duck_file.configure(write_mode="merge", primary_key="id")
    for _ in range(2):
        session.write({"id": 1}, checkpoint=1)
        session.reset()
    assert duck_file.rows() == [{"id": 1}]


def test_replace_takes_no_position_and_keeps_its_rows(duck_file, session):
    duck_file.configure(write_mode="replace")
    session.write({"id": 1})
    with pytest.raises(skippr.ConfigError, match="cannot replace"):
        session.write({"id": 2}, checkpoint=2)
    assert (duck_file.rows(), session.checkpoint()) == ([{"id": 1}], None)


def test_long_generator_commits_in_slices_with_the_position_that_it_keeps(project, session):
    position = {"next": 0}

    def records():
        for id in range(25):
            position["next"] = id + 1
            yield {"id": id}

    rows = records()
    for committed in (10, 20, 25):
        session.write(itertools.islice(rows, 10), checkpoint=position)
        assert (session.checkpoint(), project.ids()) == ({"next": committed}, [*range(committed)])


def test_each_namespace_has_its_own_position(session):
    session.write({"id": 1}, "a", checkpoint="A")
    with pytest.raises(skippr.ConfigError, match="needs the namespace"):
        session.checkpoint()
    assert [session.checkpoint(name) for name in "abp"] == ["A", None, None]
    session.write({"id": 1}, checkpoint="P")
    assert [session.checkpoint(name) for name in ("a", "p", None)] == ["A", "P", "P"]


def test_writer_with_a_stale_position_is_refused(project, session):
    other = open_session(project)
    assert session.checkpoint() is other.checkpoint() is None
    other.write({"id": 1}, checkpoint=1)
    with pytest.raises(skippr.StateError, match="has moved"):
        session.write({"id": 1}, checkpoint=1)
    session.write({"id": 2}, checkpoint=session.checkpoint() + 1)
    with pytest.raises(skippr.StateError, match="has moved"):
        other.write({"id": 2}, checkpoint=2)
    assert project.ids() == [1, 2]


def test_write_that_has_moved_the_position_raises_nothing_if_the_sink_is_down(project, session):
    project.configure(sink={})
    (project.root / "out").write_text("")
    session.write({"id": 1}, checkpoint=1)
    assert session.write([], checkpoint=2)["undelivered_rows"] == 1
    assert session.checkpoint() == 2


def test_position_outlasts_the_source_and_a_rename_but_not_a_reset(project, session):
    project.configure(forget_deleted_after_days=1)
    session.write([], checkpoint={"held": 1})
    project.write("a.jsonl", ids(1))
    assert session.sync(once=True)["total_rows"] == 1
    assert session.verify()["ok"]
    session.rename("q")
    assert session.checkpoint() == {"held": 1}
    session.reset()
    session.write({"id": 1}, "a", checkpoint=1)
    assert session.checkpoint("q") is None


def test_position_in_s3_is_found_by_another_machine(project, bucket):
    project.configure()
    project.env |= {"WAL_STORAGE": "s3", "SKIPPR_S3_BUCKET": bucket.name}
    for end in ("100", "200"):
        assert python(project, OPENING + RESUME.replace("END", end)).wait(60) == 0
        shutil.rmtree(project.root / ".skippr")
    assert project.ids() == list(range(200))
