"""Change capture from Postgres: the slot, the publication, and the harm that they could do."""

import shutil
import subprocess

import pytest
from conftest import wait_for
from postgres import PASSWORD
from test_capture import filled

GAP = "the changes since the last sync cannot be read"


def test_a_table_with_no_replica_identity_is_never_published(mirror):
    mirror.sql(f"""{filled("t", 2)} CREATE TABLE bare (v int); INSERT INTO bare VALUES (1);
        {filled("nothing", 2)} ALTER TABLE nothing REPLICA IDENTITY NOTHING;
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, v int);
        INSERT INTO deferred VALUES (1);
        CREATE TABLE keyless (v int); ALTER TABLE keyless REPLICA IDENTITY FULL""")
    said = mirror.sync(code=1)
    for table in ["bare", "nothing", "deferred"]:
        assert f"cannot read {table}: it has no replica identity" in said
        mirror.sql(f"UPDATE {table} SET v = 0")
    assert 'ALTER TABLE "public"."bare" REPLICA IDENTITY FULL' in said
    assert "cannot read keyless: it has no key to merge its changes by" in said
    mirror.assert_equal("t")

    mirror.sql("ALTER TABLE t DROP CONSTRAINT t_pkey; ALTER TABLE bare ADD PRIMARY KEY (v)")
    assert "cannot read t: it has no replica identity" in mirror.sync(code=1)
    mirror.sql("UPDATE t SET v = 0; ALTER TABLE t ADD PRIMARY KEY (id)")
    mirror.sync(code=1)
    mirror.assert_equal("t", "bare")


def test_generated_columns_never_make_the_applications_updates_fail(mirror):
    mirror.sql("""CREATE TABLE t (id int PRIMARY KEY, v int,
            twice int GENERATED ALWAYS AS (v * 2) STORED);
        ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1)""")
    mirror.sync()
    mirror.sql("UPDATE t SET v = 2")
    assert mirror.sync() == ""
    mirror.assert_equal("t")


def test_doctor_prints_sql_that_grants_all_that_a_role_lacks(mirror):
    role, password = f"follower_{mirror.source.name}", PASSWORD.replace("'", "''")
    mirror.sql(f"{filled('t', 2)} CREATE ROLE {role} LOGIN PASSWORD '{password}'")
    mirror.follow(user=role, sslmode="require")
    statements = []
    for _ in range(3):
        done = subprocess.run(
            ["skipprd", "doctor"],
            cwd=mirror.project.root,
            env=mirror.project.env,
            capture_output=True,
            text=True,
        )
        advice = [part.split("`")[0] for part in (done.stdout + done.stderr).split("run `")[1:]]
        for statement in advice:
            mirror.sql(statement)
        statements += [statement.split()[:2] for statement in advice]
    assert done.returncode == 0
    assert statements == [
        ["ALTER", "ROLE"],
        ["CREATE", "PUBLICATION"],
        ["GRANT", "USAGE"],
        ["ALTER", "PUBLICATION"],
    ]
    assert mirror.slots() == []
    mirror.sync()
    mirror.sql("DELETE FROM t WHERE id = 1")
    mirror.sync()
    mirror.assert_equal("t")


def test_the_stream_has_a_verified_server_and_channel_binding(mirror):
    mirror.sql(filled("t", 2))
    authority = mirror.source.server.folder / "authority.crt"
    mirror.project.env["URL"] = (
        f"sslmode=verify-full sslrootcert={authority} channel_binding=require"
    )
    mirror.follow(host="localhost", connection_string="${URL}")
    mirror.start()
    senders = "SELECT ssl FROM pg_replication_slots JOIN pg_stat_ssl ON pid = active_pid"
    wait_for(lambda: mirror.sql(f"{senders} WHERE database = current_database()") == [(True,)])
    mirror.wait_until_equal("t")


def test_a_publication_that_hides_changes_is_refused_and_left_as_it_is(mirror):
    mirror.sql(f"""{filled("t", 2)} {filled("u", 2)}
        CREATE PUBLICATION "Their's" FOR TABLE t WITH (publish = 'insert')""")
    mirror.follow(publication_name="Their's")
    assert "leaves some kinds of change out" in mirror.sync(code=1)
    mirror.sql("""ALTER PUBLICATION "Their's" SET (publish = 'insert, update, delete, truncate')""")
    assert "cannot read u: it is not in the publication Their's" in mirror.sync(code=1)
    mirror.sql("DELETE FROM t WHERE id = 1")
    mirror.sync(code=1)
    mirror.assert_equal("t")
    mirror.project.run("reset", "-p", "p", "--yes")
    assert (mirror.slots(), mirror.published()) == ([], ["t"])


