import subprocess

import pytest
from conftest import TINY_STEPS, wait_for


def orders(*numbers, head=""):
    return f"<orders>{head}\n" + "".join(f'<order id="{n}"/>\n' for n in numbers) + "</orders>\n"


@pytest.mark.parametrize(
    ("xml", "rows"),
    [
        (
            '<r><o id="1"><zip>042</zip></o><o id="2"><zip/></o></r>',
            [{"id": 1, "zip": "042"}, {"id": 2}],
        ),
        ('<r><o id="1"/></r>', [{"id": 1}]),
        ("<o><id>1</id><tag>a</tag><tag>b</tag></o>", [{"id": 1, "tag": ["a", "b"]}]),
        ("<r><n>1</n><n>2</n></r>", [{"n": 1}, {"n": 2}]),
        ('<o id="1"/>\n<o id="2"/>', [{"id": 1}, {"id": 2}]),
        (
            '<?xml version="1.0"?>' + orders(1, 2) + '<?xml version="1.0"?>' + orders(3),
            [{"id": n} for n in (1, 2, 3)],
        ),
        ('<r><o><p c="EUR">1.5</p></o></r>', [{"p": {"c": "EUR", "text": 1.5}}]),
        ('<r><o id="1"><id>2</id></o></r>', [{"id": 1, "id_2": 2}]),
        ("<r><o><s>a <b>c</b> d</s></o></r>", [{"s": "a <b>c</b> d"}]),
        (
            "<r><o><s> a\r\n<!-- x -->&lt;&#xE9;<![CDATA[</o>&]]></s></o></r>",
            [{"s": " a\n<é</o>&"}],
        ),
        ('<r xmlns:d="u"><o xmlns="v"><d:a>1</d:a><b xsi:nil="true"/></o></r>', [{"d_a": 1}]),
        ('<r><c n="1"><c n="2"/></c><c n="3"/></r>', [{"n": 1, "c": {"n": 2}}, {"n": 3}]),
        ('<!DOCTYPE r [<!ENTITY co "A &amp; B">]><r><o s="&co;>"/></r>', [{"s": "A & B>"}]),
        ("<r><o><s>AT&T</s></o></r>", [{"s": "AT&T"}]),
        ("<r>\n</r>", []),
    ],
)
@pytest.mark.parametrize("steps", [{}, TINY_STEPS])
def test_records_and_fields(project, xml, rows, steps):
    project.configure(**steps)
    assert project.load("a.xml", xml) == ""
    assert (project.rows(), project.dead_letters()) == (rows, [])


@pytest.mark.parametrize(
    ("label", "codec"), [("Shift_JIS",) * 2, ("UTF-16",) * 2, ("utf-16", "utf-8")]
)
def test_declared_encoding(project, label, codec):
    project.load("a", f'<?xml version="1.0" encoding="{label}"?><r><o s="東京"/></r>'.encode(codec))
    assert project.rows() == [{"s": "東京"}]


def test_element_that_ever_repeats_is_an_array_everywhere(project):
    project.configure(**TINY_STEPS)
    once = "<o><i><n>1</n></i><t>a</t></o>" * 20
    project.load("a.xml", f"<r>{once}<o><i><n>2</n></i><i><n>3</n></i><t>b</t><t>c</t></o></r>")
    assert project.load("b.xml", f"<r>{once}</r>") == ""
    single = [{"i": [{"n": 1}], "t": ["a"]}] * 20
    assert project.rows() == [*single, {"i": [{"n": 2}, {"n": 3}], "t": ["b", "c"]}, *single]


def test_element_that_repeats_only_after_the_first_load_gets_a_sibling(project):
    project.load("a.xml", "<r><o><t>a</t></o></r>")
    assert "t_json" in project.load("b.xml", "<r><o><t>b</t><t>c</t></o></r>")
    assert project.rows() == [{"t": "a"}, {"t_json": ["b", "c"]}]


def test_child_that_is_no_record_is_named(project):
    assert "<meta>" in project.load("a.xml", orders(1, 2, head="<meta><n>2</n></meta>"))
    assert project.ids() == [1, 2]


def test_record_path_is_suggested_and_a_wrong_one_leaves_the_file_unread(project):
    project.write("a.xml", f"<export><meta/>{orders(1, 2)}</export>")
    assert "record_path: orders/order" in project.run("discover", "-p", "p").stderr
    project.configure({"record_path": "orders/ordr"})
    assert 'did you mean "orders/order"' in project.sync()
    project.configure({"record_path": "orders/order"})
    project.sync()
    assert project.ids() == [1, 2]


@pytest.mark.parametrize(
    "broken",
    [
        "<o><a>1</b></o>",
        "<o><a>1</a>",
        '<o a="1><b/></o>',
        "<o a=1/>",
        "<o><a>1 < 2</a></o>",
        "<o><a>&nbsp;</a></o>",
        'o id="7"/>',
        "</o>",
    ],
)
def test_broken_record_takes_no_neighbour_with_it(project, broken):
    project.load("a.xml", f'<r>\n<o id="1"/>\n{broken}\n<o id="2"></o>\n</r>')
    (letter,) = project.dead_letters()
    assert (letter["record"], letter["line"], letter["failure_code"]) == (broken, 3, "invalid_xml")
    assert project.rows() == [{"id": 1}, {"id": 2}]


