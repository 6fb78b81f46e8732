"""Where fields are dropped or hashed, no warning, error, event or log quotes input."""

import pytest
from conftest import lines

PRIVATE = {"drop_fields": "pin", "optional_fields": "pin"}


def all_that_is_said(project, code=0):
    """Of one sync: its events, its messages, its log, and what `status` says after it."""
    done = project.run("sync", "--once", "--output", "json", "--log", "debug", code=code)
    logs = "".join(path.read_text() for path in project.root.glob("logs/*"))
    return done.stdout + done.stderr + logs + project.run("status").stdout


@pytest.mark.parametrize(
    ("source", "name", "body", "remark"),
    [
        ({}, "a.csv", "SEKRET\nid,a,b\n1,x,y\n2,x,y\n", "title"),
        ({}, "a.xml", '<r><o id="1"/><o id="2"/><SEKRET/></r>', "does not repeat"),
        ({}, "a.xml", '<SEKRET a="1"><o id="1"/><o id="2"/></SEKRET>', "on its root"),
        ({}, "a.csv", "id,a\n1,x\n2,y\nSource: SEKRET\n", "footer"),
        ({"record_path": "order"}, "a.xml", "<r><SEKRET>1</SEKRET></r>", "no element"),
        ({}, "a.jsonl", lines({"id": 1}) + '{"pin": SEKRET SEKRET ]\n', "dead letter"),
    ],
)
def test_remark_about_an_input_quotes_none_of_it(project, source, name, body, remark):
    project.configure(source, transform=PRIVATE)
    project.write(name, body)
    said = all_that_is_said(project)
    assert remark in said and "sekret" not in said.lower()


@pytest.mark.parametrize(
    ("name", "body"),
    [("a.csv", "ann,password1\nbob,x\n"), ("a.jsonl", lines({"by_password": {"password123": 1}}))],
)
def test_no_name_is_suggested_that_may_be_data(project, name, body):
    project.configure(transform={"drop_fields": "password"})
    project.write(name, body)
    assert "password1" not in all_that_is_said(project, code=1)


@pytest.mark.parametrize("transform", [{}, PRIVATE])
@pytest.mark.parametrize("first", ["first,,,", "first", "# first"])
def test_with_no_header_no_row_is_taken_for_a_title(project, transform, first):
    project.configure({"header": False}, transform=transform)
    assert project.load("a.csv", f"{first}\nb,x,y,z\nc,x,y,z\n") == ""
    project.append("a.csv", "d,x,y,z\n")
    project.sync()
    rest = {"column_2": "x", "column_3": "y", "column_4": "z"}
    assert project.rows() == [{"column_1": first.rstrip(",")}] + [
        {"column_1": letter, **rest} for letter in "bcd"
    ]


@pytest.mark.parametrize("rows", [2, 1500])
@pytest.mark.parametrize("sink", ["database", "duck_file"])
def test_sink_that_refuses_every_row_is_not_quoted(request, project, sink, rows):
    warehouse = request.getfixturevalue(sink)
    warehouse.sql("CREATE TABLE p (v text CHECK (CAST(v AS integer) > 0))")
    warehouse.configure(write_mode="replace", transform=PRIVATE)
    project.write("a.jsonl", lines(*[{"v": "SEKRET"}] * rows))
    said = all_that_is_said(project, code=1)
    assert "may quote a value" in said and "SEKRET" not in said


def test_source_that_fails_on_a_value_is_quoted_only_where_nothing_is_private(project, database):
    database.sql("CREATE TABLE t AS SELECT 'SEKRET' AS pin")
    source = database.address | {"queries": {"t": "SELECT CAST(pin AS integer) AS pin FROM t"}}
    project.configure(source, connector="Postgres", transform=PRIVATE)
    said = all_that_is_said(project, code=1)
    assert "22P02" in said and "SEKRET" not in said
    project.configure(source, connector="Postgres")
    assert "SEKRET" in project.sync(code=1)


def test_failed_upload_names_no_value_of_its_partition(project, bucket):
    bucket.configure(transform=PRIVATE | {"batch_partition_fields": "name"})
    bucket.proxy.fault = lambda request: 503 if "SEKRET" in request.path else None
    project.env["AWS_MAX_ATTEMPTS"] = "2"
    project.write("a.jsonl", lines({"name": "SEKRET"}))
    said = all_that_is_said(project, code=1)
    assert "name=…" in said and "SEKRET" not in said


def test_cursor_that_has_fallen_is_not_quoted(project, database):
    database.sql("CREATE TABLE t (pin bigint GENERATED ALWAYS AS IDENTITY (START 87654321), v int)")
    database.sql("INSERT INTO t (v) VALUES (1)")
    source = database.address | {"tables": "t", "cursor": "pin"}
    project.configure(source, connector="Postgres", transform=PRIVATE)
    project.sync()
    database.sql("TRUNCATE t; ALTER TABLE t ALTER pin RESTART 1; INSERT INTO t (v) VALUES (2)")
    said = all_that_is_said(project, code=1) + project.run("doctor", code=1).stdout
    assert "has fallen" in said and "87654321" not in said
