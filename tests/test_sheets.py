"""Which table a sheet lands in, and what lands as its workbook changes."""

import re

import pytest
from conftest import zipped
from workbooks import FIXTURES, numbered, tables, workbook

STAFF = [["name", "age"], ["Ada", 36]]
MANY = range(1, 13)


def counts(project):
    return {name: len(rows) for name, rows in tables(project).items()}


def landed(project):
    return sorted((row["sheet"], row["id"]) for row in project.rows())


def with_fee(rows):
    return [[*rows[0], "fee"], *([*row, 5] for row in rows[1:])]


def test_sheets_with_one_header_share_a_table_and_others_get_their_own(project):
    body = workbook(Staff=STAFF, Jan=numbered(1), Feb=numbered(2), Empty=[], Cover=[["Report"]])
    assert project.load("a.xlsx", body) == ""
    found = tables(project)
    assert [(row["sheet"], row["id"]) for row in found.pop("p")] == [("Jan", 1), ("Feb", 2)]
    assert found == {"p_staff": [{"name": "Ada", "age": 36, "sheet": "Staff"}]}


def test_tables_are_named_after_the_namespace_of_the_file(project):
    project.configure({"namespace_by": "file"})
    project.write("shop.xlsx", workbook(**{"Open orders": numbered(1), "Staff": STAFF}))
    project.load("z.zip", zipped({"one.xlsx": workbook(numbered(1))}))
    assert counts(project) == {"shop_open_orders": 1, "shop_staff": 1, "one": 1}


def test_workbook_whose_route_changes_warns_until_each_of_its_tables_is_reloaded(project):
    project.configure({"routes": {"ap": "ap_*.xlsx"}})
    project.load("ap_1.xlsx", workbook(Jan=numbered(1), Feb=numbered(2), Staff=STAFF))
    project.configure({"routes": {"pay": "ap_*.xlsx"}})
    for _ in range(2):
        if advised := re.search(r"--namespace (\w+)", project.sync()):
            project.run("reload", "--namespace", advised[1], "--yes")
    assert project.sync() == ""
    assert {name: rows for name, rows in counts(project).items() if rows} == {
        "pay": 2,
        "pay_staff": 1,
    }


def test_sheet_with_only_titles_and_a_merged_header_joins_its_table_once_it_has_rows(project):
    head = [["Acme payables"], [], ["id", "item", "Amount"], [None, None, "Net", "VAT"]]
    merged = ["A3:A4", "B3:B4", "C3:D3"]
    project.write("a.xlsx", workbook([*head, [1, "x", 10, 2]], merged=merged))
    project.load("b.xlsx", workbook(head, merged=merged))
    project.load("b.xlsx", workbook([*head, [2, "y", 20, 4]], merged=merged))
    assert [(row["id"], row["amount_vat"]) for row in project.rows()] == [(1, 2), (2, 4)]


def test_sheet_of_notes_does_not_change_the_name_of_the_table(project):
    project.load("a.xlsx", workbook(About=[["About"], ["Our items"]], Data=numbered(1)))
    assert counts(project) == {"p": 1, "p_about": 1}


def test_sheet_does_not_escape_the_private_fields_of_its_files_namespace(project):
    private = {"transform": {"drop_fields": ["age"]}}
    project.configure(namespaces={"p": private})
    project.write("a.xlsx", workbook(Staff=STAFF, Items=numbered(1)))
    assert "give namespaces.p_staff a transform" in project.sync(code=1)
    project.configure({"sheets": ["Staff", "Items"]}, namespaces={"p_staff": private})
    project.sync()
    assert tables(project)["p_staff"] == [{"name": "Ada", "sheet": "Staff"}]


def test_sheet_keeps_its_table_when_another_comes_before_it(project):
    project.load("a.xlsx", workbook(Jan=numbered(1)))
    project.load("a.xlsx", workbook(Staff=STAFF, Feb=numbered(2), Jan=numbered(1)))
    assert counts(project) == {"p": 2, "p_staff": 1}


def test_next_workbook_feeds_the_same_tables_despite_new_names_and_columns(project):
    project.load("jan.xlsx", workbook(Jan=numbered(1), Staff=STAFF))
    project.load("feb.xlsx", workbook(People=[STAFF[0], ["Bo", 1]], Feb=with_fee(numbered(2))))
    project.load("mar.xlsx", workbook(Mar=numbered(3)))
    assert counts(project) == {"p_jan": 3, "p_staff": 2}


def test_piped_workbooks_feed_the_same_tables(project):
    project.configure(connector="Stdin")
    project.sync(input=workbook(Jan=numbered(1)), text=False)
    project.sync(input=workbook(Staff=STAFF, Feb=numbered(2)), text=False)
    assert counts(project) == {"p": 2, "p_staff": 1}


