"""What `skiff check --offline` refuses and lets pass: the manifest, the paths and the queries."""

import os

import pytest

EVERYDAY = """\
-- Don't DELETE this; /* it */ is reviewed
;WITH recent AS (SELECT TOP (10) PERCENT o.[Order Id], [delete], "set" FROM dbo.[Orders] AS o ORDER BY 1), b (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM b WHERE n < 5) SELECT * FROM recent OPTION (MAXRECURSION 10, USE HINT ('X'));
SELECT DISTINCT TOP 5 WITH TIES total = a + b, N'it''s; DROP' AS 'text' FROM t ORDER BY a
SELECT o.id, x.n FROM o CROSS APPLY (SELECT TOP 1 n FROM l WHERE l.id = o.id) x OUTER APPLY dbo.f(o.id) AS y
SELECT * FROM (SELECT y, q, v FROM s) AS p PIVOT (SUM(v) FOR q IN ([1], [2])) AS pv
SELECT * FROM s UNPIVOT (v FOR q IN (q1, q2)) AS u
SELECT ROW_NUMBER() OVER (PARTITION BY a ORDER BY b DESC), SUM(v) OVER (ORDER BY d ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM t
SELECT CONVERT(varchar(10), d, 120), TRY_CAST(a AS decimal(9, 2)), TRY_CONVERT(int, b), CAST(c AS nvarchar(max)), IIF(a > 1, 1, 0), DATEADD(day, -7, GETDATE()), DATEDIFF(dd, a, b) FROM t
SELECT STRING_AGG(n, ', ') WITHIN GROUP (ORDER BY n), COUNT_BIG(*) FROM t GROUP BY ROLLUP (a, b) HAVING COUNT(*) > 1
SELECT STUFF((SELECT ',' + n FROM t FOR XML PATH(''), TYPE).value('.', 'nvarchar(max)'), 1, 1, '') AS names
SELECT a FROM t ORDER BY a OFFSET 10 ROWS FETCH NEXT 5 ROWS ONLY
SELECT a COLLATE Latin1_General_BIN, d AT TIME ZONE 'UTC', LEFT(a, 2), a % 2, a & 4, ~a, 0x1F, @@ROWCOUNT FROM db.dbo.t INNER HASH JOIN u ON 1 = 1 INNER MERGE JOIN v WITH (INDEX(ix), FORCESEEK) ON a <> b AND a != b
SELECT j.a FROM t CROSS APPLY OPENJSON(t.doc) WITH (a int '$.a') AS j CROSS APPLY STRING_SPLIT(t.tags, ',')
SELECT * FROM (VALUES (1, 'a'), (2, 'b')) AS v (n, s) EXCEPT SELECT n, s FROM db..t
SELECT * FROM t FOR SYSTEM_TIME AS OF '2026-01-01' AS old
SELECT * FROM t FOR SYSTEM_TIME ALL
SELECT * FROM t FOR SYSTEM_TIME BETWEEN '2025-01-01' AND '2026-01-01' AS h WHERE a = 1
SELECT größe, t.key1, value, name, [user], status, type, date, ISNULL(a, 0) x, CASE WHEN a IS NULL THEN 1 ELSE 0 END AS [end] FROM t TABLESAMPLE (10 PERCENT) WHERE a LIKE '[a-c]%' ESCAPE '\\'
SELECT PARSE(a AS date USING 'de-DE'), TRY_PARSE(b AS int), TRIM('x' FROM c), $5.25 AS price FROM t WHERE a !< 3
(SELECT a FROM t) UNION (SELECT a FROM u)
SELECT a, b FROM t GROUP BY GROUPING SETS ((a), (b), ()) UNION SELECT a, b FROM t GROUP BY a, b WITH ROLLUP
SELECT a.x FROM a LEFT JOIN b INNER JOIN c ON (b.x = c.x) ON a.x = b.x JOIN d ON 1 = 1 WHERE a.x > = 1
SELECT geography::Point(1, 2, 4326).STAsText() p, a Sort, b Limit, c start, Interval, Trim, 1e3, CASE WHEN a = 1 THEN 2END x FROM t
WITH XMLNAMESPACES ('urn:x' AS x), c AS (SELECT * FROM CHANGETABLE(CHANGES t, 0) AS ct) SELECT a FROM c ORDER BY a OFFSET 0 ROWS FETCH NEXT (5 * 2) ROWS ONLY
WITH XMLNAMESPACES ('urn:x' AS x) SELECT a FROM t
"""


def test_everyday_sql_passes(repository):
    comment, *queries = EVERYDAY.splitlines()
    repository.configure({f"q{at}": f"{comment}\n{sql}\nGO\n" for at, sql in enumerate(queries)})
    assert repository.json("check", "--offline")["warnings"] == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_management_studio_saves_them_pass(repository, encoding):
    repository.configure({"t": "-- größe\r\nSELECT 1 AS a;\r\n".encode(encoding)})
    repository.write("skiff.toml", (repository.root / "skiff.toml").read_text().encode(encoding))
    repository.run("check", "--offline")


