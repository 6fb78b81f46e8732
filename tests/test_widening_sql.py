"""The tables of the SQL sinks follow a change of a column's type."""

import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
import yaml
from conftest import Project, lines, parquet
from snowflake_account import statement_of

MERGE = {"write_mode": "merge", "primary_key": "id"}
HUGE = 9007199254740993
EACH = pytest.mark.parametrize
# What keeps the column `zip` from changing in each warehouse, and how the error names it.
BLOCKS = {
    "Database": ("CREATE VIEW v AS SELECT zip FROM p", "the view public.v"),
    "DuckFile": (
        "ALTER TABLE p ADD PRIMARY KEY (id); CREATE TABLE c (id bigint REFERENCES p)",
        "a foreign key of main.c",
    ),
    "Account": ("ALTER TABLE p ALTER COLUMN zip SET NOT NULL", "its NOT NULL"),
}


def fees(*values, first=1):
    return lines(*({"id": id, "fee": fee} for id, fee in enumerate(values, first)))


def stored(warehouse, column="fee"):
    return [row[column] for row in warehouse.rows()]


def declared(types):
    return [
        {"name": name, "type": "struct", "fields": declared(kind)}
        if isinstance(kind, dict)
        else {"name": name, "type": kind}
        for name, kind in types.items()
    ]


def apply(project, code=0, **types):
    options = ["--namespace", "p", "--schema-json", json.dumps(declared(types))]
    return project.run("metadata", "apply", *options, code=code).stderr


def run_script(warehouse, script):
    if hasattr(warehouse, "emulator"):
        for statement in script.split(";")[:-1]:
            warehouse.sql(statement.strip())
    else:
        warehouse.sql(script)


def mend(project, warehouse, cause):
    """Does what the error of a stopped table says."""
    error = project.sync(code=1)
    assert cause in error and project.dead_letters() == []
    fix = re.search(r"(?:sync again|first run): (.*;)", error)[1]
    now, *later = fix.split("after that sync, run: ")
    run_script(warehouse, now.strip())
    project.sync()
    for script in later:
        run_script(warehouse, script)


def test_column_widens_twice_and_keeps_every_digit(project, tables):
    project.load("a.jsonl", fees(100, None))
    project.load("b.jsonl", fees(0.30000000000000004, first=3))
    assert stored(tables) == [100.0, None, 0.30000000000000004]
    assert isinstance(stored(tables)[0], float)
    project.load("c.jsonl", fees(HUGE, first=4))
    assert stored(tables) == [100, None, Decimal("0.30000000000000004"), HUGE]
    assert sorted(tables.rows()[0]) == ["fee", "id"]


def test_typed_columns_and_the_key_of_a_merge_widen(project, tables):
    def rows(ids, floats, amounts, kinds):
        columns = map(pa.array, (ids, floats, map(Decimal, amounts)), kinds)
        return parquet(dict(zip(["id", "ratio", "amount"], columns, strict=True)))

    tables.configure(**MERGE)
    narrow = [pa.int32(), pa.float32(), pa.decimal128(3, 2)]
    project.load("a.parquet", rows([1, 2], [0.5, 0.25], ["1.25", "2.5"], narrow))
    wide = [pa.float64(), pa.float64(), pa.decimal128(9, 2)]
    project.load("b.parquet", rows([2, 2.5], [0.123456789012, 1], ["1234567.5", "3"], wide))
    assert tables.sql("SELECT id, ratio, amount FROM p ORDER BY id") == [
        (1, 0.5, Decimal("1.25")),
        (2, 0.123456789012, Decimal("1234567.5")),
        (2.5, 1, 3),
    ]


def test_nested_fields_widen_and_change_their_kind(project, tables):
    project.load("a.jsonl", lines({"id": 1, "o": {"n": 1, "zip": 501}, "l": [{"a": [1]}]}))
    project.load("b.jsonl", lines({"id": 2, "o": {"n": 1.5, "new": True}, "l": [{"a": [2.5]}]}))
    apply(project, o={"zip": "string"})
    assert project.rows()[0]["o"] == {"n": 1, "zip": "501"}
    first, second = tables.rows()
    assert (first["o"]["n"], first["o"]["zip"], first["l"]) == (1, "501", [{"a": [1]}])
    assert (second["o"]["n"], second["o"]["new"], second["l"]) == (1.5, True, [{"a": [2.5]}])


