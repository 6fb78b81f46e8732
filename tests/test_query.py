import io
import json

import pyarrow.parquet as pq
import pytest
import yaml
from conftest import ids, lines


def query(project, sql, **options):
    text = project.run("query", "-s", sql, "--output", "jsonl", **options).stdout
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("sink", [None, "parquet", "csv", "database", "duck_file"])
def test_same_rows_as_df_wherever_they_lie(project, request, sink):
    if sink in ["parquet", "csv"]:
        project.configure(
            sink={"format": sink, "output_dir": "o[u]t's"},
            transform={"batch_partition_fields": "id"},
        )
    elif sink:
        request.getfixturevalue(sink)
    project.load("a.jsonl", lines({"id": "01", "o": {"a": 1}, "j": [1, "x"]}))
    project.load("b.jsonl", lines({"id": "02", "o": {"b": "2026-01-01T00:00:00Z"}, "n": 0.1}))
    shown = project.run("df", "--output", "jsonl").stdout
    assert query(project, "SELECT * FROM p ORDER BY id") == [
        json.loads(own) for own in shown.splitlines()
    ]


def test_rows_that_wait_in_the_wal_count_once(project):
    project.configure(sink={})
    project.load("a.jsonl", ids(1))
    (project.root / "out").rename(project.root / "aside")
    (project.root / "out").touch()
    project.write("b.jsonl", ids(2))
    project.sync(code=1)
    (project.root / "out").unlink()
    (project.root / "aside").rename(project.root / "out")
    assert query(project, "SELECT list(id ORDER BY id) AS ids FROM p.p") == [{"ids": [1, 2]}]


def test_joins_across_pipelines_and_leaves_the_others_closed(project):
    project.configure({"namespace_by": "file"})
    path = project.root / "skippr.yml"
    config = yaml.safe_load(path.read_text())
    config["data_sources"] |= {
        "t": {"File": {"path": "in/Users.csv"}},
        "u": {"File": {"path": "${UNSET}"}},
    }
    config["pipelines"] |= {"my-users": {"data_source": "t"}, "broken": {"data_source": "u"}}
    path.write_text(yaml.safe_dump(config))
    project.write("Users.csv", "id,name\n1,Ada\n")
    project.write("order lines.csv", "user_id,n\n1,2\n1,3\n")
    for name in ["p", "my-users"]:
        project.sync("-p", name)
    joined = (
        'SELECT name, sum(n) AS n FROM p.order_lines JOIN "my-users" ON id = user_id GROUP BY 1'
    )
    assert query(project, joined) == [{"name": "Ada", "n": 5}]


def test_filters_and_columns_reach_the_parquet_scan(project):
    project.configure(sink={})
    project.load("a.jsonl", lines(*({"id": id, "wanted": id, "unwanted": id} for id in range(9))))
    (plan,) = query(project, "EXPLAIN (FORMAT json) SELECT wanted FROM p WHERE id = 7")
    scan = json.loads(plan["explain_value"])[0]
    while scan["children"]:
        scan = scan["children"][0]
    assert "PARQUET" in scan["name"].upper()
    assert "7" in str(scan["extra_info"]["Filters"]) and "unwanted" not in str(scan["extra_info"])


def test_each_output(project):
    project.load("a.jsonl", ids(*range(3000)))

    def run(*args, **options):
        return project.run("query", "-s", "FROM p", *args, **options).stdout

    assert "BIGINT" in run() and "3,000 rows, 2,980 not shown" in run()
    assert json.loads(run("--plain", "--limit", "1")) == {"header": ["id"], "rows": [["0"]]}
    assert run("--output", "csv").startswith("id\n0\n1\n")
    assert (
        pq.read_table(io.BytesIO(run("--output", "parquet", text=False, input=b""))).num_rows
        == 3000
    )


def test_statements_from_standard_input_share_a_session(project):
    project.load("a.jsonl", ids(1, 2))
    script = "CREATE TABLE t AS\nSELECT 'a;\nb' AS s, count(*) AS n FROM p;\nFROM t"
    assert project.run("query", "--output", "jsonl", input=script).stdout.endswith(
        '{"s":"a;\\nb","n":2}\n'
    )


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("FROM nothing", "pipelines: p"),
        ("FROM sales", "does not exist!\n"),
        ("SELECT idd FROM p", '"idd"'),
        ("SELECT error('late') FROM range(1000000) WHERE range = 999999", "late"),
    ],
)
def test_failed_statement_gives_its_cause(project, sql, message):
    project.load("a.jsonl", ids(1))
    assert message in project.run("query", "-s", sql, code=1).stderr


def test_types_that_arrow_lacks_are_shown_as_text(project):
    sql = f"SELECT {2**128 - 1}::UHUGEINT AS n, TIMETZ '10:00:00+02' AS t, 1 AS plain -- note"
    assert query(project, sql) == [{"n": str(2**128 - 1), "t": "10:00:00+02", "plain": 1}]
