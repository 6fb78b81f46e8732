"""A CSV from Postgres's own COPY goes into a table of the same shape."""

import pytest

COLUMNS = """id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, paid boolean, token uuid,
    host inet, opens time, tags text[], sizes int[], mood mood, price numeric(8,2),
    doubled numeric GENERATED ALWAYS AS (price * 2) STORED, at timestamptz, day date,
    wait interval, doc jsonb, share real, note text"""
ROWS = """(true, gen_random_uuid(), '10.0.0.1', '13:05', '{a,"b c"}', '{1,2}', 'glad', 19.90,
        '2031-05-20 21:34:02.5+02', '2031-05-20', '1 day 02:00', '{"a": [1]}', 0.1, 'x,"y"'),
    (false, NULL, '10.0.0.0/8', '00:00:01.5', '{}', '{NULL}', 'sad', 0,
        'infinity', '-infinity', '3 mons', '[]', 1e-7, ''),
    (NULL, gen_random_uuid(), '::1', NULL, NULL, NULL, NULL, NULL,
        NULL, NULL, NULL, NULL, NULL, NULL)"""


@pytest.mark.parametrize("mode", [{}, {"write_mode": "merge", "primary_key": ["id"]}])
def test_copy_of_a_table_loads_into_its_twin(project, database, mode):
    database.sql(f"""CREATE TYPE mood AS ENUM ('glad', 'sad');
        CREATE TABLE origin ({COLUMNS}); CREATE TABLE p ({COLUMNS});
        ALTER TABLE origin ALTER id RESTART 40;
        INSERT INTO origin (paid, token, host, opens, tags, sizes, mood, price, at, day, wait, doc,
            share, note) VALUES {ROWS}""")
    database.configure(**mode)
    with database.server.connect(database.name) as connection:
        statement = "COPY (TABLE origin) TO STDOUT (FORMAT csv, HEADER)"
        with connection.cursor().copy(statement) as copy:
            project.load("a.csv", b"".join(copy))
    assert project.dead_letters() == []
    as_text = "SELECT t::text FROM {} AS t ORDER BY id"
    assert database.sql(as_text.format("p")) == database.sql(as_text.format("origin"))
    assert [row.get("at_string") for row in project.rows()].count("infinity") == 1


def test_other_spelling_of_a_value_lands_and_one_that_would_be_rounded_does_not(project, database):
    database.sql("CREATE TABLE p (id int, token uuid, opens time(0))")
    token = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"
    project.load("a.csv", f"id,token,opens\n1,{token},13:05\n2,{token},13:05:00.7\n3,none,\n")
    assert database.sql("SELECT token::text, opens::text FROM p") == [(token.lower(), "13:05:00")]
    assert len(project.dead_letters()) == 2
