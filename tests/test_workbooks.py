"""The cells and the table of a sheet, and workbooks that cannot be read."""

import gzip
import io
import random
import re
from datetime import date, datetime, time
from decimal import Decimal

import pytest
import xlsxwriter
import xlwt
from conftest import zipped
from msoffcrypto.format.ooxml import OOXMLFile
from workbooks import CONVERTED, FIXTURES, LEDGER_ROWS, numbered, with_part, workbook, xlsb

SHEET = "xl/worksheets/sheet1.xml"


def values(project):
    return [{key: own for key, own in row.items() if key != "sheet"} for row in project.rows()]


def by_xlsxwriter(fill, **options):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, options) as book:
        fill(book, book.add_worksheet())
    return out.getvalue()


@pytest.mark.parametrize("ending", CONVERTED)
def test_cells_keep_their_meaning_as_libreoffice_saves_them(project, ending):
    project.configure(sink={})
    project.write("ledger", (FIXTURES / f"ledger.{ending}").read_bytes())
    done = project.run("sync", "--once")
    assert project.rows() == LEDGER_ROWS
    assert "repaired: 1 error cell" in done.stdout
    for note in ("a title", "a total row", "a footer", 'hidden sheet "Rates"'):
        assert note in done.stderr
    query = "SELECT booked_day, booked_at, booked_time, amount_net, paid FROM {sink} LIMIT 1"
    assert project.duckdb(query) == [
        (date(2026, 3, 1), datetime(2026, 3, 1), time(9, 30), 0.3, True)
    ]
    project.run("verify")


@pytest.mark.parametrize(("is_1904", "day"), [(False, "2023-03-15"), (True, "2027-03-16")])
def test_xlsb_is_read_in_both_date_systems(project, is_1904, day):
    rows = [["code", "day", "net", "paid", "rate"], ["0042", (45000,), 0.1 + 0.2, True, "#N/A"]]
    assert project.load("a.xlsb", xlsb(rows, is_1904)) == ""
    assert values(project) == [{"code": "0042", "day": day, "net": Decimal("0.3"), "paid": True}]


def test_serial_numbers_of_1900_skip_its_false_leap_day(project):
    def fill(book, sheet):
        sheet.write_row(0, 0, ["id", "day"])
        for row, serial in enumerate([59, 60, 61, 0], 1):
            sheet.write(row, 0, serial)
            sheet.write(row, 1, serial, book.add_format({"num_format": "dd/mm/yyyy"}))

    project.load("a.xlsx", by_xlsxwriter(fill))
    assert [row.get("day") for row in project.rows()] == ["1900-02-28", "1900-03-01", None]
    assert [own["failure_code"] for own in project.dead_letters()] == ["impossible_date"]


def test_dates_of_1904_are_the_days_that_the_sheet_shows(project):
    def fill(book, sheet):
        sheet.write(0, 0, "day")
        sheet.write(1, 0, date(2026, 3, 1), book.add_format({"num_format": "d mmm yy"}))

    project.load("a.xlsx", by_xlsxwriter(fill, date_1904=True))
    assert values(project) == [{"day": "2026-03-01"}]


@pytest.mark.parametrize(
    "transform", [{}, {"namespace_fields": ["kind"]}, {"drop_fields": ["kind"]}], ids=range(3)
)
def test_text_stays_text_and_numbers_ignore_the_options_for_text(project, transform):
    project.configure({"decimal_separator": ",", "delimiter": ";"}, transform=transform)
    rows = [["zip", "flag", "km", "at", "kind"], ["12345", "true", 1.234, time(8), "p"]]
    rows += [["1e3", "false", "2.5", time(9), "p"], ["1,50", "true", "n/a", None, "p"]]
    project.load("a.xlsx", workbook(rows))
    assert [(row["zip"], row["flag"], row.get("km")) for row in project.rows()] == [
        ("12345", "true", Decimal("1.234")),
        ("1e3", "false", Decimal("2.5")),
        ("1,50", "true", None),
    ]
    assert project.types()["at"].lower() == "time"