def test_sheets_chooses_by_name_or_glob_and_reads_more_once_it_is_changed(project):
    project.configure({"sheets": ["Nope"]})
    sheets = {name: numbered(id) for id, name in enumerate(["Q1", "Q2", "Q3", "Other"])}
    assert 'it has "Q1", "Q2"' in project.load("a.xlsx", workbook(**sheets, hidden=["Q3"]))
    project.configure({"sheets": ["q*"]})
    assert 'hidden sheet "Q3"' in project.sync()
    assert project.ids() == [0, 1]
    project.configure({"sheets": ["q*", "Q3"]})
    assert project.sync() == ""
    assert project.ids() == [0, 1, 2]


def test_workbook_saved_again_in_any_format_lands_nothing(project):
    for ending in ("xlsx", "ods", "xls"):
        project.load("ledger", (FIXTURES / f"ledger.{ending}").read_bytes())
    assert len(project.rows()) == 2


def test_only_rows_that_sheets_have_gained_land(project):
    project.load("a.xlsx", workbook(A=numbered(1), B=numbered(2), C=numbered()))
    path = project.write("a.xlsx", workbook(A=numbered(1, 3), B=numbered(2), C=numbered(4)))
    assert project.sync() == ""
    path.rename(path.with_name("b.xlsx"))
    assert project.sync() == ""
    assert landed(project) == [("A", 1), ("A", 3), ("B", 2), ("C", 4)]


def test_renamed_sheet_lands_only_its_new_rows_even_if_another_takes_its_name(project):
    project.load("a.xlsx", workbook(Sheet1=numbered(1)))
    assert project.load("a.xlsx", workbook(Current=numbered(1, 2))) == ""
    assert project.load("a.xlsx", workbook(Current=numbered(4), Jan=numbered(1, 2, 3))) == ""
    assert sorted(project.ids()) == [1, 2, 3, 4]
    project.run("reload", "--input", "a.xlsx", "--yes")
    assert landed(project) == [("Current", 4), ("Jan", 1), ("Jan", 2), ("Jan", 3)]


@pytest.mark.parametrize("name", ["A", "Renamed"])
def test_edited_sheet_stops_until_it_is_reloaded(project, name):
    project.configure(sink={})
    project.load("a.xlsx", workbook(A=numbered(1, 2, 3), B=numbered(8)))
    project.write("a.xlsx", workbook(**{name: numbered(1, 5, 3), "B": numbered(8, 9)}))
    assert f"in/a.xlsx!/{name} was rewritten" in project.sync(code=1)
    project.run("reload", "--input", f"in/a.xlsx!/{name}", "--yes")
    assert project.sync() == ""
    assert sorted(project.ids()) == [1, 3, 5, 8, 9]
    project.run("verify")


@pytest.mark.parametrize("name", ["A", "Renamed"])
def test_sheet_that_gains_a_column_does_not_land_twice(project, name):
    project.load("a.xlsx", workbook(A=numbered(1, 2)))
    project.write("a.xlsx", workbook(**{name: with_fee(numbered(1, 2))}))
    assert "with other columns" in project.sync(code=1)
    project.run("reload", "--input", "a.xlsx", "--drop-missing", "--yes")
    assert project.sync() == ""
    assert [(row["id"], row["fee"]) for row in project.rows()] == [(1, 5), (2, 5)]


def test_copy_stops_and_a_longer_download_lands_its_new_rows(project):
    project.load("a.xlsx", workbook(numbered(*MANY)))
    copy = project.write("b.xlsx", workbook(numbered(*MANY)))
    assert "is a copy of in/a.xlsx!/Sheet1" in project.sync(code=1)
    copy.unlink()
    assert project.load("a (1).xlsx", workbook(numbered(*MANY, 13))) == ""
    assert project.ids() == [*MANY, 13]


@pytest.mark.parametrize("mode", ["replace", "replace_file"])
def test_table_stays_equal_to_a_workbook_whose_sheets_are_edited_renamed_and_deleted(project, mode):
    project.configure(sink={}, write_mode=mode)
    project.load("a.xlsx", workbook(A=numbered(1, 2), B=numbered(*MANY), C=numbered(20)))
    project.load("a.xlsx", workbook(A=with_fee(numbered(1, 3)), Z=numbered(*MANY)))
    assert landed(project) == [("A", 1), ("A", 3), *(("Z", id) for id in MANY)]
    project.run("verify")


@pytest.mark.parametrize("body", [b"", workbook(numbered(1))[:900]], ids=range(2))
def test_broken_workbook_replaces_no_table_of_its_sheets(project, body):
    project.configure(sink={}, write_mode="replace")
    project.write("a.xlsx", workbook(Jan=numbered(1), Staff=STAFF))
    project.load("b.xlsx", workbook(Feb=numbered(2, 3), Staff=STAFF))
    project.write("a.xlsx", body)
    project.sync(code=1)
    assert counts(project) == {"p_jan": 3, "p_staff": 2}


def test_merge_follows_an_edited_sheet(project, database):
    database.configure(write_mode="merge", primary_key=["id"])
    project.load("a.xlsx", workbook(A=numbered(1, 2)))
    project.load("a.xlsx", workbook(B=[*numbered(1), [2, "new"]]))
    assert database.sql("SELECT id, item, sheet FROM p ORDER BY id") == [
        (1, "item 1", "B"),
        (2, "new", "B"),
    ]
