"""A transaction and a sweep that are larger than one step of a load."""

import pytest
from test_changes import ChangingTable

ROWS = 210_000


@pytest.mark.parametrize("kind", ["database", "duck_file", "iceberg_folder"])
def test_history_shows_no_row_in_the_middle_of_a_large_transaction(project, request, kind):
    sink = request.getfixturevalue(kind)
    table = ChangingTable(project, sink, write_mode="history")
    table.at = 1_000_000
    for key in range(3):
        table.insert(key, "old", "long")
    table.sync()
    table.at = 2_000_000
    table.update(0, name="for a moment")
    table.update(1, name="for a moment")
    table.delete(2)
    for key in range(3, ROWS):
        table.insert(key, "new", None)
    table.update(0, name="old")
    table.update(1, name="new")
    table.insert(2, "old", "long")
    table.delete(3)
    table.at = 3_000_000
    table.compare_keys(gone=[4])
    table.sync()
    times = ", ".join(f"extract(epoch FROM _skippr_valid_{end})" for end in ("from", "to"))
    assert sink.sql(f"SELECT id, name, body, {times} FROM p WHERE id < 5 ORDER BY 1, 4") == [
        (0, "old", "long", 1, None),
        (1, "old", "long", 1, 2),
        (1, "new", "long", 2, None),
        (2, "old", "long", 1, None),
        (4, "new", None, 2, 3),
    ]
    assert sink.sql("SELECT count(*) FROM p WHERE _skippr_valid_to IS NULL") == [(ROWS - 2,)]