def test_chosen_types_give_the_table_what_df_shows_while_that_is_blocked(project, warehouse):
    moment, uuid = datetime(2026, 1, 1, 10, tzinfo=UTC), "6F9619FF-8B86-D011-B42D-00C04FC964FF"
    changes = {
        "zip": (501, "long", "string", "501"),
        "big": (1e21, "double", "string", "1e+21"),
        "seen": ("2026-01-01T10:00:00Z", "timestamp", "string", "2026-01-01T10:00:00Z"),
        "count": ("12", "string", "long", 12),
        "flag": ("true", "string", "boolean", True),
        "born": ("2026-01-01", "string", "date", date(2026, 1, 1)),
        "epoch": (1767261600, "long", "timestamp", moment),
        "due": ("2026-01-01", "date", "timestamp_ntz", datetime(2026, 1, 1)),
        "token": (uuid, "string", "uuid", uuid.lower()),
    }
    apply(project, id="long", **{name: old for name, (_, old, _, _) in changes.items()})
    record = {"id": 1, "doc": {"a": 1}} | {name: own[0] for name, own in changes.items()}
    project.load("a.jsonl", lines(record, {"id": 2, "zip": 1}))
    setup, cause = BLOCKS[type(warehouse).__name__]
    warehouse.sql(setup)
    apply(project, 1, doc="json", **{name: new for name, (_, _, new, _) in changes.items()})
    before = project.rows()
    mend(project, warehouse, cause)
    row = {
        name: str(own) if type(own) is UUID else own for name, own in warehouse.rows()[0].items()
    }
    assert {name: row[name] for name in changes} == {name: own[3] for name, own in changes.items()}
    assert project.rows() == before and before[1] == {"id": 2, "zip": "1"}


def test_value_that_someone_else_has_added_is_not_rounded(project, warehouse):
    project.load("a.jsonl", fees(1))
    warehouse.sql(f"INSERT INTO p (id, fee) VALUES (2, {HUGE})")
    project.write("b.jsonl", fees(12.5, first=3))
    mend(project, warehouse, f"the stored value {HUGE}")
    assert stored(warehouse) == [1, HUGE, 12.5]


def test_member_that_someone_else_has_added_is_not_dropped(project, database):
    project.load("a.jsonl", lines({"id": 1, "o": {"zip": 501}}))
    database.sql("ALTER TABLE p ADD CHECK (jsonb_typeof(o -> 'zip') = 'number')")
    assert "DROP CONSTRAINT p_o_check;" in apply(project, 1, o={"zip": "string"})
    database.sql("ALTER TABLE p DROP CONSTRAINT p_o_check")
    database.sql("""INSERT INTO p (id, o) VALUES (2, '{"zip": 7, "theirs": 1}')""")
    assert "correct or delete the rows" in project.sync(code=1)
    assert stored(database, "o") == [{"zip": 501}, {"zip": 7, "theirs": 1}]


def test_users_column_keeps_its_type_even_if_it_is_ours_and_after_a_reset(project, warehouse):
    warehouse.sql("CREATE TABLE p (id bigint, fee bigint, tip decimal(10,2))")
    project.load("a.jsonl", lines({"id": 1, "fee": 100, "tip": 1}))
    warehouse.sql("DELETE FROM p")
    project.run("reset", "-p", "p", "--yes")
    project.sync()
    project.load("b.jsonl", lines({"id": 2, "fee": 200, "tip": 2.5}))
    assert [str(tip) for tip in stored(warehouse, "tip")] == ["1.00", "2.50"]
    apply(project, fee="double")
    project.write("c.jsonl", fees(12.5, first=3))
    mend(project, warehouse, "cannot hold all values of a field that is now double")
    assert stored(warehouse) == [100, 200, 12.5]


def test_our_table_stays_ours_after_a_reset(project, warehouse):
    project.load("a.jsonl", fees(1))
    warehouse.sql("DELETE FROM p")
    project.run("reset", "-p", "p", "--yes")
    project.sync()
    project.load("b.jsonl", fees(2.5, first=2))
    assert stored(warehouse) == [1, 2.5]