def test_dates_that_were_typed_as_text_are_read_by_their_column(project):
    rows = [["day", "km"], ["03/04/2026", 1.234], [date(2026, 4, 5), 1], ["25/04/2026", 2.125]]
    project.load("a.xlsx", workbook(rows))
    assert [(row["day"], str(row["km"])) for row in project.rows()] == [
        ("2026-04-03", "1.234"),
        ("2026-04-05", "1.0"),
        ("2026-04-25", "2.125"),
    ]


@pytest.mark.parametrize("connector", ["File", "Stdin"])
def test_late_time_of_day_makes_its_column_one_of_times(project, connector):
    project.configure(connector=connector, buffer_threshold_bytes=1000)
    body = workbook([["id", "at"], *([id, datetime(2026, 1, 1, id // 299)] for id in range(300))])
    project.write("a.xlsx", body)
    project.write("b.xlsx", workbook(Other=numbered(1), More=[["a", "b"], [1, 2]]))
    project.sync(input=body, text=False)
    assert [row["at"] for row in project.rows("--namespace", "p")[-2:]] == [
        "2026-01-01T00:00:00",
        "2026-01-01T01:00:00",
    ]


def formulas_by_xlsxwriter(*results):
    def fill(book, sheet):
        sheet.write_row(0, 0, ["id", "twice"])
        for row, result in enumerate(results, 1):
            sheet.write(row, 0, row)
            sheet.write_formula(row, 1, f"=A{row + 1}*2", None, result)

    return by_xlsxwriter(fill)


@pytest.mark.parametrize(
    "body", [workbook([["id", "twice"], [1, "=A2*2"]]), formulas_by_xlsxwriter(0)], ids=range(2)
)
def test_formula_with_no_result_is_a_dead_letter(project, body):
    project.load("a.xlsx", body)
    (letter,) = project.dead_letters()
    assert letter["failure_code"] == "formula_without_result" and '"twice"' in letter["error"]
    assert (letter["source_uri"], letter["line"]) == ("in/a.xlsx!/Sheet1", 2)


def test_formula_with_no_result_in_an_ods_file_is_a_dead_letter(project):
    body = (FIXTURES / "ledger.ods").read_bytes()
    result = re.compile(rb'(table:formula="of:=0.1\+0.2").*?</table:table-cell>')
    project.load("a.ods", with_part(body, "content.xml", lambda xml: result.sub(rb"\1/>", xml)))
    assert [(own["failure_code"], own["line"]) for own in project.dead_letters()] == [
        ("formula_without_result", 5)
    ]


@pytest.mark.parametrize("stored", [b"\x03\0\0\0\0\0\xff\xff", bytes(8)], ids=["text", "zero"])
def test_formula_with_no_result_in_an_xls_file_is_a_dead_letter(project, stored):
    book, out = xlwt.Workbook(), io.BytesIO()
    sheets = {"Plain": [[1, 2]], "Sums": [[2, 4], [3, xlwt.Formula("A3*2")], [4, 8]]}
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for number, row in enumerate([["id", "twice"], *rows]):
            for column, value in enumerate(row):
                sheet.write(number, column, value)
    book.save(out)
    project.load("a.xls", out.getvalue().replace(b"\x03\0\0\0\0\0\xff\xff", stored))
    assert project.ids() == [1, 2, 4]
    (letter,) = project.dead_letters()
    assert letter["failure_code"] == "formula_without_result" and '"twice"' in letter["error"]
    assert (letter["source_uri"], letter["line"]) == ("in/a.xls!/Sums", 3)


def test_results_that_a_library_was_given_land(project):
    project.load("a.xlsx", formulas_by_xlsxwriter(2, 0))
    assert [row["twice"] for row in project.rows()] == [2, 0]


def test_error_cell_is_a_dead_letter_if_repairs_are_off(project):
    project.configure({"repair": False})
    project.load("a.xlsx", workbook([["id", "rate"], [1, "#REF!"], [2, 5]]))
    assert project.ids() == [2]
    assert [own["failure_code"] for own in project.dead_letters()] == ["error_cell"]


DATA = [["North", 1, 2.5, 3, 4.5], ["South", 5, 6.5, 7, 8.5]]
UNITS = ["Units", "Sum", "Units", "Sum"]
GROUPED = "region q1_units q1_sum q2_units q2_sum"
HEADS = {
    "merged": ([["Region", "Q1", None, "Q2"], [None, *UNITS]], "A1:A2 B1:C1 D1:E1", GROUPED),
    "corner": ([[None, "Q1", None, "Q2"], ["Region", *UNITS]], "B1:C1 D1:E1", GROUPED),
    "unmerged": ([[None, "Q1", None, "Q2"], ["Region", *UNITS]], "", GROUPED),
    "three rows": (
        [["Region", 2026], [None, "Q1", None, "Q2"], [None, *UNITS]],
        "A1:A3 B1:E1 B2:C2 D2:E2",
        GROUPED.replace("q", "2026_q"),
    ),
    "years": (
        [["Region", "Units", None, "Sum"], [None, 2025, 2026, 2025, 2026]],
        "A1:A2 B1:C1 D1:E1",
        "region units_2025 units_2026 sum_2025 sum_2026",
    ),
    "units": (
        [["Region", "Load", "Way", "Age", "Fee"], [None, "kg", "km", None, "EUR"]],
        "",
        "region load_kg way_km age fee_eur",
    ),
    "one unit": ([["Region", *"abcd"], [None, None, "kg"]], "", "region a b_kg c d"),
    "one row": ([["Region", "Q1", None, "Q2"]], "B1:C1 D1:E1", "region q1 q1_2 q2 q2_2"),
    "title": ([["Sales"], ["Region", *"abcd"]], "A1:C1", "region a b c d"),
    "centred title": ([[None, None, "Sales"], ["Region", *"abcd"]], "", "region a b c d"),
}


@pytest.mark.parametrize("head", HEADS)
def test_header_of_merged_cells_or_several_rows_gives_one_name_for_each_column(project, head):
    rows, merged, names = HEADS[head]
    project.load("a.xlsx", workbook([*rows, *DATA], merged=merged.split()))
    assert values(project) == [dict(zip(names.split(), row, strict=True)) for row in DATA]


def test_first_record_of_text_is_not_taken_for_a_second_header(project):
    rows = [["name", "low", "high"], ["Ada", "open", "open"], ["Bo", 1, 2], ["Cy", 3, 4]]
    project.load("a.xlsx", workbook(rows))
    assert [row["name"] for row in project.rows()] == ["Ada", "Bo", "Cy"]


def test_table_with_margins_and_cells_merged_downwards_lands_whole(project):
    rows = [["Stock"], [], [None, None, "shop", "id"], [None, None, "North", 1]]
    rows += [[None, None, None, 2], [None, None, None, 3], [], ["Source: the till"]]
    project.load("a.xlsx", workbook(rows, merged=["C4:C5"]))
    assert values(project) == [{"shop": "North", "id": 1}, {"shop": "North", "id": 2}, {"id": 3}]


def test_number_merged_downwards_counts_once_unless_it_is_a_label(project):
    rows = [["Order", "ClientID", "Invoice no.", "Year", "Postage", "Fee", "Last year", "Item"]]
    rows += [[1001, 7, 55, 2026, 5, 0.5, 80, "pen"], [*[None] * 7, "ink"]]
    project.load("a.xlsx", workbook(rows, merged=[f"{c}2:{c}3" for c in "ABCDEFG"]))
    labels = {"order": 1001, "clientid": 7, "invoice_no": 55, "year": 2026}
    amounts = {"postage": 5, "fee": 0.5, "last_year": 80}
    assert values(project) == [{**labels, **amounts, "item": "pen"}, {**labels, "item": "ink"}]


def test_skip_rows_counts_the_rows_of_the_sheet_and_its_own_sheet_column_stays(project):
    project.configure({"skip_rows": 3})
    project.load("a.xlsx", workbook([[], ["a", "b", "c"], [1, 2, 3], ["id", "Sheet"], [7, "x"]]))
    assert project.rows() == [{"id": 7, "sheet": "x", "sheet_2": "Sheet1"}]


def test_dead_letter_names_sheet_and_row_and_lands_on_retry(project):
    project.configure(columns={"fee": "long"})
    rows = [["Fees"], [], ["code", "fee"], ["two\nlines", 1], [], ["007", 2.5]]
    project.load("a.xlsx", workbook(**{"2026-03-01": rows}))
    (letter,) = project.dead_letters()
    assert (letter["source_uri"], letter["line"]) == ("in/a.xlsx!/2026-03-01", 6)
    project.configure(columns={"fee": "double"})
    project.run("deadletters", "retry")
    assert project.rows()[1:] == [{"code": "007", "fee": Decimal("2.5"), "sheet": "2026-03-01"}]
    assert project.types()["sheet"].lower() == "string"


def test_cell_beside_a_long_table_is_not_lost(project):
    rows = [[None, *row] for row in numbered(*range(1200))]
    rows[-1][0], rows[-2] = "left", [*rows[-2], "right"]
    project.load("a.xlsx", workbook(rows))
    assert [own["record"] for own in project.dead_letters()] == [
        '1198,"item 1198","right"',
        '1199,"item 1199","left"',
    ]


@pytest.mark.parametrize("after_row", [b"", b'<!-- <row r="1"><c><v>0</v></c></row> -->'])
def test_large_sheet_keeps_the_order_of_its_rows(project, after_row):
    def fill(book, sheet):
        for number, row in enumerate(numbered(*range(3000))):
            sheet.write_row(number, 0, row)
        book.add_worksheet().write_column(0, 0, ["id", 3000])

    # White space makes the sheet large enough to be parsed on several cores.
    end = b"</row>" + b" " * 2000 + after_row
    project.configure(sink={})
    body = with_part(by_xlsxwriter(fill), SHEET, lambda xml: xml.replace(b"</row>", end))
    assert project.load("a.xlsx", body) == ""
    assert project.duckdb("SELECT id, item FROM {sink}") == [
        (id, f"item {id}") for id in range(3000)
    ]
    assert project.rows("--namespace", "p_sheet2") == [{"id": 3000, "sheet": "Sheet2"}]
    project.write("b.xlsx", with_part(body, SHEET, lambda xml: xml[: xml.index(b"</sheetData>")]))
    assert "cut off or damaged" in project.sync(code=1)


def test_workbook_is_read_from_archives_and_lock_files_are_left_alone(project):
    project.write("a.xlsx.gz", gzip.compress(workbook(numbered(1))))
    project.write("b.zip", zipped({"b.xlsm": workbook(numbered(2)), "~$b.xlsm": b"\5x\0"}))
    project.write("~$a.xlsx", b"\5x\0")
    project.write(".~lock.a.xlsx#", ",x,")
    assert project.sync() == ""
    assert project.ids() == [1, 2]


def test_workbook_is_read_from_a_bucket(project, bucket):
    bucket.put("in/a.xlsx", workbook(A=numbered(1), B=numbered(2)))
    bucket.as_source({"sheets": ["b"]})
    assert project.sync() == ""
    assert project.ids() == [2]


def test_workbook_in_a_message_is_a_dead_letter(project, topic):
    topic.send(workbook(numbered(1)))
    topic.configure()
    project.sync()
    (letter,) = project.dead_letters()
    assert letter["failure_code"] == "unreadable_message" and "a workbook" in letter["error"]


def encrypted():
    out = io.BytesIO()
    OOXMLFile(io.BytesIO(workbook(numbered(*range(200))))).encrypt("secret", out)
    return out.getvalue()


def edited_xlsx(old, new):
    return with_part(workbook(numbered(1)), SHEET, lambda xml: xml.replace(old, new, 1))


def edited_ods(path, old, new):
    body = (FIXTURES / "ledger.ods").read_bytes()
    return with_part(body, path, lambda xml: xml.replace(old, new, 1))


def xls_of_one_long_text():
    book = xlwt.Workbook()
    sheet, text, out = book.add_sheet("A"), "€" * 30_000, io.BytesIO()
    for cell in range(20_000):
        sheet.write(cell // 100, cell % 100, text)
    book.save(out)
    return out.getvalue()


REPEATED = (
    b'<table:table-row table:number-rows-repeated="%d"><table:table-cell office:value-type="string"'
    b' table:number-columns-repeated="999"><text:p>%s</text:p></table:table-cell></table:table-row>'
)
ROW = b"<table:table-row "
END = b"</manifest:manifest>"
UNREADABLE = {
    "encrypted xlsx": (encrypted, "an encrypted workbook"),
    "encrypted ods": (
        lambda: edited_ods("META-INF/manifest.xml", END, b"<manifest:encryption-data/>" + END),
        "an encrypted workbook",
    ),
    "cut off": (lambda: workbook(numbered(1))[:-900], "cut off or damaged"),
    "cut off xls": (lambda: (FIXTURES / "ledger.xls").read_bytes()[:3000], "cut off or damaged"),
    "broken sheet": (lambda: edited_xlsx(b"</sheetData>", b"<c"), "cut off or damaged"),
    "long text": (lambda: edited_xlsx(b"<v>", b"<v>" + b" " * 20_000_000), "limit of 16 MiB"),
    "many cells": (
        lambda: edited_ods("content.xml", ROW, REPEATED % (999_999, b"x") + ROW),
        "20000000 cells",
    ),
    "copied text": (xls_of_one_long_text, "unpacks to over"),
    "much text": (
        lambda: edited_ods("content.xml", ROW, REPEATED % (999, b"x" * 999) + ROW),
        "unpacks to over",
    ),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_workbook_that_cannot_be_read_is_named_with_the_cause(project, kind):
    make, cause = UNREADABLE[kind]
    project.write("bad", make())
    project.write("good.xlsx", workbook(numbered(7)))
    errors = project.sync(code=1)
    assert "cannot read in/bad" in errors and cause in errors
    assert project.ids() == [7]


def test_declared_size_of_a_sheet_does_not_count(project):
    project.load("a.xlsx", edited_xlsx(b'ref="A1:B2"', b'ref="A1:XFD1048576"'))
    assert project.ids() == [1]


@pytest.mark.slow
def test_zip_bomb_is_refused(project):
    project.write("a.xlsx", edited_xlsx(b"</sheetData>", b"<a/>" * 100_000_000 + b"</sheetData>"))
    assert "unpacks to over" in project.sync(code=1)


def test_random_damage_never_panics(project):
    rng = random.Random(1)

    def damaged(body):
        body = bytearray(body)
        for _ in range(3):
            body[rng.randrange(len(body))] = rng.choice(b'\0\xff\x7f09AZ"<')
        return bytes(body)

    parts = {"xlsx": SHEET, "ods": "content.xml", "xlsb": "xl/worksheets/sheet1.bin"}
    bodies = {ending: (FIXTURES / f"ledger.{ending}").read_bytes() for ending in CONVERTED}
    for ending, body in {**bodies, "xlsb": xlsb(numbered(1, 2))}.items():
        for count in range(15):
            own = with_part(body, parts[ending], damaged) if ending in parts else damaged(body)
            project.write(f"{count}.{ending}", own)
    assert "cannot read" in project.sync(code=1)