def test_external_entity_is_not_opened_and_expansion_is_bounded(project):
    (project.root / "private").write_text("classified")
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 20}">' for n in range(7))
    doctype = f'<!DOCTYPE r [<!ENTITY x SYSTEM "{project.root}/private"><!ENTITY e0 "">{laughs}]>'
    project.load("a.xml", doctype + '<r><o s="&e7;"/><o><s>&x;</s></o><o id="1"/></r>')
    assert project.rows() == [{"id": 1}]
    errors = [letter["error"] for letter in project.dead_letters()]
    assert "expand" in errors[0] and "external" in errors[1]


@pytest.mark.parametrize("shape", ["<o><s>{}</s></o>", "<o><![CDATA[{}]]></o>", '<o s="{}"/>'])
def test_oversized_record_is_passed_over(project, shape):
    project.configure(limits={"record_bytes": 10_000})
    project.load(
        "a.xml", f'<r><o id="1"/><o id="2"/>{shape.format("x" * 5_000_000)}<o id="3"/></r>'
    )
    assert project.ids() == [1, 2, 3]
    assert [letter["failure_code"] for letter in project.dead_letters()] == ["record_too_large"]


def test_records_added_before_the_closing_tag_land_alone(project):
    project.load("a.xml", orders(1))
    assert project.load("a.xml", orders(1, 2, 3)) == ""
    assert project.load("a.xml", orders(4, 5)) == ""
    assert project.ids() == [1, 2, 3, 4, 5]


def test_cut_off_document_is_named_and_loads_once_it_is_whole(project):
    project.write("a.xml", orders(1, 2, 3)[:-20])
    assert "cannot read in/a.xml" in project.sync(code=1)
    project.load("a.xml", orders(1, 2, 3))
    assert project.ids() == [1, 2, 3]


def test_records_of_an_open_stream_land_before_it_ends(project):
    project.configure(connector="Stdin", buffer_threshold_seconds=0)
    sync = project.start("sync", stdin=subprocess.PIPE)
    sync.stdin.write(b'<r>\n<o id="1"/>\n<o id="2"/>\n')
    sync.stdin.flush()
    wait_for(lambda: project.ids() == [1, 2])
    sync.communicate(b'<o id="3"/></r>')
    assert (sync.returncode, project.ids()) == (0, [1, 2, 3])


@pytest.mark.parametrize("steps", [{}, TINY_STEPS])
def test_element_that_ever_has_attributes_is_a_struct_everywhere(project, steps):
    project.configure(**steps)
    plain = "<o><p>1</p><q>a</q></o>" * 10
    project.load("a.xml", f'<r>{plain}<o><p c="EUR">2.5</p><q k="1"/><q>b</q></o></r>')
    assert project.load("b.xml", f"<r>{plain}</r>") == ""
    rows = [{"p": {"text": 1}, "q": [{"text": "a"}]}] * 10
    full = {"p": {"c": "EUR", "text": 2.5}, "q": [{"k": 1}, {"text": "b"}]}
    assert project.rows() == [*rows, full, *rows]


def test_text_is_dropped_with_or_without_attributes(project):
    project.configure(transform={"drop_fields": "mail.text"})
    project.load("a.xml", '<r><o><mail k="w">x</mail></o><o><mail>y</mail></o></r>')
    assert project.rows() == [{"mail": {"k": "w"}}, {"mail": {}}]


def test_attributes_of_the_root_and_a_second_kind_of_record_are_named(project):
    project.write("a.xml", '<r on="x"><a id="1"/><a id="2"/><b id="3"/><b id="4"/></r>')
    done = project.run("sync", "--once")
    assert "attributes on its root" in done.stderr and "guessed:  1 xml records" in done.stdout
    assert [row["element"] for row in project.rows()] == ["a", "a", "b", "b"]


def test_lone_element_with_the_fields_of_the_records_is_one_too(project):
    trades = "<sell><id>1</id></sell><buy><id>2</id></buy><buy><id>3</id></buy>"
    assert "<head>" in project.load("a.xml", f"<r><head><id>9</id><by>x</by></head>{trades}</r>")
    assert [(row["element"], row["id"]) for row in project.rows()] == [
        ("sell", 1),
        ("buy", 2),
        ("buy", 3),
    ]


@pytest.mark.parametrize("is_one_load", [True, False])
def test_file_with_one_record_lands_like_its_neighbours(project, is_one_load):
    document = "<export><made>2031-01-01</made>{}</export>".format
    project.write("b.xml", document("<sale><id>2</id></sale><sale><id>3</id></sale>"))
    if not is_one_load:
        project.sync()
    project.load("a.xml", document("<sale><id>1</id></sale>"))
    assert sorted(project.ids()) == [1, 2, 3]


def test_file_without_the_records_of_its_neighbours_lands_or_is_named(project):
    project.load("a.xml", orders(1, 2))
    project.write("b.xml", "<orders><refund><id>3</id></refund></orders>")
    assert "c.xml has a <made>" in project.load("c.xml", "<orders><made>today</made></orders>")
    assert project.ids() == [1, 2, 3]


def test_lone_element_that_does_not_fit_its_array_goes_to_a_sibling(project):
    project.load("a.xml", "<r><o><q>1</q><q>2</q></o><o><q>3</q></o></r>")
    project.load("b.xml", "<r><o><q>abc</q></o></r>")
    assert project.rows()[-1] == {"q_json": "abc"}
