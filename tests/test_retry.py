"""Dead letters are retried, corrected, dropped and queried, and each lands once."""

import hashlib
import hmac
import json
import random
import shutil
import time
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
import skippr
import yaml
from conftest import ROOT, ids, lines, parquet

STRICT = {"on_schema_change": "dead_letter"}
PRIVATE = {"hash_fields": ["mail"], "hash_key": "${KEY}"}


@pytest.fixture(autouse=True)
def hash_key(project):
    project.env["KEY"] = "key"


def hashed(text):
    return hmac.new(b"key", text.encode(), hashlib.sha256).hexdigest()


def retry(project, *args):
    return json.loads(project.run("deadletters", "retry", "--output", "json", *args).stdout)


def export(project, *args):
    said = project.run("deadletters", "export", *args).stdout
    return [json.loads(line) for line in said.splitlines()]


def correct(project, *replacements):
    """Exports, edits each record, and returns the flags that retry the file."""
    letters = export(project)
    for letter in letters:
        for old, new in replacements:
            letter["record"] = letter["record"].replace(old, new)
    (project.root / "fixed.jsonl").write_text(lines(*letters))
    return "--from", "fixed.jsonl"


def count(project):
    said = project.run("status", "--offline", "--output", "json").stdout
    return json.loads(said)["pipelines"][0]["dead_letters"]


def codes(project):
    return sorted(letter["failure_code"] for letter in project.dead_letters())


def edit_config(project, change):
    path = project.root / "skippr.yml"
    config = yaml.safe_load(path.read_text())
    change(config)
    path.write_text(yaml.safe_dump(config))


def test_letters_land_under_a_new_config_and_the_others_keep_their_id_and_place(project):
    project.configure(sink={}, lineage=True, **STRICT)
    project.load("a.jsonl", ids(1))
    project.load("day=7/b.jsonl", lines({"id": 2, "new": "x"}, {"id": 3, "n": "y"}) + '{"id": ?}\n')
    before = project.dead_letters()
    shutil.rmtree(project.root / "in/day=7")
    project.configure(sink={}, lineage=True, columns={"n": "long"})

    outcome = retry(project)
    assert (outcome["retried"], outcome["landed"], outcome["rows"]) == (3, 1, 1)
    assert outcome["remaining_by_code"] == {"invalid_json": 1, "type_mismatch": 1}
    assert project.duckdb("SELECT id, new, day, _skippr_source FROM {sink} WHERE id > 1") == [
        (2, "x", 7, "in/day=7/b.jsonl")
    ]
    after = sorted(project.dead_letters(), key=lambda letter: letter["line"])
    reason = {"failure_code": "type_mismatch", "error": after[0]["error"]}
    assert (after, count(project)) == ([before[1] | reason, before[2]], 2)
    assert (retry(project)["landed"], project.ids()) == (0, [1, 2])


def test_row_is_read_as_its_file_was_though_that_is_gone(project):
    text = "Export\n\nid;Straße;fee;on\n1;a;1.234,50;25/12/2031\n2;ä;x;1.250;03/04/2031\n"
    project.load("a.csv", (text + "3;c;7,25;26/12/2031\n").encode("cp1252"))
    project.load("b.csv", "on,fee,id\n12/25/2031,2.5,4\n")
    (project.root / "in/a.csv").unlink()
    assert retry(project, *correct(project, (";x;", ";")))["landed"] == 1
    assert project.rows()[-1] == {"id": 2, "straße": "ä", "fee": 1250, "on": "2031-04-03"}