@EACH("kind", ["database", "duck_file"])
def test_keys_indexes_and_identity_outlast_a_conversion(project, request, kind):
    warehouse = request.getfixturevalue(kind)
    warehouse.configure(sink={"schema": "raw"}, **MERGE)
    project.load("a.jsonl", fees(1, 2))
    if kind == "duck_file":
        warehouse.sql("ALTER TABLE raw.p ADD PRIMARY KEY (id)")
    warehouse.sql("CREATE UNIQUE INDEX one_fee ON raw.p (fee)")
    warehouse.sql("DELETE FROM raw.p WHERE id = 2")
    project.load("b.jsonl", lines({"id": 2.5, "fee": 2.5}))
    apply(project, fee="decimal(5,1)")
    assert project.sync() == ""
    assert warehouse.sql("SELECT * FROM raw.p ORDER BY id") == [(1, 1), (2.5, Decimal("2.5"))]
    for clash in ("(1, 9)", "(9, 1)"):
        with pytest.raises(Exception, match="(?i)duplicate key"):
            warehouse.sql(f"INSERT INTO raw.p VALUES {clash}")


VIEWS = """CREATE VIEW v WITH (security_barrier) AS SELECT fee FROM p WHERE fee > 0;
    CREATE MATERIALIZED VIEW m AS SELECT sum(fee) FROM v; GRANT SELECT ON v TO PUBLIC"""
TRIGGER = """CREATE TRIGGER t BEFORE UPDATE OF fee ON p FOR EACH ROW
    EXECUTE FUNCTION suppress_redundant_updates_trigger(); CREATE POLICY o ON p USING (fee > 0)"""
GENERATED = "ALTER TABLE p ADD twice float8 GENERATED ALWAYS AS (fee * 2) STORED"
FOREIGN_KEY = """CREATE TABLE f AS SELECT 1 AS fee; ALTER TABLE f ADD PRIMARY KEY (fee);
    ALTER TABLE p ADD FOREIGN KEY (fee) REFERENCES f"""
KEPT = """SELECT (SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal)
    + (SELECT count(*) FROM pg_policy) + (SELECT count(*) FROM pg_attrdef)
    + (SELECT count(*) FROM pg_matviews)
    + (SELECT count(*) FROM pg_class WHERE relname = 'v' AND reloptions IS NOT NULL
        AND has_table_privilege('public', oid, 'SELECT'))"""


@EACH(
    ("setup", "cause", "kept"),
    [
        (VIEWS, "the view public.v", 2),
        (TRIGGER, "the trigger t on public.p", 2),
        (GENERATED, "the generated column twice", 1),
        (FOREIGN_KEY, "the foreign key p_fee_fkey", 0),
        ("ALTER TABLE p ADD CHECK (fee % 2 = 1)", "the check p_fee_check", 0),
    ],
    ids=["views", "trigger", "generated", "foreign_key", "check"],
)
def test_postgres_says_how_to_clear_the_way(project, database, setup, cause, kept):
    project.load("a.jsonl", fees(1))
    database.sql(setup)
    project.write("b.jsonl", fees(2.5, first=2))
    mend(project, database, cause)
    assert (stored(database), database.sql(KEPT)) == ([1, 2.5], [(kept,)])


def test_view_comes_back_after_the_sync_where_no_cast_is_exact(project, database):
    project.load("a.jsonl", fees(0.30000000000000004))
    database.sql(VIEWS)
    project.write("b.jsonl", fees(HUGE, first=2))
    mend(project, database, "the materialized view public.m")
    assert database.sql("SELECT * FROM m") == [(Decimal(f"{HUGE}.30000000000000004"),)]


