"""Postgres, MinIO and Kafka on loopback, from the tests' launchers. Each runs for one block."""

import contextlib
import importlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psycopg

from bench.harness.bench import Bench
from bench.harness.checks import expect, wait_until
from bench.harness.project import Connector
from bench.harness.tools import ROOT, use

sys.path.append(str(ROOT / "tests"))


def launcher(name: str) -> Any:
    """A module of tests/, which has no type annotations."""
    return importlib.import_module(name)


def free_port() -> int:
    return int(launcher("servers").free_port())


class Postgres:
    """A server with default settings, apart from `wal_level`."""

    def __init__(self, server: Any, wal_level: str) -> None:
        self.server, self.wal_level = server, wal_level
        self.address = f"host=127.0.0.1 port={server.port} user=admin dbname=postgres"

    def start(self) -> None:
        # These undo the settings of the tests.
        self.server.start("fsync=on", "ssl=off", f"wal_level={self.wal_level}")
        self.connection = psycopg.connect(self.address, autocommit=True)

    def stop(self) -> None:
        self.connection.close()
        self.server.stop("fast")

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        cursor = self.connection.execute(statement)
        return cursor.fetchall() if cursor.description else []

    def settle(self) -> None:
        """So that what came before costs the next run nothing."""
        self.sql("VACUUM ANALYZE")
        self.sql("CHECKPOINT")
        os.sync()

    def checksum(self, table: str) -> tuple[Any, ...]:
        return self.sql(f"SELECT count(*), sum(hashtext(t::text)) FROM {table} AS t")[0]

    def connector(self, **settings: Any) -> Connector:
        login = {"user": "admin", "password": "${PGPASSWORD}", "database": "postgres"}
        return {"Postgres": {"host": "127.0.0.1", "port": self.server.port, **login, **settings}}

    def client(self, program: str, *arguments: str) -> list[str]:
        return [str(self.server.programs / program), "--dbname", self.address, *arguments]

    def psql(self, *arguments: str) -> list[str]:
        return self.client("psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", *arguments)


@contextlib.contextmanager
def postgres(wal_level: str = "replica") -> Iterator[Postgres]:
    use("postgres")
    os.environ["PGPASSWORD"] = launcher("postgres").PASSWORD
    server = launcher("postgres").Server()
    try:
        server.stop("fast")
        database = Postgres(server, wal_level)
        database.start()
        with contextlib.closing(database.connection):
            yield database
    finally:
        server.remove()


@contextlib.contextmanager
def minio(bench: Bench) -> Iterator[tuple[Any, dict[str, str]]]:
    """Gives a boto3 client, and the variables by which skipprd finds the bucket `bench`."""
    use("minio")
    aws = launcher("aws")
    server = aws.Minio(bench.empty_folder("minio"))
    try:
        server.s3.create_bucket(Bucket="bench")
        keys = {"AWS_ACCESS_KEY_ID": aws.KEY_ID, "AWS_SECRET_ACCESS_KEY": aws.SECRET}
        yield server.s3, keys | {"AWS_ENDPOINT_URL": server.url, "AWS_REGION": aws.REGION}
    finally:
        server.stop()


@contextlib.contextmanager
def kafka(bench: Bench) -> Iterator[str]:
    """Gives the address of a broker that has the topic `bench`, with four partitions."""
    use("kafka")
    with contextlib.closing(launcher("kafka").Broker(bench.empty_folder("kafka"))) as broker:
        broker.create("bench")
        yield broker.address


def kcat(broker: str) -> list[str]:
    use("kcat")
    # Where Debian's package is only unpacked, so are its libraries.
    libraries = ":".join(map(str, Path(os.environ["KCAT"]).parent.parent.glob("lib/*-linux-*")))
    return ["env", f"LD_LIBRARY_PATH={libraries}", os.environ["KCAT"], "-b", broker, "-t", "bench"]


def wait_for_port(port: int, process: "subprocess.Popen[bytes]") -> None:
    def is_listening() -> bool:
        expect("the server's exit code", process.poll(), None)
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until("the server listens", is_listening)