def test_xml_typed_and_piped_records_keep_their_types(project):
    project.configure(columns={"id": "long"})
    xml = (
        '<!DOCTYPE r [<!ENTITY co "Acme">]><r><o id="1"><n>5</n></o><o id="x"><by>&co;</by></o></r>'
    )
    project.load("a.xml", xml)
    typed = {"id": ["y"], "b": [b"\xff"], "code": ["2031-01-01"], "f": pa.array([0.5], "float32")}
    project.load("b.parquet", parquet(typed))
    project.configure(connector="Stdin", columns={"id": "long"})
    project.sync(input="id|n\n4|6\nz|7\n")
    flags = correct(project, ('"x"', '"2"'), ('"y"', "3"), ("z|", "5|"))
    assert retry(project, *flags)["landed"] == 3
    assert project.rows()[2:] == [
        {"id": 2, "by": "Acme"},
        {"id": 3, "b": "/w==", "code": "2031-01-01", "f": Decimal("0.5")},
        {"id": 5, "n": 7},
    ]
    assert [project.types()[name] for name in ("b", "code", "f")] == ["binary", "string", "float"]


def test_message_lands_long_after_it_has_left_its_queue(project, queue):
    queue.configure({"format": "csv"}, columns={"id": "long"})
    queue.send("n;id\n7;1\n7;?\n", "id,n\n3,4\n5x,6\n8,9\n")
    queue.drain()
    assert retry(project, *correct(project, ("?", "2"), ("x", "")))["landed"] == 2
    assert sorted(project.ids()) == [1, 2, 3, 5, 8]


def test_part_of_a_record_lands_only_once_it_is_corrected(project):
    project.configure(limits={"record_bytes": 5000})
    project.load("a.csv", f"id,s\n1,a\n2,{'x' * 200_000}\n3,c\n")
    project.configure()
    assert "only a part" in project.run("deadletters", "retry").stderr
    assert retry(project, *correct(project))["landed"] == 0
    assert retry(project, *correct(project, ("x" * 4094, "b")))["landed"] == 1
    assert project.rows()[-1] == {"id": 2, "s": "b"}


def test_bytes_are_read_in_the_encoding_that_the_config_has_named_since(project):
    project.configure({"repair": False})
    project.load("a.jsonl", '{"id":1}\n{"id":2,"s":"Да"}\n'.encode("cp1251"))
    said = project.run("deadletters", "retry", *correct(project, ("2", "3")), code=1).stderr
    assert "line 1 of fixed.jsonl still has U+FFFD" in said
    project.configure({"encoding": "windows-1251"})
    assert (retry(project)["landed"], project.rows()[1]) == (1, {"id": 2, "s": "Да"})


def test_document_lands_whole_or_not_at_all(project):
    project.configure(transform={"record_field_path": "items"}, columns={"id": "long"})
    project.load("a.jsonl", '{"items":[{"id":1}]}\n{"items":[{"id":2},{"id":?}]}\n')
    (before,) = project.dead_letters()
    flags = correct(project, ("?", '"x"'))
    assert [retry(project, *flags)["landed"] for _ in range(2)] == [0, 0]
    assert [(one["id"], one["failure_code"]) for one in project.dead_letters()] == [
        (before["id"], "type_mismatch")
    ]
    assert retry(project, *correct(project, ('"x"', "3")))["rows"] == 2
    assert project.ids() == [1, 2, 3]


RECORD = {"id": "x", "mail": "m", "ts": 5, "at": 6, "region": "own", "a": 1, "b": 2, "pw": "p"}
RECORD |= {"user": {"name": "n", "phone": "555", "tags": [{"k": "v"}]}}
RESHAPING = PRIVATE | {"drop_fields": ["pw"], "inject_fields": {"region": "eu"}}
RESHAPING |= {"rename_fields": {"ts": "at", "a": "b", "b": "a", "user.phone": "tel"}}


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(
    "later",
    [
        {},
        {"drop_fields": ["pw", "ts", "user.tags.k"], "hash_fields": ["mail", "user.phone"]},
        {
            "drop_fields": ["pw", "user"],
            "rename_fields": {"mail": "who"},
            "inject_fields": {"v": 2},
        },
    ],
    ids=["same", "more private", "other shape"],
)
def test_transformed_letter_gives_the_row_of_a_fresh_load(project, flat, later):
    earlier = RESHAPING | {"flatten_events": flat, "record_field_path": "data.items"}
    project.configure(transform=earlier, columns={"id": "long"})
    project.load("k=1/a.jsonl", lines({"data": {"items": [RECORD]}}))
    project.configure(transform=earlier | later, columns={"id": "boolean"})
    assert retry(project)["remaining"] == 1
    assert ("555" in project.dead_letters()[0]["record"]) == (later == {})
    project.configure(transform=earlier | later)
    assert retry(project)["landed"] == 1
    retried = project.rows()
    project.run("reset", "-p", "p", "--yes")
    project.sync()
    assert retried == project.rows() and hashed("m") in retried[0].values()


