"""A real PostgreSQL server on loopback, with TLS from an authority of its own."""

import copy
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo
from servers import free_port

PASSWORD = "p@ss 'word\" é"


class Server:
    def __init__(self, variable="POSTGRES_BIN"):
        programs = os.environ.get(variable)
        assert programs, f"set {variable} to the folder with initdb, as the test scripts do"
        self.programs, self.folder, self.databases = Path(programs), Path(tempfile.mkdtemp()), 0
        # The server refuses to run as root.
        self.owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        if self.owner:
            os.chown(self.folder, self.owner.pw_uid, self.owner.pw_gid)
        self.port = free_port()
        (self.folder / "password").write_text(PASSWORD)
        login = ["-U", "admin", "-A", "scram-sha-256", "--pwfile", "password"]
        self.run(self.programs / "initdb", "data", "-E", "UTF8", "--no-locale", "-N", *login)
        self.certify("authority", "/CN=authority")
        self.certify("stranger", "/CN=stranger")
        signed = ["-CA", "authority.crt", "-CAkey", "authority.key"]
        leaf = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
        self.certify("data/server", "/CN=localhost", *signed, *leaf)
        self.start()

    def run(self, *command):
        owner = self.owner and {"user": self.owner.pw_uid, "group": self.owner.pw_gid}
        quiet = {"stdout": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}
        subprocess.run(command, cwd=self.folder, check=True, **quiet, **(owner or {}))

    def certify(self, name, subject, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        self.run("openssl", "req", "-x509", "-subj", subject, *key, *files, *options)

    def start(self, *more):
        settings = f"-p {self.port} -h 127.0.0.1 -k '' -c ssl=on -c fsync=off"
        settings += " -c max_prepared_transactions=2 -c wal_level=logical"
        settings += " -c max_replication_slots=50 -c max_wal_senders=50"
        settings += "".join(f" -c {setting}" for setting in more)
        self.run(self.programs / "pg_ctl", "start", "-D", "data", "-l", "log", "-o", settings)

    def copy(self, *options):
        """A second server, from a physical backup. `-R` makes it a replica of this one."""
        other = copy.copy(self)
        other.folder, other.port = Path(tempfile.mkdtemp()), free_port()
        if self.owner:
            os.chown(other.folder, self.owner.pw_uid, self.owner.pw_gid)
        login = make_conninfo(host="127.0.0.1", port=self.port, user="admin", password=PASSWORD)
        backup = [self.programs / "pg_basebackup", "-D", "data", "-c", "fast", "-N", "-d", login]
        other.run(*backup, *options)
        other.start()
        return other

    def stop(self, mode="immediate"):
        self.run(self.programs / "pg_ctl", "stop", "-D", "data", "-m", mode)

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)

    def connect(self, database):
        login = {"user": "admin", "password": PASSWORD, "dbname": database}
        return psycopg.connect(host="127.0.0.1", port=self.port, autocommit=True, **login)


class Database:
    """A new database as the project's sink, read with psycopg."""

    def __init__(self, server, project):
        server.databases += 1
        self.server, self.project, self.name = server, project, f"test_{server.databases}"
        with server.connect("postgres") as connection:
            connection.execute(f"CREATE DATABASE {self.name}")
        project.env["PASSWORD"] = PASSWORD
        self.address = {"host": "127.0.0.1", "port": server.port, "database": self.name}
        self.address |= {"user": "admin", "password": "${PASSWORD}"}
        self.configure()

    def configure(self, source=None, sink=None, **pipeline):
        sink = {**self.address, **(sink or {})}
        self.project.configure(source, sink, sink_connector="Postgres", **pipeline)

    def sql(self, statement):
        with self.server.connect(self.name) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def rows(self):
        with self.server.connect(self.name) as connection:
            connection.row_factory = psycopg.rows.dict_row
            return connection.execute("SELECT * FROM p ORDER BY 1").fetchall()
