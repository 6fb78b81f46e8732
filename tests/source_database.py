"""A Postgres database as the project's source."""

import contextlib
import json

from postgres import PASSWORD


class SourceDatabase:
    def __init__(self, database):
        self.database, self.project, self.sql = database, database.project, database.sql
        self.keys, self.pipeline = {}, {}

    def read(self, pipeline=None, **keys):
        """Changes these keys of the source, and keeps the others."""
        self.keys, self.pipeline = self.keys | keys, pipeline or self.pipeline
        source = self.database.address | {"tables": "t"} | self.keys
        self.project.configure(source, connector="Postgres", **self.pipeline)

    def as_plain_role(self):
        """Logs in as a role that can select from the tables, and sees nothing of other sessions."""
        name, password = f"reader_{self.database.name}", PASSWORD.replace("'", "''")
        self.sql(f"""CREATE ROLE {name} LOGIN PASSWORD '{password}';
            DO $$ BEGIN EXECUTE (SELECT format('GRANT SELECT ON %s TO {name}',
                string_agg(tablename, ', ')) FROM pg_tables WHERE schemaname = 'public'); END $$""")
        self.read(user=name)
        return name

    @contextlib.contextmanager
    def transaction(self):
        with self.database.server.connect(self.database.name) as other, other.transaction():
            yield other

    def ids(self, namespace="t"):
        return sorted(row["id"] for row in self.project.rows("--namespace", namespace))

    def count(self):
        (status,) = json.loads(self.project.run("status", "--output", "json").stdout)["pipelines"]
        return status["total_rows"]

    def checkpoint_bytes(self):
        """Of the largest commit in the log."""
        commits = (self.project.root / ".skippr/default/p/commits").iterdir()
        return max(commit.stat().st_size for commit in commits)