def test_owner_is_given_the_statement_that_we_may_not_run(project, database):
    project.load("a.jsonl", fees(1))
    role = f"loader_{database.name}"
    database.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'x'")
    database.sql(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    database.configure(sink={"user": role, "password": "${OWN}"})
    project.env["OWN"] = "x"
    project.write("b.jsonl", fees(2.5, first=2))
    mend(project, database, "the table belongs to admin")
    assert stored(database) == [1, 2.5]


def test_pipelines_that_share_a_table_go_on_when_one_widens_it(project, tables, tmp_path_factory):
    other = Project(tmp_path_factory.mktemp("other"))
    other.env = project.env
    tables.configure({"namespace_by": "file"})
    config = yaml.safe_load((project.root / "skippr.yml").read_text())
    config["pipelines"] = {"q": config["pipelines"]["p"]}
    (other.root / "skippr.yml").write_text(yaml.safe_dump(config))
    (project.root / "lake").mkdir()
    (other.root / "lake").symlink_to(project.root / "lake")
    expected = []
    for own, fee in [(project, 1), (other, 2), (other, 3.5), (project, 4), (project, 5.5)]:
        expected.append(fee)
        record = {"id": len(expected), "fee": fee, "o": {"n": fee, own.root.name[:4]: 1}}
        own.append("p.jsonl", lines(record))
        own.sync()
    assert stored(tables) == [inner["n"] for inner in stored(tables, "o")] == expected


def kill_after(project, proxy, part, *command):
    """Runs the command, and kills it once Snowflake has run the statement that contains `part`."""
    seen = []

    def fault(request):
        if seen:
            process.kill()
            return "before"
        seen.extend([part] if part in statement_of(request) else [])

    proxy.fault = fault
    process = project.start(*command)
    assert process.wait() == -9
    proxy.fault = lambda _: None


@EACH("part", ['SET "_SKIPPR_COPY_FEE"', 'TO "_SKIPPR_OLD_FEE"', 'TO "FEE"'])
def test_swap_goes_on_after_a_kill(project, account, proxy_to, part):
    proxy = proxy_to(account.emulator.port)
    account.configure(sink={"endpoint_url": proxy.url})
    project.load("a.jsonl", fees(1))
    project.write("b.jsonl", fees(2.5, first=2))
    kill_after(project, proxy, part, "sync", "--once")
    assert [row["fee"] for row in project.rows()] == [1, 2.5]
    project.sync()
    assert account.rows() == [{"id": 1, "fee": 1}, {"id": 2, "fee": 2.5}]


def test_column_is_converted_although_the_ledger_has_the_load(project, account, proxy_to):
    proxy = proxy_to(account.emulator.port)
    account.configure(sink={"endpoint_url": proxy.url})
    project.load("a.jsonl", fees(1))
    project.write("b.jsonl", fees(2, first=2))
    committed = []

    def lose_the_answer(request):
        if committed or statement_of(request) == "COMMIT":
            committed.append(sync.kill())
            return "after"

    proxy.fault = lose_the_answer
    sync = project.start("sync", "--once")
    sync.wait()
    proxy.fault = lambda _: None
    project.load("c.jsonl", fees(3.5, first=3))
    assert stored(account) == [1, 2, 3.5]


@EACH("kind", ["database", "duck_file"])
def test_replace_gives_the_new_type_without_converting_the_rows_that_go(project, request, kind):
    warehouse = request.getfixturevalue(kind)
    warehouse.configure(write_mode="replace")
    project.load("a.jsonl", fees(1))
    warehouse.sql(f"INSERT INTO p (id, fee) VALUES (2, {HUGE})")
    project.load("a.jsonl", fees(1.5))
    assert warehouse.rows() == [{"id": 1, "fee": 1.5}]


@EACH("part", ["COMMIT", 'TO "_SKIPPR_OLD_FEE"'])
def test_replaced_column_is_swapped_in_after_a_kill(project, account, proxy_to, part):
    proxy = proxy_to(account.emulator.port)
    account.configure(sink={"endpoint_url": proxy.url}, write_mode="replace")
    project.load("a.jsonl", fees(1))
    project.write("a.jsonl", fees(1.5))
    kill_after(project, proxy, part, "sync", "--once")
    assert project.rows() == [{"id": 1, "fee": 1.5}]
    project.sync()
    assert account.rows() == [{"id": 1, "fee": 1.5}]


@EACH(("kind", "kept"), [("database", 0), ("database", 1), ("duck_file", 1), ("account", 1)])
def test_column_that_is_read_again_keeps_the_values_of_lost_rows(project, request, kind, kept):
    warehouse = request.getfixturevalue(kind)
    warehouse.configure(order_by="fee", **MERGE)
    project.load("a.jsonl", fees(1.5, 2.5))
    project.write("a.jsonl", fees(1, 2) if not kept else fees(2, first=2))
    warehouse.configure(order_by="fee", columns={"fee": "long"}, **MERGE)
    said = project.run("reload", "-p", "p", "--namespace", "p", "--yes").stderr
    assert ("fee_double" in said.lower()) == bool(kept)
    assert warehouse.rows() == (
        [{"id": 1, "fee": None, "fee_double": 1.5}, {"id": 2, "fee": 2, "fee_double": None}]
        if kept
        else [{"id": 1, "fee": 1}, {"id": 2, "fee": 2}]
    )
