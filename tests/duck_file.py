"""A `.duckdb` file as the project's sink, read with DuckDB's Python client."""

import duckdb


class DuckFile:
    def __init__(self, project):
        self.project, self.path = project, project.root / "lake/main.duckdb"
        self.configure()

    def configure(self, source=None, sink=None, **pipeline):
        sink = {"path": "lake/main.duckdb", **(sink or {})}
        self.project.configure(source, sink, sink_connector="Duckdb", **pipeline)

    def connect(self):
        self.path.parent.mkdir(exist_ok=True)
        return duckdb.connect(self.path)

    def sql(self, statement):
        with self.connect() as connection:
            return connection.execute(statement).fetchall()

    def rows(self):
        with self.connect() as connection:
            return connection.sql("SELECT * FROM p ORDER BY 1").to_arrow_table().to_pylist()
