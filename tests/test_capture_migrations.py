"""Change capture from Postgres: what happens to a table's rows without a word in the log."""

import pytest
from test_capture import filled

AGAIN = "so it is copied again"
# Each migration, and whether it changes rows that the log says nothing of.
MIGRATIONS = [
    ("ADD COLUMN note text", False),
    ("ADD COLUMN n int DEFAULT 7; ALTER TABLE {} ALTER n DROP DEFAULT", True),
    ("ADD COLUMN n float8 DEFAULT random()", True),
    ("ADD COLUMN n int GENERATED ALWAYS AS (v * 2) STORED", True),
    ("DROP COLUMN word", False),
    ("DROP COLUMN word, ADD COLUMN word varchar(9)", True),
    ("RENAME word TO term", True),
    ("ADD a int; UPDATE {0} SET a = 5; ALTER TABLE {0} RENAME a TO b", True),
    ("RENAME v TO w; UPDATE {0} SET w = 5; ALTER TABLE {0} RENAME w TO v", True),
    ("ALTER word TYPE text", False),
    ("ALTER word TYPE varchar(9) USING upper(word)", True),
    ("ALTER v TYPE bigint", True),
    ("ALTER id TYPE bigint", True),
    ("ALTER v TYPE numeric(9,2) USING v / 3.0", True),
    ("ALTER word DROP DEFAULT, ALTER word TYPE int USING length(word)", True),
    ("ALTER v SET DEFAULT 1; CREATE INDEX ON {} (v)", False),
    ("RENAME TO gone; CREATE TABLE {} (LIKE gone INCLUDING ALL); DROP TABLE gone", True),
]


@pytest.mark.parametrize("sink", ["Postgres", "Duckdb"])
def test_the_sink_follows_migrations(mirror, sink):
    if sink == "Duckdb":
        mirror.into(sink, path="main.duckdb")
    tables = [f"t{at}" for at in range(len(MIGRATIONS))]
    for table in tables:
        mirror.sql(f"{filled(table, 4)} ALTER TABLE {table} ADD word varchar(9) DEFAULT 'w'")
    mirror.sync()
    for table, (migration, _) in zip(tables, MIGRATIONS, strict=True):
        mirror.sql(f"""UPDATE {table} SET v = 10 WHERE id = 1;
            ALTER TABLE {table} {migration.format(table)};
            DELETE FROM {table} WHERE id = 2; INSERT INTO {table} VALUES (5, 5)""")
    said = mirror.sync()
    mirror.assert_equal(*tables)
    copied = {line.split(":")[1].strip() for line in said.splitlines() if AGAIN in line}
    assert copied == {
        table for table, (_, is_hidden) in zip(tables, MIGRATIONS, strict=True) if is_hidden
    }
    mirror.sql("".join(f"UPDATE {table} SET v = 0 WHERE id = 5;" for table in tables))
    assert mirror.sync() == ""
    mirror.assert_equal(*tables)


def test_a_running_sync_notices_a_default_and_a_renamed_label(mirror):
    mirror.sql(f"""CREATE TYPE mood AS ENUM ('sad'); {filled("t", 3)} {filled("u", 3)}
        ALTER TABLE u ADD mood mood DEFAULT 'sad'""")
    mirror.start()
    mirror.wait_until_equal("t", "u")
    mirror.sql("""ALTER TABLE t ADD n int DEFAULT 7; ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
        UPDATE u SET v = 0 WHERE id = 1""")
    mirror.wait_until_equal("t", "u")


def test_a_partitioned_table_is_one_table_whatever_becomes_of_its_partitions(mirror):
    def partition(number):
        return (
            f"CREATE TABLE p{number} PARTITION OF t FOR VALUES FROM ({number}0) TO ({number + 1}0);"
        )

    mirror.sql(f"""CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
        {partition(0)} {partition(1)} INSERT INTO t SELECT n, n FROM generate_series(1, 15) n""")
    mirror.follow(tables=["t"])
    mirror.sync()
    attached = "ALTER TABLE t ATTACH PARTITION p4 FOR VALUES FROM (40) TO (50)"
    for steps, is_hidden in [
        (
            [partition(2), "UPDATE t SET id = id + 20 WHERE id < 3; DELETE FROM p1 WHERE id = 11"],
            False,
        ),
        (["TRUNCATE p0"], True),
        (["ALTER TABLE t DETACH PARTITION p1"], True),
        ([partition(3), "INSERT INTO t VALUES (31, 0)", "DROP TABLE p3"], True),
        (
            [
                f"CREATE TABLE p4 (v int, id int NOT NULL); "
                f"INSERT INTO p4 VALUES (0, 41); {attached}"
            ],
            True,
        ),
        (["CREATE TABLE p5 (LIKE t); " + attached.replace("5", "6").replace("4", "5")], False),
        (
            [
                "CREATE TABLE staged (LIKE t); INSERT INTO staged VALUES (61, 0)",
                "ALTER TABLE staged RENAME TO p6; " + attached.replace("5", "7").replace("4", "6"),
            ],
            True,
        ),
        (["UPDATE t SET v = id * 2"], False),
    ]:
        for step in steps:
            mirror.sql(step)
        assert (AGAIN in mirror.sync()) == is_hidden, steps
        mirror.assert_equal("t")