def test_transformed_row_keeps_its_spelling_and_a_corrected_value_is_hashed(project):
    project.configure(transform=PRIVATE, columns={"id": "long"})
    project.load("a.csv", "id;mail;fee\n1;a;2,5\nx;b;1.250\ny;c;3\n")
    retry(project, *correct(project, ('"x"', '"2"'), ('"y"', "3"), (hashed("c"), "d")))
    assert [tuple(row.values()) for row in project.rows()[1:]] == [
        (2, hashed("b"), 1250),
        (3, hashed("d"), 3),
    ]


def test_new_private_field_is_hashed_even_if_it_looks_like_a_hash(project):
    token = "ab" * 32
    project.configure(transform=PRIVATE, columns={"id": "long"})
    project.load("a.jsonl", lines({"id": "x", "mail": "m", "token": token}))
    project.configure(transform=PRIVATE | {"hash_fields": ["mail", "token"]})
    retry(project)
    assert project.rows() == [{"id": "x", "mail": hashed("m"), "token": hashed(token)}]


def test_withheld_record_reaches_no_sink_no_query_and_no_message(project):
    project.configure(sink={}, transform=PRIVATE, deadletter_sink="deadletter_sinks.d")
    project.load("a.jsonl", lines({"id": 1, "mail": "a"}) + '{"id": ?, "mail": "secret"}\n')
    assert "as private as the source" in project.run("deadletters", "export").stderr
    done = project.run("deadletters", "retry", *correct(project, ("?", "!")))
    sql = "SELECT failure_code, record FROM p.deadletters"
    said = project.run("query", "-s", sql, "--output", "jsonl").stdout
    assert json.loads(said) == {"failure_code": "invalid_json", "record": None}
    assert "secret" not in done.stdout + done.stderr
    assert not list(project.root.glob("dead/**/*.parquet"))
    retry(project, *correct(project, ("!", "2")))
    assert project.rows()[1] == {"id": 2, "mail": hashed("secret")}


@pytest.mark.parametrize(
    "save",
    [
        lambda all: lines(*all).replace("\n", "\r\n\r\n").strip().encode("utf-8-sig"),
        lambda all: "\n".join(json.dumps(one, indent=2) for one in all).encode("utf-16"),
        lambda all: json.dumps(
            [one | {"record": json.loads(one["record"])} for one in all]
        ).encode(),
    ],
    ids=["notepad", "powershell", "array of objects"],
)
def test_corrections_land_once_however_they_were_saved(project, save):
    project.load("a.jsonl", '{"id": 1?}\n{"id": 2?}\n{"id": 3?}\n')
    fixed = [one | {"record": one["record"].replace("?", "")} for one in export(project)[:2]]
    (project.root / "fixed").write_bytes(save(fixed))
    first, second = (retry(project, "--from", "fixed") for _ in range(2))
    assert (first["landed"], second["landed"], second["landed_before"]) == (2, 0, 2)
    assert (project.ids(), count(project)) == ([1, 2], 1)


