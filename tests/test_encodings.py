"""A file's encoding is decided once, and never on a guess that is unsure."""

import gzip

import pytest
from conftest import TINY_STEPS

RUSSIAN = "город;товар\nМосква;Хлеб пшеничный\nКазань;Молоко цельное\n"


def test_windows_1252_is_noticed_however_late(project):
    project.load("a.csv", ("size,n\n" + "a,1\n" * 30_000 + "größer,2\n").encode("cp1252"))
    assert project.rows()[-1] == {"size": "größer", "n": 2}


def test_row_that_passes_for_utf8_is_read_as_its_file_is(project):
    project.configure(**TINY_STEPS)
    names = ["JOSÉ’S BAR", *["plain"] * 20, "Crêperie", "Hôtel Été"]
    project.load("a.csv", ("name,n\n" + "".join(f"{name},1\n" for name in names)).encode("cp1252"))
    project.append("a.csv", "Café,2\n".encode("cp1252"))
    project.sync()
    assert [row["name"] for row in project.rows()] == [*names, "Café"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_unsure_file_stops_with_both_readings_and_utf8_beside_it_loads(project, pack):
    project.write("a.csv", pack(RUSSIAN.encode("cp1251")))
    project.write("b.csv", "город;товар\nТверь;Сыр твёрдый\n")
    said = project.sync(code=1)
    assert "город;товар" in said and "ãîðîä" in said and "encoding: windows-1251" in said
    assert [row["город"] for row in project.rows()] == ["Тверь"]
    project.configure({"encoding": "windows-1251"})
    project.load("c.csv", "город;товар\nПермь;Масло сливочное\n")
    assert [row["город"] for row in project.rows()] == ["Тверь", "Москва", "Казань", "Пермь"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,s\n1,Grüße\n2,x@\n3,Köln\n"),
        ("a.jsonl", '{"id":1,"s":"Grüße"}\n{"id":2,"s":"x@"}\n{"id":3,"s":"Köln"}\n'),
    ],
)
def test_damaged_byte_in_utf8_costs_only_its_record(project, name, text):
    project.load(name, text.encode().replace(b"@", b"\xe9"))
    assert [row["s"] for row in project.rows()] == ["Grüße", "Köln"]
    assert [row["failure_code"] for row in project.dead_letters()] == ["invalid_encoding"]


def test_text_with_bytes_that_windows_1252_lacks_is_not_taken_for_it(project):
    project.write("a.csv", "id,city\n1,München\n2,Köln\n".encode("cp850"))
    assert "encoding" in project.sync(code=1)


def test_other_encoding_can_be_named(project):
    project.configure({"encoding": "shift_jis"})
    project.load("a.csv", "市,n\n東京,1\n".encode("shift_jis"))
    assert project.rows() == [{"市": "東京", "n": 1}]
    project.configure({"encoding": "klingon"})
    assert "skippr.yml:2: the encoding is not known" in project.sync(code=1)
