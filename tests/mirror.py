"""A Postgres database whose log is followed, and a sink that should equal it."""

import contextlib
import json
import time

import duckdb
import psycopg
from iceberg import Folder
from postgres import Database


class Mirror:
    def __init__(self, server, project, sink_server=None):
        self.project = project
        self.source = Database(server, project)
        self.sink = Database(sink_server or server, project)
        self.sql, self.keys, self.pipeline = self.source.sql, {}, {}
        self.output = ("Postgres", self.sink.address)
        self.follow()

    def follow(self, pipeline=None, **keys):
        """Changes these keys of the source and the pipeline, and keeps the others."""
        self.keys, self.pipeline = self.keys | keys, self.pipeline | (pipeline or {})
        source = {"tables": "public.*", "cdc_mode": "snapshot_then_cdc"} | self.keys
        connector, sink = self.output
        source = self.source.address | source
        self.project.configure(source, sink, "Postgres", connector, **self.pipeline)

    def into(self, connector, **sink):
        self.output = (connector, sink)
        self.follow()

    def sync(self, **options):
        return self.project.sync(**options)

    def start(self, **options):
        """A sync that keeps running."""
        self.follow({"buffer_threshold_seconds": 1})
        return self.project.start("sync", **options)

    @contextlib.contextmanager
    def transaction(self):
        with self.source.server.connect(self.source.name) as other, other.transaction():
            yield other

    def landed(self, query):
        if self.output[0] == "Postgres":
            return self.sink.sql(query)
        if self.output[0] == "Iceberg":
            return Folder(self.project, configures=False).sql(query)
        with duckdb.connect(self.project.root / self.output[1]["path"]) as connection:
            return connection.execute(query).fetchall()

    def both(self, table):
        """The rows of the source and of the sink, in the columns that the source has now."""
        listing = "SELECT quote_ident(attname) FROM pg_attribute WHERE attnum > 0"
        names = self.sql(f"{listing} AND NOT attisdropped AND attrelid = '{table}'::regclass")
        query = f"SELECT {', '.join(name for (name,) in names)} FROM {table}"
        return sorted(self.sql(query), key=repr), sorted(self.landed(query), key=repr)

    def assert_equal(self, *tables):
        for table in tables:
            source, sink = self.both(table)
            assert sink == source, f"{table} has {sink[:20]}, and not {source[:20]}"

    def wait_until_equal(self, *tables):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            with contextlib.suppress(AssertionError, psycopg.ProgrammingError):
                return self.assert_equal(*tables)
            time.sleep(0.1)
        return self.assert_equal(*tables)

    def changes(self, table):
        """Of a sink of files: each row's operation and its first two columns, in order."""
        files = f"read_parquet('{self.project.root}/out/{table}/*.parquet', union_by_name = true)"
        rows = f"SELECT _skippr_operation, * FROM {files} ORDER BY _skippr_order, 2"
        return [row[:3] for row in duckdb.sql(rows).fetchall()]

    def slots(self):
        listing = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
        return [name for (name,) in self.sql(f"{listing} AND NOT temporary")]

    def published(self):
        return [
            name for (name,) in self.sql("SELECT tablename FROM pg_publication_tables ORDER BY 1")
        ]

    def status(self):
        (own,) = json.loads(self.project.run("status", "--output", "json").stdout)["pipelines"]
        return own

    def close(self):
        """A slot would make the server, which other tests share, keep its log."""
        for process in self.project.processes:
            process.kill()
            process.wait()
        own = "FROM pg_replication_slots WHERE database = current_database()"
        self.sql(f"SELECT pg_terminate_backend(active_pid, 10000) {own} AND active")
        self.sql(f"SELECT pg_drop_replication_slot(slot_name) {own} AND NOT temporary")
