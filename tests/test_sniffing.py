"""Delimited text as people and spreadsheets save it. Each guess has an option."""

from decimal import Decimal

import pytest
from conftest import TINY_STEPS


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
        ("Al,NA\nBo,8\nCy,2\n", {}, {"column_1": "Al"}),
        (
            "1,?,5.5\n2,5,6.1\n3,7,4.2\n",
            {},
            {"column_1": 1, "column_2": "?", "column_3": Decimal("5.5")},
        ),
        ("Al,5%\nBo,7.5%\nCy,12%\n", {}, {"column_1": "Al", "column_2": "5%"}),
        (
            "low,big,ok\nlow,big,no\nhigh,big,ok\n",
            {},
            {"column_1": "low", "column_2": "big", "column_3": "ok"},
        ),
        ("land,2020\nNO,5\nSE,10\n", {}, {"land": "NO", "2020": 5}),
        (",0\n0,10\n1,25\n", {}, {"column_1": 0, "0": 10}),
        (
            "a,b,,\nAl,x,y,z\nBo,u,v,w\n",
            {},
            {"a": "Al", "b": "x", "column_3": "y", "column_4": "z"},
        ),
        ("price\n1,50\n2,75\n", {}, {"price": Decimal("1.5")}),
        ("tags\na\nb|c\nd|e\nf|g\n", {}, {"tags": "a"}),
        (
            "Title\ny,n\n2020,4\n2021,5\n\nNotes\nOne here\nTwo here\nSource: us\n",
            {},
            {"y": 2020, "n": 4},
        ),
        ("Model,TDS\nBy,Al\n\nt,v\n0,1\n1,2\n", {}, {"t": 0, "v": 1}),
        ("People by state, 2020\nstate,n\nOhio,11\nUtah,3\n", {}, {"state": "Ohio", "n": 11}),
        ('"a",   "b"\n"x,y",    "z"\n', {}, {"a": "x,y", "b": "z"}),
        ("id,s\n1,'Lee, A'\n2,'Ray, B'\n", {}, {"id": 1, "s": "Lee, A"}),
        ("p\tn\nC:\\temp\\new\t\\N\nD:\\bin\t2\n", {}, {"p": "C:\\temp\\new"}),
        ("n,kind,m\n" + '8,"a|b",9\n' * 150, {}, {"n": 8, "kind": "a|b", "m": 9}),
        ("n,kind,m\n" + "8,a|b,9\n" * 150, {}, {"n": 8, "kind": "a|b", "m": 9}),
        ("'a' 'b'\n1 2\n", {}, {"a": 1, "b": 2}),
        ('"","16","18"\n"x",14,20\n', {}, {"column_1": "x", "16": 14, "18": 20}),
        ("Id: 7\n\nk,v,\nx,1\ny,2\n", {}, {"k": "x", "v": 1}),
        ('id,s\n1,"a;b\nc;d\ne;f"\n', {}, {"id": 1, "s": "a;b\nc;d\ne;f"}),
        ("id,s\n" + ('1,"' + "a, b; c\n" * 500 + '"\n') * 3, {}, {"id": 1, "s": "a, b; c\n" * 500}),
        ("Rent,2000\nTea,3\nJam,2\n", {}, {"column_1": "Rent", "column_2": 2000}),
        (
            "Al,open,5\nBo,31,6\nCy,20,7\n",
            {},
            {"column_1": "Al", "column_2": "open", "column_3": 5},
        ),
        ("size,36,38,40\nred,3,4,9\nblue,1,0,2\n", {}, {"size": "red", "36": 3, "38": 4, "40": 9}),
        ("// a,b,c\n// d,e,f\nk,v\na,1\n", {}, {"k": "a", "v": 1}),
        ("a\tb\n1\t5\tx\n2\t6\ty\n", {}, {"column_1": 1, "a": 5, "b": "x"}),
        ("id,v\n" + "1,a,\n" * 4 + "2,b,c\n", {}, {"id": 1, "v": "a"}),
        ("Al\nBo,5\nCy,6\n", {}, {"column_1": "Al"}),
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


