"""How numbers and dates are spelled belongs to a file."""

import json
import shutil
from decimal import Decimal

import pytest
from conftest import ROOT, TINY_STEPS


def column(project, cells, delimiter=";", **options):
    project.configure(options, **TINY_STEPS)
    said = project.load(
        "a.csv", f"k{delimiter}v\n" + "".join(f'x{delimiter}"{cell}"\n' for cell in cells)
    )
    return [row.get("v") for row in project.rows()], said


def values(project, name="v"):
    return [row.get(name, row.get(f"{name}_string")) for row in project.rows()]


@pytest.mark.parametrize(
    ("cells", "landed"),
    [
        (["1.234", "7", "NA", "0,5"], [1234, 7, None, Decimal("0.5")]),
        (["1,234", "1,234.50"], [1234, Decimal("1234.5")]),
        (["1,234", "12,5"], [Decimal("1.234"), Decimal("12.5")]),
        (["1'234.5", "-2"], [Decimal("1234.5"), -2]),
        (["1.234", "0.5"], [Decimal("1.234"), Decimal("0.5")]),
        (["01/02/2027", "13/02/2027"], ["2027-02-01", "2027-02-13"]),
        (["1/2/2027 1:05 PM", "2/13/2027 0:00"], ["2027-01-02T13:05:00", "2027-02-13T00:00:00"]),
        (["Feb 3, 2027", "2027/02/04", "2027-02-05"], ["2027-02-03", "2027-02-04", "2027-02-05"]),
        (["2001/01/01 00:47"], ["2001-01-01T00:47:00"]),
        (["+12.50", "3.25"], [Decimal("12.5"), Decimal("3.25")]),
        (["+5", "-3"], [5, -3]),
        (["1.234,56-", "80,00"], [Decimal("-1234.56"), 80]),
        (["(250.00)", "$1,300.00"], [-250, 1300]),
        (["$ 1.50 ", "$ (2.50)", " $ -   "], [Decimal("1.5"), Decimal("-2.5"), 0]),
        (["¥1,200", "¥300"], [1200, 300]),
        (["12,50 €", "3 €"], [Decimal("12.5"), 3]),
        (["1", "null", "n/a", "#N/A", "NULL"], [1, None, None, None, None]),
    ],
)
def test_column_is_read_in_the_one_way_that_fits_all_of_it(project, cells, landed):
    found, said = column(project, cells)
    assert found == landed and "stays text" not in said


@pytest.mark.parametrize(
    "cells",
    [
        ["1,5", "2.5"],
        ["13/02/2027", "02/13/2027"],
        ["+4930123456", "+441632960000"],
        ["+49", "+44"],
        ["+1.4155550000", "+49.301234560"],
        ["$5.00", "€5.00"],
        ["(1)", "(2)", "3"],
        ["(0.25)", "-0.5"],
        ["null", "n/a", "Oslo"],
    ],
)
def test_what_only_resembles_numbers_or_dates_stays_as_it_is(project, cells):
    assert column(project, cells)[0] == cells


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
    found, said = column(project, [cell])
    assert found == [cell] and option in said
    project.run("reset", "-p", "p", "--yes")
    assert column(project, [cell], **{option: choice}) == ([value], "")


def test_point_is_a_point_in_a_file_of_commas(project):
    assert column(project, ["1.234"], delimiter=",") == ([Decimal("1.234")], "")


def test_guessed_separator_is_announced(project):
    assert "numbers like 1.234,5" in column(project, ["0,5"])[1]


@pytest.mark.parametrize("is_one_load", [True, False])
def test_each_file_has_its_own_spelling(project, is_one_load):
    project.write("a.csv", "d;v\n25/12/2026;1,5\n01/02/2027;2.500\n")
    if not is_one_load:
        project.sync()
    project.load("b.csv", "d;v\n12/26/2026;7.25\n01/02/2027;2.500\n")
    assert values(project) == [Decimal("1.5"), 2500, Decimal("7.25"), Decimal("2.5")]
    assert values(project, "d") == ["2026-12-25", "2027-02-01", "2026-12-26", "2027-01-02"]


def test_other_columns_of_the_file_decide(project):
    project.load("a.csv", "v\tcost\tfrom\tto\n1.204\t14,20\t01/02/2027\t13/02/2027\n")
    assert (values(project), values(project, "from")) == ([1204], ["2027-02-01"])


@pytest.mark.parametrize(
    ("text", "landed"),
    [
        ('v,floors\n52.520,"1,2"\n48.137,3\n50.110,4\n', ["52.520", "48.137", "50.110"]),
        ("pos;v\n1.1;1,250\n1.2;2,500\n", ["1,250", "2,500"]),
        ('price,v\n9.99,"1,2"\n5.50,"3,10"\n', ["1,2", "3,10"]),
    ],
)
def test_cells_that_may_be_lists_or_versions_change_no_value(project, text, landed):
    project.load("a.csv", text)
    assert values(project) == landed


def test_append_that_overturns_how_earlier_rows_were_read_is_reported(project):
    project.load("a.csv", "d,n\n25/12/2026,1\n")
    project.load("b.csv", "d,n\n05/01/2026,2\n")
    project.append("b.csv", "05/13/2026,3\n")
    assert "b.csv now shows another spelling" in project.sync()
    project.run("reset", "-p", "p", "--yes")
    project.sync()
    assert values(project, "d") == ["2026-12-25", "2026-05-01", "2026-05-13"]


