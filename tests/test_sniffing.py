"""Delimited text as people and spreadsheets save it. Each guess has an option."""

from decimal import Decimal

import pytest
from conftest import TINY_STEPS


def column(project, cells, delimiter=";", **options):
    project.configure(options, **TINY_STEPS)
    said = project.load("a.csv", "".join(f'x{delimiter}"{cell}"\n' for cell in ["v", *cells]))
    return [row.get("v") for row in project.rows()], said


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234", "7", "NA", "0,5"], [1234, 7, None, Decimal("0.5")]),
        (["1,234", "1,234.50"], [1234, Decimal("1234.5")]),
        (["1,234", "12,5"], [Decimal("1.234"), Decimal("12.5")]),
        (["1'234.5", "-2"], [Decimal("1234.5"), -2]),
        (["1.234", "0.5"], [Decimal("1.234"), Decimal("0.5")]),
        (["1,5", "2.5"], ["1,5", "2.5"]),
        (["01/02/2027", "13/02/2027"], ["2027-02-01", "2027-02-13"]),
        (["1/2/2027 1:05 PM", "2/13/2027 0:00"], ["2027-01-02T13:05:00", "2027-02-13T00:00:00"]),
        (["Feb 3, 2027", "2027/02/04", "2027-02-05"], ["2027-02-03", "2027-02-04", "2027-02-05"]),
        (["13/02/2027", "02/13/2027"], ["13/02/2027", "02/13/2027"]),
    ],
)
def test_column_is_read_in_the_one_way_that_fits_all_of_it(project, cells, values):
    landed, said = column(project, cells)
    assert landed == values and "stays text" not in said


@pytest.mark.parametrize(
    ("cell", "option", "choice", "value"),
    [
        ("1,234", "decimal_separator", ".", 1234),
        ("1.234", "decimal_separator", ",", 1234),
        ("03/04/2031", "date_format", "%m/%d/%Y", "2031-03-04"),
        ("03/04/2031", "date_format", "dmy", "2031-04-03"),
    ],
)
def test_two_readings_leave_text_until_an_option_decides(project, cell, option, choice, value):
    values, said = column(project, [cell])
    assert values == [cell] and option in said
    project.run("reset", "-p", "p", "--yes")
    assert column(project, [cell], **{option: choice}) == ([value], "")


def test_point_is_a_point_in_a_file_of_commas(project):
    assert column(project, ["1.234"], delimiter=",") == ([Decimal("1.234")], "")


def test_reading_holds_for_later_files(project):
    project.load("a.csv", "d;n\n25.12.2026;1,5\n")
    project.load("b.csv", "d;n\n01.02.2027;1.234\n12/25/2026;2.5\n")
    assert project.rows()[1:] == [
        {"d": "2027-02-01", "n": 1234},
        {"d_string": "12/25/2026", "n_string": "2.5"},
    ]


@pytest.mark.parametrize("title", ["Sales\n\n", "Sales,,,\nby: Jo,,,\n,,,\n", "Sales, March\n"])
def test_title_is_skipped_quoted_and_remembered(project, title):
    assert "Sales" in project.load("a.csv", title + "id,a,b,c\n1,x,y,z\n2,x,y,z\n")
    project.append("a.csv", "3,x,y,z\n")
    assert (project.sync(), project.ids()) == ("", [1, 2, 3])


@pytest.mark.parametrize(
    ("text", "options", "first"),
    [
        ("1,a\n2,b\n", {}, {"column_1": 1, "column_2": "a"}),
        ("a,b\nc,d\n", {"header": False}, {"column_1": "a", "column_2": "b"}),
        ("1,2\n3,4\n", {"header": True}, {"1": 3, "2": 4}),
        ("land,2025,2026\nNO,5,6\n", {}, {"land": "NO", "2025": 5, "2026": 6}),
        (",v\nx,y\nz,w\n", {}, {"column_1": "x", "v": "y"}),
        ("Al,2000\nBo,800\n", {}, {"column_1": "Al", "column_2": 2000}),
        ("# by Jo, today\nid,s\n1,a\n", {}, {"id": 1, "s": "a"}),
        ("# x,y\n1,2\n", {}, {"x": 1, "y": 2}),
        ("a,b,c\nx,y|z\nx,y|z\nx,y|z,w\n", {}, {"a": "x", "b": "y|z"}),
        ("tags\na;b\nc;d\ne\n", {}, {"tags": "a;b"}),
        ("a,b\nc,d\ne,f\n", {"skip_rows": 1}, {"c": "e", "d": "f"}),
        ("name\nLee, Jo\nRoe, Al\n", {}, {"name": "Lee, Jo"}),
        ("name;price, EUR\na;1,5\n", {}, {"name": "a", "price_eur": Decimal("1.5")}),
        ("'a','b'\n'x,y','it''s'\n", {}, {"a": "x,y", "b": "it's"}),
        ('a,b\n"x,y"\n', {"quote": "none"}, {"a": '"x', "b": 'y"'}),
        ("a|b,c\nx|y,z\n", {"delimiter": ","}, {"a_b": "x|y", "c": "z"}),
    ],
)
def test_layout_is_guessed_or_given(project, text, options, first):
    project.configure(options)
    project.load("a.csv", text)
    assert project.rows()[0] == first


def test_windows_1252_is_noticed_however_late(project):
    project.load("a.csv", ("größe,n\n" + "a,1\n" * 30_000 + "5 €,2\n").encode("cp1252"))
    assert project.rows()[-1] == {"größe": "5 €", "n": 2}


def test_other_encoding_can_be_named(project):
    project.configure({"encoding": "shift_jis"})
    project.load("a.csv", "市,n\n東京,1\n".encode("shift_jis"))
    assert project.rows() == [{"市": "東京", "n": 1}]
    project.configure({"encoding": "klingon"})
    assert "skippr.yml:2: the encoding is not known" in project.sync(code=1)


def test_layout_is_not_settled_by_a_file_without_rows(project):
    project.load("a.csv", "Sales\n")
    project.append("a.csv", "id,s\n1,a\n2,b\n")
    assert "rewritten" not in project.sync()
    assert project.ids() == [1, 2]


def test_guessed_separator_is_announced(project):
    assert "numbers like 1.234,5" in column(project, ["0,5"])[1]


@pytest.mark.parametrize("cell", ['"1,234"', "1.234"])
def test_file_of_semicolons_does_not_vouch_for_one_of_commas(project, cell):
    project.write("a.csv", "id;v\n1;1,5\n")
    assert "decimal_separator" in project.load("b.csv", f"id,v\n2,{cell}\n")
    assert [row["v"] for row in project.rows()] == ["1,5", cell.strip('"')]
