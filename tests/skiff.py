"""Runs the real `skiff` in a scratch repository."""

import json
import subprocess

import duckdb


def toml(header, keys):
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None)
    return f"{header}\n{''.join(lines)}"


class Repository:
    def __init__(self, project, binary):
        self.project, self.binary, self.root = project, binary, project.root / "repo"
        self.output = self.root / "data/out.duckdb"
        self.source = {
            "name": "db",
            "host": "localhost",
            "database": "d",
            "user": "u",
            "password_env": "PASSWORD",
        }
        self.configure()

    def write(self, name, body):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(body.encode() if isinstance(body, str) else body)

    def configure(self, tables=None, checks=None, source=None, top="", output="data/out.duckdb"):
        """A table or a check is its SQL, or that with further keys."""
        text = f"output = {json.dumps(output)}\n{top}\n" + toml(
            "[[sources]]", self.source | (source or {})
        )
        for kind, entries in [
            ("tables", tables or {"t": "SELECT 1 AS id"}),
            ("checks", checks or {}),
        ]:
            for name, own in entries.items():
                sql, keys = own if isinstance(own, tuple) else (own, {})
                self.write(f"{kind}/{name}.sql", sql)
                usual = {
                    "name": name,
                    "query": f"{kind}/{name}.sql",
                    "source": "DB" if kind == "tables" else None,
                }
                text += toml(f"[[{kind}]]", usual | keys)
        self.write("skiff.toml", text)

    def start(self, *args, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = subprocess.Popen(
            [self.binary, *args], cwd=self.root, env=self.project.env, **pipes | options
        )
        self.project.processes.append(process)
        return process

    def run(self, *args, code=0, **options):
        """Returns all that it said."""
        process = self.start(*args, **options)
        said = process.communicate(timeout=120)[0]
        assert process.returncode == code and "panicked" not in said, said
        assert self.project.env.get("PASSWORD", "\0") not in said
        return said

    def json(self, *args, code=0):
        return json.loads(self.run(*args, "--output", "json", code=code, stderr=subprocess.DEVNULL))

    def sql(self, statement):
        with duckdb.connect(self.output, read_only=True) as connection:
            connection.execute("SET TimeZone = 'UTC'")
            return connection.execute(statement).fetchall()

    def described(self, table="t"):
        """Each column's type, and its first value as text."""
        first = self.sql(f"SELECT COLUMNS(*)::text FROM {table} LIMIT 1")
        columns = self.sql(f"DESCRIBE {table}")
        return {own[0]: (own[1], first[0][at] if first else None) for at, own in enumerate(columns)}