def test_mistake_in_corrections_names_its_line_and_lands_nothing(project):
    project.load("a.jsonl", '{"id": ?}\n{"id": !}\n')
    good, other = (one | {"record": '{"id": 1}'} for one in export(project))
    for second, problem in [
        (lines(good), "has the same id as line 1"),
        (lines(other | {"id": "nope"}), "has an id that no dead letter"),
        (lines({"id": other["id"]}), 'has no "record"'),
        (lines(other | {"record": " "}), 'has an empty "record"'),
        ('{"id": "a", "record": "{"id": 2}"}\n', "is not valid JSON"),
        ('{"id": "a", "record": "open\n', "is not valid JSON"),
        ("7\n", "is not an object"),
    ]:
        done = project.run(
            "deadletters", "retry", "--from", "-", input=lines(good) + second, code=1
        )
        assert f"line 2 of standard input {problem}" in done.stderr and "fix:" in done.stderr
    assert count(project) == 2


def test_drop_says_how_many_and_asks_first(project):
    project.load("a.jsonl", ids(1) + '{"id": ?}\n{"id": !}\n7\n')
    said = project.run("deadletters", "drop", "--code", "invalid_json", code=1).stderr
    assert "discards 2 dead letters" in said and "--yes" in said and count(project) == 3
    said = project.run("deadletters", "drop", "--code", "invalid_jsn", "--yes", code=1).stderr
    assert "invalid_json" in said
    assert "no namespace" in project.run("deadletters", "export", "--namespace", "q", code=1).stderr
    flags = ("--namespace", "p", "--code", "invalid_json", "--yes", "--output", "json")
    assert json.loads(project.run("deadletters", "drop", *flags).stdout)["dropped"] == 2
    assert (codes(project), count(project)) == (["not_an_object"], 1)


def test_letters_leave_a_folder_of_dead_letters(project):
    project.configure(sink={}, deadletter_sink="deadletter_sinks.d")
    project.load("a.csv", "id,s\n1,a\n2,b,!\n3,c,?\n4,d,#\n" + "5,e\n" * 9)
    retry(project, *correct(project, (",!", ""), ("?", "??")))

    def in_sink():
        files = f"'{project.root}/dead/deadletters/*.parquet'"
        return duckdb.sql(f"SELECT record, line FROM {files} ORDER BY 1").fetchall()

    assert (in_sink(), count(project)) == ([("3,c,??", 4), ("4,d,#", 5)], 2)
    assert retry(project, *correct(project, (",??", "")))["landed"] == 1
    assert (in_sink(), project.ids()[-2:]) == ([("4,d,#", 5)], [2, 3])


def test_shared_table_keeps_the_letters_of_another_pipeline(project, database):
    def share(config):
        config["deadletter_sinks"] = {"d": config["data_sinks"]["o"]}
        config["data_sources"]["t"] = {"File": {"path": "other.jsonl"}}
        config["pipelines"]["q"] = config["pipelines"]["p"] | {"data_source": "data_sources.t"}
        for pipeline in config["pipelines"].values():
            pipeline["deadletter_sink"] = "deadletter_sinks.d"

    edit_config(project, share)
    project.env["PIPELINE_NAME"] = "p"
    (project.root / "other.jsonl").write_text('{"id": 9?}\n')
    project.sync("-p", "q")
    project.load("a.jsonl", ids(1) + '{"id": 2?}\n{"id": 3!}\n')
    assert retry(project, *correct(project, ("?", "")))["retried"] == 2
    assert database.rows() == [{"id": 1}, {"id": 2}]
    assert "Dropped 1 dead letter" in project.run("deadletters", "drop", "--yes").stdout
    assert (database.sql("SELECT record FROM deadletters"), count(project)) == (
        [('{"id": 9?}',)],
        0,
    )