def test_layout_is_not_settled_by_a_file_without_rows(project):
    project.load("a.csv", "Sales\n")
    project.append("a.csv", "id,s\n1,a\n2,b\n")
    assert "rewritten" not in project.sync()
    assert project.ids() == [1, 2]


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("# a\n# b\n# c, d\n\nk,v\nx,1\n", {}, [{"k": "x", "v": 1}]),
        (
            '"v"\n"oak",21\n"elm",18\n',
            {},
            [{"column_1": "oak", "v": 21}, {"column_1": "elm", "v": 18}],
        ),
        ('"k" "v"\n"a b" 1\n', {}, [{"k": "a b", "v": 1}]),
        ("k,v\nx,1, \ny,2, \n", {}, [{"k": "x", "v": 1}, {"k": "y", "v": 2}]),
        ("k,10,20\nx,TRUE,FALSE\n", {}, [{"k": "x", "10": True, "20": False}]),
        ("1\x01a,b\n2\x01\\N\n", {}, [{"column_1": 1, "column_2": "a,b"}, {"column_1": 2}]),
        ("k§v\nä,ö§1\n", {"delimiter": "§"}, [{"k": "ä,ö", "v": 1}]),
        ("k\x02v\nx\x021\n", {"delimiter": "\\x02"}, [{"k": "x", "v": 1}]),
        (
            'k,v\n1,"{\\"a\\":\\"\\",\\"b\\":\\"\\\\\\"}"\n',
            {},
            [{"k": 1, "v": '{"a":"","b":"\\"}'}],
        ),
        ("k\tv\n1\ta\\\\b\\\tc\n2\t\\N\n", {}, [{"k": 1, "v": "a\\b\tc"}, {"k": 2}]),
        ('k,v\n1,"\\\\srv\\new\\"\n', {}, [{"k": 1, "v": "\\\\srv\\new\\"}]),
        (
            "k\tv\n1\ta\\\\b\n2\t\\N\n",
            {"escape": "none"},
            [{"k": 1, "v": "a\\\\b"}, {"k": 2, "v": "\\N"}],
        ),
    ],
)
def test_table_is_found_in_any_dialect(project, text, options, rows):
    project.configure(options)
    project.load("a.csv", text)
    assert (project.rows(), project.dead_letters()) == (rows, [])


@pytest.mark.parametrize(
    ("row", "code"), [("2,nut, hex,7,", "surplus_cells"), ("2,7,spare", "missing_cells")]
)
def test_row_whose_values_have_moved_is_a_dead_letter(project, row, code):
    project.load("a.csv", f"id,name,qty,note\n1,bolt,5,new\n{row}\n3,pin,9,\n4,cap\n")
    assert project.ids() == [1, 3, 4]
    assert [(own["record"], own["failure_code"]) for own in project.dead_letters()] == [(row, code)]


@pytest.mark.parametrize("pipeline", [{}, TINY_STEPS])
@pytest.mark.parametrize(
    "line",
    [
        "id;name;qty",
        "(2 rows)",
        ";Total;1.207,5",
        "All;;1.207,5",
        "Summe;;1.207,50",
        "Source: us",
        "# end",
        "=====",
        "(2 Zeilen)",
        ";总计;1.207,5",
    ],
)
def test_line_that_is_no_record_is_skipped_and_quoted(project, line, pipeline):
    project.configure(**pipeline)
    assert f'"{line}"' in project.load("a.csv", f"id;name;qty\n1;bolt;1.200\n2;nut;7,5\n{line}\n")
    assert (project.ids(), project.dead_letters()) == ([1, 2], [])
    assert project.types()["qty"] == "double"


@pytest.mark.parametrize(
    "text",
    [
        "firm,staff\nShell,90\nBP,70\nTotal,100\n",
        "firm,town,price\nShell,Lyon,1.79\nTotal,Nice,1.79\n",
        "film,n\nAlien,1\nHeat,1\nTotal Recall,2\nUp,5\n",
        "size,n\n8,1\n9,1\nXL,2\n10,5\n",
        "age,n\n18,4\n19,5\nnot stated,\n",
        "item,n\nColgate,1\nColgate Total,1\n",
        "item,cost\nTea,2.50\nCake,4.00\nDim Sum,6.50\nRice,3.00\n",
    ],
)
def test_record_that_only_resembles_a_total_or_a_footer_stays(project, text):
    assert project.load("a.csv", text) == ""
    assert len(project.rows()) == text.count("\n") - 1


