"""Several sinks for the project's pipeline, each read with a client of its own."""

import contextlib

import duckdb
import yaml
from iceberg import Folder


class SinkList:
    """`lake` and `copy` are folders, `pg` is Postgres, `duck` DuckDB and `ice` Iceberg."""

    def __init__(self, database):
        self.database, self.project = database, database.project
        self.iceberg = Folder(self.project, configures=False)
        self.entries = {
            "lake": {"File": {"output_dir": "lake"}},
            "copy": {"File": {"output_dir": "copy"}},
            "pg": {"Postgres": dict(database.address)},
            "duck": {"Duckdb": {"path": "main.duckdb"}},
            "ice": {"Iceberg": self.iceberg.sink},
        }
        self.source, self.pipeline = {"File": {"path": "in"}}, {}

    def use(self, *names, **pipeline):
        """One name is written as text, and not as a list. Earlier keys of the pipeline stay."""
        self.pipeline |= pipeline
        sinks = [f"data_sinks.{name}" for name in names]
        own = {"data_source": "s", "data_sink": sinks[0] if len(sinks) == 1 else sinks}
        config = {"pipelines": {"p": own | self.pipeline}, "data_sources": {"s": self.source}}
        config["data_sinks"] = self.entries
        (self.project.root / "skippr.yml").write_text(yaml.safe_dump(config))

    def select(self, name, columns, table="p"):
        """An empty list if the sink has no such table."""
        root, query = self.project.root, f"SELECT {columns} FROM {table} ORDER BY 1"
        if name == "pg":
            exists = self.database.sql(f"SELECT to_regclass('{table}')") != [(None,)]
            return self.database.sql(query) if exists else []
        if name == "ice":
            return self.iceberg.sql(query)
        with duckdb.connect(root / "main.duckdb" if name == "duck" else ":memory:") as connection:
            if files := [str(path) for path in root.glob(f"{name}/{table}/**/*.parquet")]:
                connection.read_parquet(files, union_by_name=True).create_view(table)
            exists = (table,) in connection.execute("SHOW TABLES").fetchall()
            return connection.execute(query).fetchall() if exists else []

    def ids(self, name, table="p"):
        return [id for (id,) in self.select(name, "id", table)]

    def segments(self):
        return list(self.project.root.glob(".skippr/default/*/segments/*"))

    @contextlib.contextmanager
    def postgres_stopped(self):
        self.database.server.stop("fast")
        try:
            yield
        finally:
            self.database.server.start()