def test_letter_is_hidden_while_its_sink_has_yet_to_delete_it(project, database):
    def add_sink(config):
        config["deadletter_sinks"] = {"d": config["data_sinks"]["o"]}
        config["pipelines"]["p"]["deadletter_sink"] = "deadletter_sinks.d"

    edit_config(project, add_sink)
    project.load("a.jsonl", '{"id": 1?}\n{"id": 2!}\n')
    database.sql("ALTER TABLE deadletters ADD PRIMARY KEY (id)")
    database.sql("CREATE TABLE notes AS SELECT id FROM deadletters")
    database.sql("ALTER TABLE notes ADD FOREIGN KEY (id) REFERENCES deadletters")
    flags = correct(project, ("?", ""))
    assert "is committed" in project.run("deadletters", "retry", *flags, code=1).stderr
    assert (len(project.dead_letters()), len(export(project)), count(project)) == (1, 1, 1)
    database.sql("DROP TABLE notes")
    assert retry(project, *flags)["landed"] == 0
    assert (database.rows(), database.sql("SELECT line FROM deadletters")) == ([{"id": 1}], [(2,)])


def test_refused_row_keeps_its_id_until_the_sink_takes_it(project, database):
    database.configure(transform=PRIVATE | {"inject_fields": {"v": 1}})
    project.load("a.jsonl", lines({"id": 1, "Unit Price": 5, "mail": "a"}))
    database.sql("ALTER TABLE p ADD CONSTRAINT small CHECK (id < 2)")
    project.load("b.jsonl", lines({"id": 2, "Unit Price": "free", "mail": "b"}))
    (letter,) = project.dead_letters()
    assert retry(project)["remaining_by_code"] == {"refused_by_sink": 1}
    assert project.dead_letters() == [letter] and letter["source_uri"] == "in/b.jsonl"
    database.sql("ALTER TABLE p DROP CONSTRAINT small")
    assert (retry(project)["landed"], count(project)) == (1, 0)
    row = {"id": 2, "unit_price": None, "mail": hashed("b"), "v": 1, "unit_price_string": "free"}
    assert database.rows()[1] == row


@pytest.mark.parametrize("lineage", [False, True])
def test_letter_does_not_overwrite_a_row_that_may_be_newer(project, duck_file, lineage):
    duck_file.configure(write_mode="merge", primary_key="id", lineage=lineage)
    project.load("a.jsonl", lines({"id": 1, "v": 1}))
    project.load("b.jsonl", "".join(f'{{"id": {key}, "v": 2?}}\n' for key in (1, 2, 3)))
    project.load("c.jsonl", lines({"id": 2, "v": 3}))
    said = project.run("deadletters", "retry", *correct(project, ("?", ""))).stderr
    assert duck_file.sql("SELECT v FROM p ORDER BY id") == [(2 if lineage else 1,), (3,), (2,)]
    assert "--allow-stale" in said and set(codes(project)) == {"possibly_superseded"}
    retry(project, "--allow-stale")
    assert duck_file.sql("SELECT v FROM p") == [(2,)] * 3


def test_letter_follows_its_file_until_that_is_replaced(project, duck_file):
    duck_file.configure(write_mode="replace_file")
    project.write("a.jsonl", ids(1) + '{"id": 2?}\n')
    project.load("b.jsonl", ids(3) + '{"id": 4?}\n')
    (project.root / "in/b.jsonl").rename(project.root / "in/c.jsonl")
    project.load("a.jsonl", ids(1, 2))
    outcome = retry(project, "--allow-stale", *correct(project, ("?", "")))
    assert (outcome["landed"], codes(project)) == (1, ["superseded"])
    assert duck_file.sql("SELECT _skippr_source FROM p WHERE id = 4") == [("in/c.jsonl",)]
    project.load("c.jsonl", ids(5, 6))
    assert duck_file.sql("SELECT id FROM p ORDER BY 1") == [(1,), (2,), (5,), (6,)]


