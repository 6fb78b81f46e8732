"""Workbooks that the installed LibreOffice has just saved."""

from datetime import datetime, timedelta

import pytest
from workbooks import CONVERTED, LEDGER_ROWS, by_libreoffice, ledger, workbook


@pytest.mark.parametrize("ending", [*CONVERTED, "xlsm"])
@pytest.mark.parametrize("is_1904", [False, True])
def test_cells_keep_their_meaning(project, ending, is_1904):
    project.load(f"ledger.{ending}", by_libreoffice(ledger(is_1904), ending))
    assert project.rows() == LEDGER_ROWS


@pytest.mark.parametrize("ending", CONVERTED)
def test_workbook_of_a_library_lands_nothing_once_libreoffice_has_saved_it(project, ending):
    start = datetime(2026, 1, 1)
    rows = [[id, id / 7, start + timedelta(seconds=id * 977), f" {id:05}"] for id in range(3000)]
    body = workbook([["id", "share", "at", "code"], *rows])
    assert project.load("book", body) == ""
    assert project.load("book", by_libreoffice(body, ending)) == ""
    assert project.ids() == list(range(3000))