@pytest.mark.parametrize(
    ("kind", "queries"),
    [
        (
            "sqlserver",
            [
                "DELETE FROM t",
                "SELECT 1 DELETE FROM t",
                "SELECT a INTO #x FROM t",
                "EXEC sp_who",
                "sp_who",
                "SELECT 1; SELECT 2",
                "SELECT 1 SELECT 2",
                "WITH x AS (SELECT 1 a) UPDATE t SET a = 1",
                "SELECT 1 SHUTDOWN",
                "SELECT * FROM OPENQUERY(s, 'x')",
                "SELECT NEXT VALUE FOR s",
                "USE other",
                "SELECT $1DELETE FROM t",
                "SELECT 1eDELETE FROM t",
                "SELECT $$ a DELETE FROM t --$$",
                "SELECT 'open",
                "SELECT * FROM",
            ],
        ),
        (
            "postgres",
            [
                "WITH x AS (DELETE FROM t RETURNING *) SELECT * FROM x",
                "SELECT 1 INTO t",
                "SELECT * FROM t FOR UPDATE",
                "COPY t TO STDOUT",
                "SELECT 1; DROP TABLE t",
            ],
        ),
    ],
)
def test_all_that_is_not_one_select_is_refused_at_once_with_its_line(repository, kind, queries):
    repository.configure(
        {f"q{at}": f"-- first\n\n{sql}" for at, sql in enumerate(queries)}, source={"kind": kind}
    )
    errors = repository.json("check", "--offline", code=1)["errors"]
    assert [own["error"].split(": ")[0] for own in errors] == [
        f"tables/q{at}.sql:3" for at in range(len(queries))
    ]


def test_nolock_and_trust_cert_get_a_warning(repository):
    repository.configure({"t": "SELECT a\nFROM t WITH (NOLOCK)"}, source={"trust_cert": True})
    said = repository.run("check", "--offline")
    assert "tables/t.sql:2: NOLOCK" in said and "trust_cert = true lets" in said


@pytest.mark.parametrize(
    "sql", ["DROP TABLE t", "COPY t TO 'x.csv'", "SELECT 1; SELECT 2", "ATTACH 'x'", "", "SELEC 1"]
)
def test_check_must_be_one_select(repository, sql):
    repository.configure(checks={"c": sql})
    assert "checks/c.sql:1" in repository.run("check", "--offline", code=1)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"source": {"name": " "}}, "skiff.toml:4: name is empty"),
        ({"top": '[[sources]]\nname = "DB"'}, 'duplicate name "db"'),
        ({"tables": {"a": "SELECT 1", "b": ("SELECT 1", {"name": "A"})}}, 'duplicate name "A"'),
        ({"tables": {"a": ("SELECT 1", {"source": "dbb"})}}, 'did you mean "db"'),
        ({"source": {"port": 0}}, "1 to 65535"),
        ({"source": {"port": 65536}}, "1 to 65535"),
        ({"source": {"port": "1433"}}, "1 to 65535"),
        ({"source": {"host": None}}, "host is missing"),
        ({"source": {"password_env": "PW=hunter2"}}, "password_env holds an ="),
        ({"source": {"password": "hunter2"}}, "name that in password_env"),
        ({"source": {"trust_crt": True}}, 'did you mean "trust_cert"'),
        ({"top": "password = hunter2"}, "skiff.toml:2: this is not valid TOML"),
        ({"top": "[limits]\nmax_rows = 0"}, "or -1"),
        ({"top": "[limits]\nmax_rows = -2"}, "or -1"),
        ({"top": "[limits]\ntimeout_secs = -1"}, "greater than zero"),
        ({"checks": {"c": ("SELECT 1", {"severity": "fatal"})}}, '"error" or "warn"'),
        ({"output": "/tmp/a.duckdb"}, "absolute path"),
        ({"output": "../a.duckdb"}, "outside the repository"),
        ({"output": "a.db"}, "does not end in .duckdb"),
        ({"tables": {"a": ("", {"query": "skiff.toml"})}}, "does not end in .sql"),
        ({"tables": {"a": ("", {"query": "none.sql"})}}, "is missing"),
    ],
)
def test_fault_in_the_manifest_is_named(repository, settings, said):
    repository.configure(**settings)
    output = repository.run("check", "--offline", code=1)
    assert said in output and "hunter2" not in output


def test_links_may_not_lead_out_and_the_output_is_one_plain_file(repository, project):
    root = repository.root
    project.write("q.sql", "SELECT 1")
    (root / "outside").symlink_to(project.root / "in")
    (root / "inside.sql").symlink_to("tables/t.sql")
    repository.configure({"a": ("", {"query": "inside.sql"})})
    repository.run("check", "--offline")
    repository.write("real.duckdb", "")
    (root / "soft.duckdb").symlink_to("real.duckdb")
    (root / "broken.duckdb").symlink_to(project.root / "none.duckdb")
    os.link(root / "real.duckdb", root / "hard.duckdb")
    (root / "folder.duckdb").mkdir()
    for output, said in [
        ("outside/new/a", "symlink"),
        ("broken", "symlink"),
        ("soft", "not a regular file"),
        ("folder", "not a regular file"),
        ("hard", "hard link"),
    ]:
        repository.configure({"a": ("", {"query": "outside/q.sql"})}, output=f"{output}.duckdb")
        first, second = repository.json("refresh", code=1)["errors"]
        assert said in first["error"] and "symlink" in second["error"]


def test_password_comes_from_the_process_alone(repository):
    repository.write(".env", "PASSWORD=x")
    assert "PASSWORD is not set" in repository.run("check", code=1)


def test_init_writes_a_valid_project_and_nothing_over_a_file(repository):
    repository.write("new/.gitignore", "mine")
    repository.run("init", "--manifest", "new/skiff.toml")
    repository.run("--manifest", "new/skiff.toml", "check", "--offline")
    assert (repository.root / "new/.gitignore").read_text().startswith("mine\n.env\n")
    assert "exists already" in repository.run("init", code=1)
