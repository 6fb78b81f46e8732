"""The real PgBouncer in transaction mode, with one session that all its clients take turns on."""

import os
import tempfile
from pathlib import Path

import psycopg
from postgres import PASSWORD
from servers import free_port, launch


class PgBouncer:
    def __init__(self, database):
        program = os.environ.get("PGBOUNCER")
        assert program, "set PGBOUNCER to the pooler's program, as scripts/test does"
        self.database, self.port = database, free_port()
        owner, folder = database.server.owner, Path(tempfile.mkdtemp(dir=database.server.folder))
        folder.chmod(0o755)
        (folder / "users").write_text('"admin" "{}"\n'.format(PASSWORD.replace('"', '""')))
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={database.server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = plain\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        # Where the package is only unpacked, so are its libraries.
        libraries = ":".join(map(str, Path(program).parent.parent.glob("lib/*-linux-*")))
        # It refuses to run as root.
        command = [program, "-q", *(["-u", owner.pw_name] if owner else []), folder / "ini"]
        self.process = launch(command, self.port, env={"LD_LIBRARY_PATH": libraries})

    def sql(self, statement):
        """As the user's own application would run it."""
        login = {"user": "admin", "password": PASSWORD, "dbname": self.database.name}
        # The pooler itself sets a session's name, and only for a client that gives one.
        login["application_name"] = "shop"
        with psycopg.connect(host="127.0.0.1", port=self.port, autocommit=True, **login) as client:
            cursor = client.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def close(self):
        self.process.kill()
        self.process.wait()