def test_a_new_key_stops_its_table_until_a_reload(mirror):
    mirror.sql(filled("t", 3) + filled("u", 3))
    mirror.sync()
    mirror.sql("""ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v);
        INSERT INTO t VALUES (1, 5); DELETE FROM u WHERE id = 1""")
    assert "its key has changed from (id) to (id, v)" in mirror.sync(code=1)
    mirror.assert_equal("u")
    mirror.project.run("reload", "--namespace", "t", "--yes")
    mirror.sql("DELETE FROM t WHERE v = 1")
    assert mirror.sync() == ""
    mirror.assert_equal("t")


def test_a_label_or_a_setting_that_came_and_went_between_two_syncs_is_noticed(mirror):
    mirror.sql(f"CREATE TYPE mood AS ENUM ('sad'); {filled('t', 3)} ALTER TABLE t ADD mood mood")
    mirror.sync()
    publish = "ALTER PUBLICATION skippr_p SET (publish = '{}')".format
    for steps in [
        [
            "ALTER TYPE mood ADD VALUE 'gald'",
            "UPDATE t SET mood = 'gald'",
            "ALTER TYPE mood RENAME VALUE 'gald' TO 'glad'",
        ],
        [
            publish("insert"),
            "DELETE FROM t WHERE id = 1",
            publish("insert, update, delete, truncate"),
        ],
    ]:
        for step in steps:
            mirror.sql(step)
        assert AGAIN in mirror.sync()
        mirror.assert_equal("t")


def test_keys_that_pass_each_other_lose_no_row_where_the_config_names_the_key(mirror):
    mirror.sql("""CREATE TABLE t (id int, v int); ALTER TABLE t REPLICA IDENTITY FULL;
        INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)""")
    mirror.follow({"primary_key": ["id"]})
    mirror.sync()
    mirror.sql("UPDATE t SET v = 0 WHERE id = 1")
    assert mirror.sync() == ""
    mirror.sql("UPDATE t SET id = id + 1")
    mirror.sync()
    mirror.assert_equal("t")


def test_a_change_that_cannot_land_stops_only_its_table(mirror):
    mirror.sql(
        f"{filled('u', 3)} CREATE TABLE t (day date PRIMARY KEY); INSERT INTO t VALUES ('today')"
    )
    mirror.sync()
    mirror.sql("INSERT INTO t VALUES ('infinity'); DELETE FROM u WHERE id = 1")
    assert "skipprd reload -p p --namespace t" in mirror.sync(code=1)
    mirror.assert_equal("u")
    mirror.sql("DELETE FROM t WHERE day = 'infinity'")
    mirror.sync()
    mirror.assert_equal("t")


def test_a_key_column_that_is_renamed_or_retyped_has_a_way_on(mirror):
    mirror.sql(filled("renamed", 3) + filled("retyped", 3) + filled("marked", 3))
    mirror.follow({"namespaces": {"marked": {"deletes": "mark"}}})
    mirror.sync()
    as_uuid = "ALTER id TYPE uuid USING md5(id::text)::uuid"
    mirror.sql(f"""ALTER TABLE renamed RENAME id TO renamed_id;
        ALTER TABLE retyped {as_uuid}; ALTER TABLE marked {as_uuid}""")
    said = mirror.sync(code=1)
    mirror.assert_equal("retyped")
    for advice in ["--namespace renamed", "--namespace marked --drop-missing"]:
        assert f"reload -p p {advice}`" in said
        mirror.project.run("reload", *advice.split(), "--yes")
    assert mirror.sync() == ""
    mirror.assert_equal("renamed", "marked")


def test_verify_tells_like_columns_apart_and_fails_for_a_table_that_is_stuck(mirror):
    mirror.sql(f"""CREATE TABLE t (id int PRIMARY KEY, "A b" int, a_b int); {filled("u", 2)}
        INSERT INTO t VALUES (1, 10, 9)""")
    mirror.sync()
    mirror.sql('ALTER TABLE t DROP "A b"; INSERT INTO t VALUES (2, 18)')
    mirror.sync()
    mirror.project.run("verify")

    mirror.sink.sql("UPDATE t SET a_b_2 = -1; ALTER TABLE u ADD CHECK (v > 0)")
    mirror.sql("UPDATE u SET v = 0")
    mirror.sync(code=1)
    assert "has not taken a load" in mirror.project.run("verify", "--namespace", "u", code=1).stdout
    assert "in a_b_2" in mirror.project.run("verify", "--namespace", "t", code=1).stdout
    mirror.project.run("verify", "--namespace", "t", "--repair")
