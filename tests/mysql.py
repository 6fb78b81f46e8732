"""Real MySQL and MariaDB servers on loopback, and a database of theirs as the project's source."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pymysql
from servers import free_port, launch

PASSWORD = "p@ss 'word\" é"
# What docs/mysql.md says to grant.
PRIVILEGES = "SELECT, LOCK TABLES, REPLICATION SLAVE, REPLICATION CLIENT"


class MysqlServer:
    """`flavor` is "mysql" or "mariadb". `options` follow those that change capture needs."""

    def __init__(self, flavor, *options):
        variable = {"mysql": "MYSQLD", "mariadb": "MARIADBD"}[flavor]
        assert os.environ.get(variable), f"set {variable} to the server, as scripts/test-slow does"
        self.program, self.is_mariadb = Path(os.environ[variable]), flavor == "mariadb"
        self.folder, self.port, self.databases = Path(tempfile.mkdtemp()), free_port(), 0
        self.base, self.options = self.program.parent.parent, options
        libraries = ":".join(map(str, self.base.glob("lib/*-linux-gnu")))
        self.env = {**os.environ, "LD_LIBRARY_PATH": libraries}
        self.install()
        self.start()
        self.sql("CREATE USER loader IDENTIFIED BY %s", PASSWORD)
        self.sql(f"GRANT {PRIVILEGES} ON *.* TO loader")

    def command(self, *options):
        usual = [f"--basedir={self.base}", f"--datadir={self.folder}/data", "--user=root"]
        usual += ["--innodb-flush-log-at-trx-commit=2", "--innodb-buffer-pool-size=32M"]
        if self.is_mariadb:
            usual += [f"--lc-messages-dir={self.base}/share/mysql", "--innodb-log-file-size=8M"]
            usual += [f"--character-sets-dir={self.base}/share/mysql/charsets"]
        return [self.program, "--no-defaults", *usual, f"--log-error={self.folder}/log", *options]

    def install(self):
        if not self.is_mariadb:
            subprocess.run(self.command("--initialize-insecure"), check=True)
            return
        # This is the part of mariadb-install-db that a server needs to start.
        (self.folder / "data").mkdir()
        script = "CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket = NULL;\n"
        for name in ("system_tables", "performance_tables", "system_tables_data"):
            script += (self.base / f"share/mysql/mysql_{name}.sql").read_text()
        bootstrap = self.command("--bootstrap")
        subprocess.run(
            bootstrap, input=script.encode(), env=self.env, check=True, capture_output=True
        )

    def start(self):
        options = ["--bind-address=127.0.0.1", f"--port={self.port}", "--server-id=1"]
        options += [f"--socket={self.folder}/socket", "--log-bin=bin", "--sync-binlog=0"]
        options += ["--binlog-row-metadata=FULL", "--default-time-zone=+05:30"]
        options += ["--character-set-server=utf8mb4"]
        options += ["--binlog-format=ROW" if self.is_mariadb else "--mysqlx=OFF"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = launch(
            self.command(*options, *self.options), self.port, env=self.env, **quiet
        )

    def stop(self, kill=False):
        self.process.kill() if kill else self.process.terminate()
        self.process.wait()

    def close(self):
        self.stop(kill=True)
        shutil.rmtree(self.folder)

    def connect(self, database=None):
        several = pymysql.constants.CLIENT.MULTI_STATEMENTS
        login = {"host": "127.0.0.1", "port": self.port, "user": "root", "database": database}
        start = "SET time_zone = '+00:00'"
        return pymysql.connect(**login, autocommit=True, client_flag=several, init_command=start)

    def sql(self, statements, *values, database=None):
        with self.connect(database) as connection:
            return run(connection, statements, *values)

    @contextlib.contextmanager
    def setting(self, name, value):
        ((before,),) = self.sql(f"SELECT @@GLOBAL.{name}")
        self.sql(f"SET GLOBAL {name} = {value}")
        try:
            yield
        finally:
            self.sql(f"SET GLOBAL {name} = %s", before)


def run(connection, statements, *values):
    """Returns the rows of the last statement."""
    with connection.cursor() as cursor:
        cursor.execute(statements, values or None)
        while cursor.nextset():
            pass
        return list(cursor.fetchall())


class MysqlMirror:
    """A new database as the project's source, and `sink` as a `Database` or a `DuckFile`."""

    def __init__(self, server, sink):
        server.databases += 1
        self.server, self.sink, self.project = server, sink, sink.project
        self.name = f"test_{server.databases}"
        server.sql(f"CREATE DATABASE {self.name}")
        self.project.env["MYSQL_PASSWORD"] = PASSWORD
        self.address = {"host": "127.0.0.1", "port": server.port, "database": self.name}
        self.address |= {"user": "loader", "password": "${MYSQL_PASSWORD}"}

    def read(self, tables="*", pipeline=None, **keys):
        source = self.address | {"tables": tables} | keys
        self.sink.configure(source, connector="Mysql", **(pipeline or {}))

    def follow(self, tables="*", pipeline=None, **keys):
        """Makes the first copy."""
        self.read(tables, pipeline, cdc_mode="snapshot_then_cdc", **keys)
        return self.project.sync()

    def sql(self, statements, *values):
        return self.server.sql(statements, *values, database=self.name)

    def connect(self):
        return self.server.connect(self.name)

    def rows(self, table):
        """The table's rows in the source and in the sink, with the columns that the source has."""
        columns = ", ".join(column for column, *_ in self.sql(f"SHOW COLUMNS FROM {table}"))
        query = f"SELECT {columns} FROM {table}"
        return sorted(self.sql(query), key=repr), sorted(self.sink.sql(query), key=repr)

    def sync(self, *tables):
        """Checks that these tables are then equal in the sink, and returns the warnings."""
        said = self.project.sync()
        for table in tables:
            source, sink = self.rows(table)
            differing = sorted(set(sink) ^ set(source), key=repr)[:6]
            assert sink == source, f"{table}: {differing} {said}"
        return said