def test_reset_drops_only_the_slot_that_the_pipeline_has_made(mirror):
    mirror.sql(filled("t", 2))
    mirror.sync()
    assert (
        "dropped the replication slot"
        in (done := mirror.project.run("reset", "-p", "p", "--yes")).stdout + done.stderr
    )
    assert (mirror.slots(), mirror.published()) == ([], [])

    # It is older than the publication, so the server cannot decode its first changes.
    slot = f"own_{mirror.source.name}"
    mirror.sql(f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")
    mirror.sql("UPDATE t SET v = 5")
    mirror.sink.sql("DROP TABLE t")
    mirror.follow(replication_slot_name=slot)
    mirror.sync()
    mirror.sql("DELETE FROM t WHERE id = 1")
    mirror.sync()
    mirror.assert_equal("t")
    mirror.project.run("reset", "-p", "p", "--yes")
    assert mirror.slots() == [slot]


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        ("SELECT pg_drop_replication_slot('{}')", "is gone"),
        (
            "SELECT pg_replication_slot_advance('{}', pg_current_wal_lsn())",
            "ahead of the last commit",
        ),
        ("DROP PUBLICATION skippr_p", "has been dropped"),
    ],
)
def test_a_gap_stops_the_sync_until_a_reload(mirror, mishap, cause):
    mirror.sql(filled("t", 3) + filled("u", 3))
    mirror.sync()
    mirror.sql("DELETE FROM t WHERE id = 1; DELETE FROM u WHERE id = 1")
    mirror.sql(mishap.format(*mirror.slots()))
    said = mirror.sync(code=1)
    assert GAP in said
    assert cause in said
    assert "skipprd reload -p p --input '*'" in said
    mirror.project.run("reload", "--namespace", "t", "--yes")
    mirror.assert_equal("t")
    mirror.sql("UPDATE t SET v = 0")
    mirror.sync()
    mirror.assert_equal("t", "u")
    assert len(mirror.slots()) == 1


def test_an_older_copy_of_the_state_does_not_skip_changes(mirror):
    mirror.sql(filled("t", 3))
    mirror.into("File")
    mirror.sync()
    state = mirror.project.root / ".skippr"
    shutil.copytree(state, state.with_name("older"))
    mirror.sql("CREATE SCHEMA other; CREATE TABLE other.noise AS SELECT 1")
    mirror.sync()
    shutil.rmtree(state)
    state.with_name("older").rename(state)
    assert GAP in mirror.sync(code=1)


def test_quiet_tables_and_a_sink_that_is_stuck_hold_no_log_back(mirror):
    mirror.sql(filled("t", 3) + "CREATE SCHEMA other; CREATE TABLE other.noise (v int)")
    mirror.start()
    mirror.wait_until_equal("t")
    slot = "FROM pg_replication_slots WHERE database = current_database() AND NOT temporary"
    wait_for(lambda: mirror.sql(f"SELECT active {slot}") == [(True,)])
    sender = mirror.sql(f"SELECT active_pid {slot}")

    with mirror.sink.server.connect(mirror.sink.name) as other, other.transaction():
        other.execute("LOCK t")
        for change in ["UPDATE t SET v = 0", "INSERT INTO other.noise VALUES (1)"]:
            mirror.sql(change)
            ((end,),) = mirror.sql("SELECT pg_current_wal_lsn()::text")
            wait_for(
                lambda end=end: (
                    mirror.sql(f"SELECT confirmed_flush_lsn >= '{end}' {slot}") == [(True,)]
                )
            )
    mirror.wait_until_equal("t")
    assert mirror.sql(f"SELECT active_pid {slot}") == sender


def test_an_open_transaction_holds_a_first_copy_up_for_a_bounded_time(mirror):
    mirror.sql(filled("t", 3))
    with mirror.transaction() as other:
        other.execute("DELETE FROM t WHERE id = 1")
        said = mirror.sync(code=1, env={"SKIPPR_DATABASE_TIMEOUT_SECONDS": "1"})
        assert "a transaction that has written stays open" in said
    mirror.sync()
    mirror.assert_equal("t")
    assert len(mirror.slots()) == 1


def test_status_shows_the_lag_and_the_log_that_is_kept(mirror):
    mirror.sql(filled("t", 3))
    mirror.sync()
    mirror.sql("INSERT INTO t SELECT n, n FROM generate_series(10, 10000) n")
    log = mirror.status()["log"]
    assert log["retained_bytes"] >= log["lag_bytes"] > 500_000
    mirror.sql(f"SELECT pg_drop_replication_slot('{mirror.slots()[0]}')")
    assert GAP in mirror.project.run("status").stdout


@pytest.mark.parametrize("cdc_mode", ["snapshot", "snapshot_then_cdc"])
def test_a_pipeline_never_feeds_itself(mirror, cdc_mode):
    mirror.sql(filled("t", 3))
    mirror.into("Postgres", **mirror.source.address | {"host": "localhost"})
    for tables in ["t", "*.*"]:
        mirror.follow(cdc_mode=cdc_mode, tables=tables)
        assert "own sink writes to its schema" in mirror.sync(code=1)
    assert "own sink writes to its schema" in mirror.project.run("doctor", code=1).stdout
    assert mirror.sql("SELECT count(*), count(DISTINCT xmin::text) FROM t") == [(3, 1)]


def test_a_lost_state_leaves_no_stale_row_and_its_slot_is_named(mirror):
    mirror.sql(filled("t", 3))
    mirror.sync()
    (orphan,) = mirror.slots()
    shutil.rmtree(mirror.project.root / ".skippr")
    mirror.sql("DELETE FROM t WHERE id = 1")
    assert f"SELECT pg_drop_replication_slot('{orphan}')" in mirror.sync()
    mirror.assert_equal("t")

    slots = mirror.slots()
    mirror.follow(replication_slot_name="other")
    assert "the config names another" in mirror.sync(code=1)
    mirror.project.run("reload", "--input", "*", "--yes", code=1)
    assert mirror.slots() == slots