def test_file_that_shows_nothing_follows_its_like_while_they_agree(project):
    project.load("a.csv", "d;v\n25/12/2026;1,5\n")
    assert project.load("b.csv", "d;v\n01/02/2027;1.234\n") == ""
    assert "date_format" in project.load("c.csv", "d,v\n01/03/2027,2.500\n")
    project.load("d.csv", "d;v\n12/25/2026;2.5\n")
    assert "decimal_separator" in project.load("e.csv", "d;v\n01/04/2027;3.456\n")
    assert values(project, "d")[1:] == ["2027-02-01", "01/03/2027", "2026-12-25", "01/04/2027"]
    assert values(project)[1:] == [1234, Decimal("2.5"), Decimal("2.5"), "3.456"]


def test_last_row_decides_for_commits_before_it_and_for_appended_rows(project):
    project.configure(**TINY_STEPS)
    project.load("a.csv", "d,n\n12/25/2026,0\n")
    project.load("b.csv", "d,n\n" + "01/02/2027,1\n" * 30 + "13/02/2027,2\n")
    project.append("b.csv", "01/03/2027,3\n")
    project.sync()
    assert values(project, "d")[1:] == ["2027-02-01"] * 30 + ["2027-02-13", "2027-03-01"]


def test_odd_cell_under_a_pinned_type_costs_only_its_row(project):
    project.configure(columns={"v": "decimal(12,2)"})
    cells = ["1.234,50", "7,25", "1.5", "see note", "2.000"] + ["3,10"] * 3
    project.load("a.csv", "n;v\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells)))
    assert [row["record"] for row in project.dead_letters()] == ["2;1.5", "3;see note"]
    assert list(map(Decimal, values(project)))[:3] == [Decimal("1234.5"), Decimal("7.25"), 2000]


@pytest.mark.parametrize(
    ("pin", "usual", "odd", "first"),
    [
        ("double", ["1,200"] * 139 + ["12.50"] * 15, ["12,5", "7,25"], 1200),
        ("double", ["1.125"] * 139, ["12,5", "7,25"], Decimal("1.125")),
        ("date", ["01/02/2031"] * 144 + ["25/04/2031"] * 16, ["04/26/2031"] * 2, "2031-02-01"),
    ],
)
def test_odd_cells_do_not_put_a_pinned_column_in_doubt(project, pin, usual, odd, first):
    project.configure(columns={"v": pin})
    project.load("a.csv", "n,v\n" + "".join(f'1,"{cell}"\n' for cell in usual + odd))
    assert (values(project)[0], len(values(project))) == (first, len(usual))


@pytest.mark.parametrize("other", ["14,20", "14,20%"])
def test_one_cell_of_another_column_decides_between_tabs(project, other):
    project.load("a.csv", f"v\tw\n1.204\t{other}\n2.803\t\n3.100\t\n")
    assert values(project) == [1204, 2803, 3100]


def test_percentage_above_numbers_costs_only_its_row(project):
    project.configure(columns={"v": "double"}, **TINY_STEPS)
    project.load("a.csv", "k;v\na;12%\nb;1,5\nc;2,5\n")
    assert values(project) == [Decimal("1.5"), Decimal("2.5")]


def test_currency_is_recorded_and_another_does_not_mix_with_it(project):
    project.load("a.csv", "n,v\n1,$5.25\n")
    project.load("b.csv", "n,v\n2,€7.50\n")
    assert values(project) == [Decimal("5.25"), "€7.50"]
    assert "in $" in project.run("schema").stdout


@pytest.mark.parametrize(
    ("pattern", "cell", "value"),
    [
        ("%d/%m/%y", "01/02/27", "2027-02-01"),
        ("%y/%m/%d", "01/02/27", "2001-02-27"),
        ("%Y%m%d", "20270201", "2027-02-01"),
        ("dd-MMM-yy HH:mm", "05-MAR-99 18:05", "1999-03-05T18:05:00"),
    ],
)
def test_date_format_is_obeyed_in_cells_and_json(project, pattern, cell, value):
    project.write("b.json", json.dumps({"v": cell}))
    assert column(project, [cell], date_format=pattern)[0] == [value, value]


def test_date_format_that_cannot_be_obeyed_is_refused(project):
    project.configure({"date_format": "%d/%m %Z"})
    assert "date_format" in project.sync(code=1)


def test_older_state_keeps_its_types_and_its_files_spelling(project):
    """It has read two rows of a German file in Windows-1252, and has kept `zeit` as text."""
    shutil.copytree(ROOT / "tests/fixtures/state-2-spelling", project.root, dirs_exist_ok=True)
    project.append("a.csv", "Zürich;02.03.2027;2.500;\n".encode("cp1252"))
    project.write("b.csv", "ort;tag;menge;zeit\nBonn;04.05.2027;3.500;2026-12-27 10:00:00 UTC\n")
    project.load("c.csv", "ort,tag,menge,zeit\nYork,06/07/2027,4.500,\n")
    assert values(project, "ort") == ["Köln", "Düsseldorf", "Zürich", "Bonn", "York"]
    assert values(project, "tag")[2:] == ["2027-03-02", "2027-05-04", "06/07/2027"]
    assert values(project, "menge")[2:] == [2500, 3500, Decimal("4.5")]
    assert values(project, "zeit")[3] == "2026-12-27 10:00:00 UTC"