def test_letter_of_a_table_that_is_replaced_whole_is_left_to_the_next_sync(project, duck_file):
    duck_file.configure(write_mode="replace")
    project.load("a.jsonl", ids(1) + '{"id": 2?}\n')
    said = project.run("deadletters", "retry", *correct(project, ("?", ""))).stderr
    assert "reads whole at each sync" in said
    assert (duck_file.rows(), codes(project)) == ([{"id": 1}], ["invalid_json"])


def test_each_letter_lands_once_under_kills(project):
    options = {"sink": {}, "deadletter_sink": "deadletter_sinks.d"}
    project.configure(**options, **STRICT)
    project.load("a.jsonl", ids(0))
    for file in range(8):
        project.write(
            f"{file}.jsonl", lines(*({"id": file * 50 + n, "n": n} for n in range(1, 51)))
        )
    project.sync()
    project.configure(**options)
    rng = random.Random(1)
    for step in range(12):
        process = project.start("deadletters", "retry")
        time.sleep(rng.uniform(0.01, 0.03 * (step + 1)))
        process.kill()
        process.wait()
        assert len(project.rows()) + count(project) == 401
    retry(project)
    assert project.duckdb("SELECT count(*), count(DISTINCT id) FROM {sink}") == [(401, 401)]
    assert project.dead_letters() == []


def test_query_reads_letters_beside_a_namespace_of_their_name(project):
    project.configure(transform={"namespace_fields": ["kind"]})
    project.load("a.jsonl", lines({"kind": "deadletters"}, {"kind": "deadletters"}) + "{?}\n")
    sql = "SELECT (SELECT count(*) FROM p.deadletters) a, (SELECT count(*) FROM p._deadletters) b"
    assert json.loads(project.run("query", "-s", sql, "--output", "jsonl").stdout) == {
        "a": 2,
        "b": 1,
    }
    assert "<pipeline>._deadletters" in project.run("query", "-s", "FROM p.dead", code=1).stderr


def test_letter_of_format_1_lands(project):
    shutil.copytree(ROOT / "tests/fixtures/state-1", project.root, dirs_exist_ok=True)
    assert retry(project)["remaining"] == 1
    assert retry(project, *correct(project, ("broken", '{"id": 4}')))["landed"] == 1
    assert (project.ids(), count(project)) == ([1, 2, 3, 4], 0)


def test_letters_with_no_context_take_their_header_from_their_file(project):
    shutil.copytree(ROOT / "tests/fixtures/state-3-bare-letters", project.root, dirs_exist_ok=True)
    (project.root / "in/b.csv").unlink()
    said = project.run("deadletters", "retry", *correct(project, (";x", ""), ("4x", "4"))).stderr
    assert "without their header" in said and count(project) == 1
    retry(project, *correct(project, ("2,6,x,f", '{"id": 6, "mail": "f", "fee": 2}')))
    assert sorted(tuple(row.values()) for row in project.rows()[4:]) == [
        (key, hashed(mail), fee, "eu")
        for key, mail, fee in [(2, "b", 1250), (4, "d", 4), (6, "f", 2)]
    ]


def test_session_exports_retries_and_drops(project):
    session = skippr.Session(skippr.Config.load(project.root / "skippr.yml").get_pipeline("p"))
    project.write("a.jsonl", '{"id": 1?}\n7\n')
    session.sync(once=True, allow_rewrite=True)
    path = project.root / "letters.jsonl"
    assert session.export_deadletters(path, code="invalid_json")["exported"] == 1
    path.write_text(path.read_text().replace("1?", "1"))
    assert session.retry_deadletters(from_file=path)["landed"] == 1
    with pytest.raises(skippr.ConfigError, match="no namespace"):
        session.export_deadletters(path, "q")
    assert path.read_text() and path.stat().st_mode & 0o077 == 0
    assert session.query("FROM p.deadletters")["record"].to_pylist() == ["7"]
    assert session.drop_deadletters("p")["dropped"] == 1
    assert (session.df().to_pylist(), session.deadletters().num_rows) == ([{"id": 1}], 0)