def test_total_of_a_ledger_that_balances_is_no_record(project):
    rows = "2026-01-05,a,120.50\n2026-01-05,b,-120.40\n2026-01-06,c,-0.10\n"
    assert "total row" in project.load("a.csv", f"date,account,amount\n{rows}Total,,0.00\n")
    assert (len(project.rows()), project.types()["date"]) == (3, "date")


@pytest.mark.parametrize("end", ["", "Total,,0.00\n"])
@pytest.mark.parametrize("title", ["Payables\nPeriod: March\n\n", "Open payables,,\n"])
def test_report_of_a_day_with_no_records_lands_none(project, title, end):
    project.write("a.csv", f"{title}id,account,amount\n{end}")
    project.load("b.csv", f"{title}id,account,amount\n1,a,2.5\n")
    assert (project.ids(), list(project.types())) == ([1], ["id", "account", "amount"])


def test_escapes_are_noticed_past_the_sample(project):
    project.load("a.tsv", "id\tp\tq\n" + "1\ta\tb\n" * 150 + "2\tx\\\\y\t\\N\n")
    assert project.rows()[-1] == {"id": 2, "p": "x\\y"}


def test_email_in_the_column_of_names_has_moved(project):
    project.load("a.csv", "id,name,email,city\n1,Al,al@x.org,Rome\n2,bo@x.org,Oslo\n")
    assert (project.ids(), len(project.dead_letters())) == ([1], 1)


def test_subtotals_and_a_total_far_down_are_found(project):
    project.configure(buffer_threshold_bytes=50_000)
    rows = "".join(f"item {n},3\n" for n in range(20_000))
    project.write("a.csv", f"name,qty\n{rows}Total,60000\n")
    project.write("c.csv", "region,name,qty\nN,a,1\nN,b,2\nN Total,,3\nS,a,4\nS Total,,4\n")
    project.load("b.csv", "name,qty\na,1\nb,2\nSubtotal,3\nc,4\nd,5\nSubtotal,9\nTotal,12\n")
    assert sum(row["qty"] for row in project.rows()) == 60_019


@pytest.mark.parametrize("is_one_sync", [True, False])
@pytest.mark.parametrize("later", ["Bo,Oslo\nCy,Bern\n", "Bo,Oslo\n", ",Oslo\nCy,Bern\n"])
def test_later_file_of_plain_words_does_not_lose_its_first_row(project, is_one_sync, later):
    (project.write if is_one_sync else project.load)("a.csv", "name,city\nAl,Rome\n")
    project.write("b.csv", later)
    project.write("c.csv", "Name,Town\nDi,Graz\n")
    assert "b.csv" in (said := project.sync(code=1)) and "a header or a record" in said
    assert [row["name"] for row in project.rows()] == ["Al", "Di"]
    project.load("b.csv", "name,city\n" + later)
    assert "Oslo" in [row.get("city") for row in project.rows()]


@pytest.mark.parametrize("first", ["bo,email,none", "bo,fax,none,", "bo,fax,none,red"])
def test_first_row_is_not_lost_for_a_further_cell_or_a_value_that_is_a_name(project, first):
    project.load("a.csv", "customer,channel,email\nal,phone,none\n")
    project.write("b.csv", first + "\ncy,phone,some" + ",blue" * (first.count(",") - 2) + "\n")
    assert '"bo"' in project.sync(code=1)


def test_later_stream_of_plain_words_does_not_lose_its_first_row(project):
    project.configure(connector="Stdin")
    project.sync(input="name,city\nAl,Rome\n")
    assert "a header or a record" in project.sync(input="Bo,Oslo\nCy,Bern\n", code=1)
    assert list(project.types()) == ["name", "city"]


@pytest.mark.parametrize(
    ("later", "source", "pipeline"),
    [
        ("title,author\nDune,Herbert\n", {}, {}),
        ("Name,Author,Shelf\nDune,Herbert,Top\n", {}, {}),
        ("Title,Author\nDune,Herbert\n", {"header": True}, {}),
        ("Name,City\nBo,Oslo\n", {}, {"transform": {"rename_fields": {"name": "a", "city": "b"}}}),
    ],
)
def test_later_header_that_shows_itself_is_taken(project, later, source, pipeline):
    project.configure(source, **pipeline)
    project.load("a.csv", "name,city\nAl,Rome\n")
    project.load("b.csv", later)
    assert len(project.rows()) == 2
