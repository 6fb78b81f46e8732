"""Makes workbooks for the tests. `python tests/workbooks.py` makes those in fixtures/workbooks."""

import io
import json
import shutil
import struct
import subprocess
import tempfile
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
from conftest import zipped
from openpyxl.utils.datetime import CALENDAR_MAC_1904

FIXTURES = Path(__file__).parent / "fixtures/workbooks"
CONVERTED = ["xlsx", "xls", "ods"]


def workbook(rows=None, *, merged=(), hidden=(), edit=None, **sheets):
    """An xlsx file by openpyxl. `rows` makes one sheet, and the `merged` cells are in the first."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, own in ({"Sheet1": rows} if rows is not None else sheets).items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in own:
            sheet.append(row)
    for cells in merged:
        book.worksheets[0].merge_cells(cells)
    if edit:
        edit(book)
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()


def numbered(*numbers):
    return [["id", "item"], *([number, f"item {number}"] for number in numbers)]


def with_part(body, path, edit):
    """The archive with one part edited."""
    with zipfile.ZipFile(io.BytesIO(body)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    return zipped({**parts, path: edit(parts[path])})


def tables(project):
    """The rows of each namespace."""
    saved = json.loads(project.run("metadata", "show").stdout)["namespaces"]
    return {own["namespace"]: project.rows("--namespace", own["namespace"]) for own in saved}


def ledger(is_1904=False):
    """Has a title, a header of two rows, each kind of cell, a total, a note and a hidden sheet."""
    rows = [
        ["Ledger of the shop"],
        [],
        ["Code", "Booked", None, None, None, "Amount", None, "Paid", "Rate", "Note"],
        [None, "Day", "At", "Time", "Took", "Net", "Gross"],
        ["0042", date(2026, 3, 1), datetime(2026, 3, 1), time(9, 30), timedelta(hours=5)]
        + ["=0.1+0.2", "=F5*2", True, "=1/0", 'a "b",\nc\\'],
        ["1.50", date(1999, 12, 31), datetime(2026, 3, 2, 23, 59, 59), time(0, 0, 1)]
        + [timedelta(hours=36), 1000.125, "=F6*2", False, 1.234, '=IF(1=1,"","x")'],
        ["Total", None, None, None, None, "=SUM(F5:F6)", "=SUM(G5:G6)"],
        [],
        ["Source: the till"],
    ]

    def edit(book):
        if is_1904:
            book.epoch = CALENDAR_MAC_1904

    merged = ["A1:J1", "A3:A4", "B3:E3", "F3:G3", "H3:H4", "I3:I4", "J3:J4"]
    return workbook(March=rows, Rates=numbered(1), merged=merged, hidden=["Rates"], edit=edit)


LEDGER_ROWS = [
    {
        "code": "0042",
        "booked_day": "2026-03-01",
        "booked_at": "2026-03-01T00:00:00",
        "booked_time": "09:30:00",
        "booked_took": "PT18000S",
        "amount_net": Decimal("0.3"),
        "amount_gross": Decimal("0.6"),
        "paid": True,
        "note": 'a "b",\nc\\',
        "sheet": "March",
    },
    {
        "code": "1.50",
        "booked_day": "1999-12-31",
        "booked_at": "2026-03-02T23:59:59",
        "booked_time": "00:00:01",
        "booked_took": "PT129600S",
        "amount_net": Decimal("1000.125"),
        "amount_gross": Decimal("2000.25"),
        "paid": False,
        "rate": Decimal("1.234"),
        "sheet": "March",
    },
]


def by_libreoffice(body, ending):
    """The workbook as LibreOffice saves it, with its formulas calculated."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "book.xlsx").write_bytes(body)
        command = ["soffice", f"-env:UserInstallation=file://{folder}/profile", "--headless"]
        command += ["--convert-to", ending, "--outdir", "out", "book.xlsx"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=300)
        return Path(folder, f"out/book.{ending}").read_bytes()


def xlsb(rows, is_1904=False):
    """The fewest records that make an xlsb file. A tuple is the serial number of a date."""

    def varint(number):
        low, high = number & 127, number >> 7
        return bytes([low | 128]) + varint(high) if high else bytes([low])

    def record(kind, body=b""):
        return varint(kind) + varint(len(body)) + body

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    def cell(column, value):
        start = struct.pack("<II", column, isinstance(value, tuple))
        if value == "#N/A":
            return record(3, start + b"\x2a")
        if isinstance(value, bool):
            return record(4, start + bytes([value]))
        if isinstance(value, str):
            return record(6, start + text(value))
        return record(5, start + struct.pack("<d", value[0] if isinstance(value, tuple) else value))

    sheet = record(0x81) + record(0x94, bytes(16)) + record(0x91)
    for number, row in enumerate(rows):
        sheet += record(0, struct.pack("<I", number) + bytes(13))
        sheet += b"".join(cell(column, value) for column, value in enumerate(row))
    formats = [record(0x2F, struct.pack("<HH", 0, code) + bytes(12)) for code in (0, 14)]
    book = record(0x99, bytes([is_1904]) + bytes(11))
    book += record(0x9C, bytes(8) + text("rId1") + text("Data")) + record(0x90) + record(0x84)
    link = '<Relationship Id="rId1" Target="worksheets/sheet1.bin"/>'
    return zipped(
        {
            "xl/workbook.bin": book,
            "xl/_rels/workbook.bin.rels": f"<Relationships>{link}</Relationships>",
            "xl/styles.bin": record(0x269, struct.pack("<I", 2)) + b"".join(formats),
            "xl/worksheets/sheet1.bin": sheet + record(0x92) + record(0x82),
        }
    )


if __name__ == "__main__":
    assert shutil.which("soffice"), "install LibreOffice"
    for ending in CONVERTED:
        (FIXTURES / f"ledger.{ending}").write_bytes(by_libreoffice(ledger(), ending))
