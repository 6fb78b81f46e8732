"""`verify` in each write mode, and beside a writer and a running sync."""

import threading

import pytest
from conftest import wait_for
from test_verify import counts, edit_and_mend, into_postgres, named, verify, with_table

DUCKDB = {"sink": {"path": "lake/main.duckdb"}, "sink_connector": "Duckdb"}


@pytest.fixture
def source(database):
    return with_table(database)


def test_edited_keys_are_named_and_mended_in_duckdb(source, project, duck_file):
    edit_and_mend(source, project, DUCKDB, lambda sql: duck_file.sql(sql.format("t", "t")))


def test_appended_changes_are_refused(source, project):
    source.read({"sink": {}}, cdc_mode="snapshot_then_cdc")
    project.sync()
    assert "is a log of changes" in verify(project, code=1)["error"]


@pytest.mark.parametrize(
    ("pipeline", "expected"),
    [
        ({"write_mode": "merge"}, {"kept": 1}),
        ({"write_mode": "merge", "deletes": "mark"}, {}),
        ({"write_mode": "history", "deletes": "apply"}, {}),
        ({"write_mode": "append"}, {"kept": 2}),
        ({"write_mode": "replace"}, {}),
    ],
)
def test_each_mode_is_held_to_what_it_promises(source, project, pipeline, expected):
    source.read(pipeline | into_postgres(source))
    project.sync()
    source.sql("DELETE FROM t WHERE id = 1; UPDATE t SET n = 0 WHERE id = 2")
    project.sync()
    assert counts(verify(project)) == expected
    source.sql("DELETE FROM copy.t WHERE id = 3")
    report = verify(project, code=1)
    assert counts(report) == expected | {"missing": 1} and named(report)[0][:2] == ("missing", 3)
    is_keyed = pipeline["write_mode"] in ("merge", "history")
    report = verify(project, "--repair", code=0 if is_keyed else 1)
    assert is_keyed or "skipprd reload -p p --namespace t" in report["fix"]


def test_repair_never_makes_a_row_older(source, project):
    source.read({"write_mode": "merge", "order_by": "n", **into_postgres(source)})
    project.sync()
    source.sql("UPDATE copy.t SET n = 99 WHERE id = 1; UPDATE copy.t SET n = 0 WHERE id = 2")
    assert named(verify(project, "--repair", code=1)) == [("different", 1, "n")]
    assert source.sql("SELECT n FROM copy.t WHERE id < 3 ORDER BY id") == [(99,), (0.5,)]


@pytest.mark.parametrize("keys", [{"cursor": "at"}, {"cdc_mode": "snapshot_then_cdc"}])
@pytest.mark.parametrize("is_syncing", [False, True])
def test_only_real_damage_is_reported_while_the_source_is_written(
    source, project, keys, is_syncing
):
    pipeline = {"write_mode": "merge", "deletes": "apply", **into_postgres(source)}
    source.read(pipeline | {"buffer_threshold_seconds": 1, "sync_frequency_seconds": 1}, **keys)
    # A sync may send the rows in a cursor's margin again, and so mend them itself.
    source.sql("UPDATE t SET at = at - interval '1 day' WHERE id > 200")
    project.sync()
    done, steps = threading.Event(), [0]

    def write():
        """Rows go back and forth between two states, so no two looks can tell that they moved."""
        with source.database.server.connect(source.database.name) as connection:
            while not done.wait(0.005):
                key = steps[0] % 40
                connection.execute(f"""UPDATE t SET n = -n, at = now() WHERE id = {key + 100};
                    WITH gone AS (DELETE FROM t WHERE id = {key + 5000} RETURNING id)
                    INSERT INTO t (id, at) SELECT {key + 5000}, now()
                    WHERE NOT EXISTS (TABLE gone)""")
                steps[0] += 1

    writer = threading.Thread(target=write)
    writer.start()
    try:
        if is_syncing:
            project.start("sync")
            wait_for(lambda: source.sql("SELECT 1 FROM copy.t WHERE n < 0"))
            assert "is running" in project.run("verify", "--repair", code=1).stderr
        wait_for(lambda: steps[0] > 50)
        verify(project)
        source.sql("UPDATE copy.t SET name = '' WHERE id = 500")
        assert named(verify(project, code=1)) == [("different", 500, "name")]
        if not is_syncing:
            assert verify(project, "--repair")["rows_written"] == 1
    finally:
        done.set()
        writer.join()
    for process in project.processes:
        process.terminate()
        process.wait()
    project.sync()
    assert counts(verify(project, "--repair")) == {}
    differing = "SELECT id, name, n FROM {} EXCEPT SELECT id, name, n FROM {}"
    assert source.sql(differing.format("t", "copy.t")) == []
    assert source.sql(differing.format("copy.t", "t")) == []
