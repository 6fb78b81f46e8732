"""Several pipelines in one table: none deletes or overwrites the rows of another."""

import shutil

import pytest
import yaml
from conftest import WAREHOUSES, Project, lines

BY_FILE = {"namespace_by": "file"}
MERGE = {"write_mode": "merge", "primary_key": "id"}
IN_SQL = pytest.mark.parametrize("tables", WAREHOUSES, indirect=True)


def users(owner, *numbers):
    return lines(*({"id": number, "owner": owner} for number in numbers))


def owners(tables):
    return "".join(owner for (owner,) in tables.sql("SELECT owner FROM users ORDER BY id"))


@pytest.fixture
def second(project, tables, tmp_path_factory):
    """Makes another project with the same sink, and then gives the first its own write mode."""

    def make(name, theirs, ours):
        other = Project(tmp_path_factory.mktemp("other"))
        other.env = project.env
        tables.configure(BY_FILE, **theirs)
        config = yaml.safe_load((project.root / "skippr.yml").read_text())
        config["pipelines"] = {name: config["pipelines"]["p"]}
        (other.root / "skippr.yml").write_text(yaml.safe_dump(config))
        (project.root / "lake").mkdir()
        (other.root / "lake").symlink_to(project.root / "lake")
        tables.configure(BY_FILE, **ours)
        return other

    return make


def test_two_pipelines_append_their_own_sources_to_one_table(project, tables, second):
    other = second("q", {}, {})
    said = project.load("users.jsonl", users("a", 1)) + other.load("users.jsonl", users("b", 2))
    project.append("users.jsonl", users("a", 3))
    assert (said + project.sync(), owners(tables)) == ("", "aba")


@IN_SQL
@pytest.mark.parametrize("name", ["q", "p"])
def test_replace_spares_anothers_rows_until_the_table_is_emptied(project, tables, second, name):
    other = second(name, {"write_mode": "replace"}, {"write_mode": "replace"})
    project.load("users.jsonl", users("a", 1))
    other.write("users.jsonl", users("b", 2))
    other.write("rates.jsonl", users("b", 2))
    assert 'that the pipeline "p"' in other.sync(code=1)
    assert (owners(tables), tables.sql("SELECT id FROM rates")) == ("a", [(2,)])
    tables.sql("DELETE FROM users")
    assert other.sync() + other.sync() == ""
    assert "replace would delete them" in project.sync(code=1)
    assert owners(tables) == "b"


@IN_SQL
def test_replace_stops_once_another_has_appended_and_can_move_to_its_own_schema(
    project, tables, second
):
    other = second("q", {}, {"write_mode": "replace"})
    project.load("users.jsonl", users("a", 1))
    other.load("users.jsonl", users("b", 2))
    assert "a schema of its own" in project.sync(code=1)
    tables.configure(BY_FILE, {"schema": "own"}, write_mode="replace")
    project.sync("--accept-new-sink")
    assert (owners(tables), tables.sql("SELECT id FROM own.users")) == ("ab", [(1,)])


@pytest.mark.parametrize("mode", [{"write_mode": "replace"}, MERGE])
def test_own_rows_from_before_a_lost_state_are_not_anothers(project, tables, mode):
    tables.configure(BY_FILE, **mode)
    project.load("users.jsonl", users("a", 1))
    shutil.rmtree(project.root / ".skippr")
    assert (project.load("users.jsonl", users("b", 1)), owners(tables)) == ("", "b")


@IN_SQL
def test_merge_overwrites_rows_in_a_shared_table_only_with_consent(project, tables, second):
    other = second("p", MERGE, MERGE)
    project.load("users.jsonl", users("a", 1))
    other.load("users.jsonl", users("b", 2))
    other.append("users.jsonl", users("b", 1))
    assert "would overwrite" in other.sync(code=1)
    assert owners(tables) == "ab"
    other.sync("--append-anyway")
    other.append("users.jsonl", users("c", 2))
    assert (other.sync(), owners(tables)) == ("", "bc")


def test_replace_file_spares_anothers_file_of_the_same_name(project, tables, second):
    other = second("q", {"write_mode": "replace_file"}, {"write_mode": "replace_file"})
    project.load("users.jsonl", users("a", 1))
    other.load("users.csv", "id,owner\n2,b\n")
    assert other.load("users.csv", "id,owner\n2,c\n") == ""
    other.load("users.jsonl", users("d", 3))
    other.write("users.jsonl", users("e", 4))
    assert 'all rows of "in/users.jsonl"' in other.sync(code=1)
    assert owners(tables) == "acd"
    other.sync("--append-anyway")
    assert owners(tables) == "ce"
