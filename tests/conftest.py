"""Runs the real binary in a scratch project."""

import contextlib
import fcntl
import io
import json
import os
import random
import subprocess
import time
import zipfile
from decimal import Decimal
from pathlib import Path

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from api import api, other_api  # noqa: F401
from aws import Bucket, Lake, Minio, Ministack, Queue
from duck_file import DuckFile
from iceberg import BucketFolder, Folder, Glue, Rest
from kafka import MockCluster, Topic
from mirror import Mirror
from mysql import MysqlServer
from postgres import Database, Server
from servers import Proxy
from sink_list import SinkList
from skiff import Repository
from snowflake_account import Account, Emulator
from sqlserver import SqlServer
from workers import Workers

ROOT = Path(__file__).parent.parent
BINARY = Path(os.environ.get("SKIPPRD", ROOT / "target/debug/skipprd")).resolve()
# Makes a few records span many chunks, windows and commits.
TINY_STEPS = {"buffer_threshold_bytes": 64}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def ids(*numbers):
    return lines(*({"id": number} for number in numbers))


def parquet(columns, **options):
    out = io.BytesIO()
    pq.write_table(pa.table(columns), out, **options)
    return out.getvalue()


def avro(fields, records, **options):
    out = io.BytesIO()
    fields = [{"name": name, "type": kind} for name, kind in fields.items()]
    fastavro.writer(out, {"type": "record", "name": "row", "fields": fields}, records, **options)
    return out.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return out.getvalue()


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def beside_empty_columns(said):
    """What a sync has said, but for the columns that a new file has no value for."""
    return "".join(line for line in said.splitlines(True) if " has no value for " not in line)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


class Project:
    """A folder with one pipeline `p` that reads `in/`."""

    def __init__(self, root):
        self.root = root
        self.processes = []
        self.env = {"PATH": f"{BINARY.parent}:{os.environ['PATH']}"}
        # Whatever goes wrong, no request leaves this machine.
        self.env |= {"AWS_EC2_METADATA_DISABLED": "true", "HOME": str(root)}
        self.env |= {"HTTPS_PROXY": "http://127.0.0.1:1", "NO_PROXY": "127.0.0.1,localhost"}
        (root / "in").mkdir()
        self.configure()

    def configure(
        self, source=None, sink=None, connector="File", sink_connector="File", **pipeline
    ):
        source = {"path": "in", **(source or {})} if connector == "File" else source
        config = {
            "pipelines": {"p": {"data_source": "data_sources.s", **pipeline}},
            "data_sources": {"s": {connector: source}},
        }
        if sink is not None:
            config["pipelines"]["p"]["data_sink"] = "data_sinks.o"
            sink = {"output_dir": "out", **sink} if sink_connector == "File" else sink
            config["data_sinks"] = {"o": {sink_connector: sink}}
        if "deadletter_sink" in pipeline:
            config["deadletter_sinks"] = {"d": {"File": {"output_dir": "dead"}}}
        (self.root / "skippr.yml").write_text(yaml.safe_dump(config))

    def write(self, name, body, mode="wb"):
        path = self.root / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(body.encode() if isinstance(body, str) else body)
        return path

    def append(self, name, body):
        self.write(name, body, "ab")

    def run(self, *args, code=0, env=None, **options):
        options = {"text": True, "timeout": 120, "input": "", "cwd": self.root, **options}
        env = {**self.env, **(env or {})}
        done = subprocess.run([BINARY, *args], env=env, capture_output=True, **options)
        assert done.returncode == code, done.stderr
        assert "panicked" not in str(done.stderr)
        return done

    def start(self, *args, **options):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        options = {"cwd": self.root, "env": self.env, **quiet, **options}
        self.processes.append(subprocess.Popen([BINARY, *args], **options))
        return self.processes[-1]

    def sync(self, *args, **options):
        """Returns the warnings and errors."""
        return self.run("sync", "--once", *args, **options).stderr

    def kill_syncs(self, times, longest):
        """Yields after each kill."""
        rng = random.Random(1)
        for _ in range(times):
            sync = self.start("sync", "--once")
            time.sleep(rng.uniform(0.02, longest))
            sync.kill()
            yield sync.wait()

    def load(self, name, body):
        self.write(name, body)
        return self.sync()

    def rows(self, *args):
        text = self.run("df", "--output", "jsonl", *args).stdout
        rows = (json.loads(line, parse_float=Decimal) for line in text.split("\n") if line)
        return [without_nulls(row) for row in rows]

    def ids(self):
        return [row["id"] for row in self.rows()]

    def wait_for_rows(self, count):
        def landed():
            (own,) = json.loads(self.run("status", "--output", "json").stdout)["pipelines"]
            return own["total_rows"]

        wait_for(lambda: landed() >= count)

    def dead_letters(self):
        return self.rows("--deadletters")

    def types(self):
        (namespace,) = json.loads(self.run("metadata", "show").stdout)["namespaces"]
        return {field["name"]: field["field_type"] for field in namespace["fields"]}

    @contextlib.contextmanager
    def holding_segments(self):
        """As a reader does, so that none is deleted."""
        with (self.root / ".skippr/default/p/readers.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield

    def duckdb(self, query):
        """Reads the sink without skipprd."""
        files = f"read_parquet('{self.root}/out/p/*.parquet', union_by_name = true)"
        return duckdb.sql(query.format(sink=files)).fetchall()


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for process in project.processes:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def postgres():
    server = Server()
    yield server
    server.remove()


@pytest.fixture
def database(postgres, project):
    return Database(postgres, project)


@pytest.fixture
def mirror(postgres, project):
    with contextlib.closing(Mirror(postgres, project)) as mirror:
        yield mirror


@pytest.fixture
def sinks(database):
    return SinkList(database)


@pytest.fixture
def duck_file(project):
    return DuckFile(project)


@pytest.fixture(scope="session")
def mysql():
    """MariaDB starts in a second. tests/slow runs the same tests against MySQL too."""
    with contextlib.closing(MysqlServer("mariadb")) as server:
        yield server


@pytest.fixture(scope="session")
def snowflake():
    emulator = Emulator()
    yield emulator
    emulator.process.kill()
    emulator.process.wait()


@pytest.fixture
def account(snowflake, project):
    return Account(snowflake, project)


@pytest.fixture
def proxy_to():
    with contextlib.ExitStack() as proxies:
        yield lambda port: proxies.enter_context(contextlib.closing(Proxy(port)))


WAREHOUSES = ["database", "duck_file", pytest.param("account", marks=pytest.mark.slow)]


@pytest.fixture(params=WAREHOUSES)
def warehouse(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=[*WAREHOUSES, "iceberg_folder"])
def tables(request):
    """Each sink that can merge. Its `sql` may only query."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio"))
    yield server
    server.stop()


@pytest.fixture(scope="session")
def ministack(tmp_path_factory):
    server = Ministack(tmp_path_factory.mktemp("ministack"))
    yield server
    server.stop()


@pytest.fixture
def bucket(minio, project, proxy_to):
    own = Bucket(minio, project, proxy_to(minio.port))
    own.configure()
    return own


@pytest.fixture
def workers(project, bucket):
    project.env |= {"WAL_STORAGE": "clustered", "SKIPPR_S3_BUCKET": bucket.name}
    project.configure()
    return Workers(project)


@pytest.fixture
def lake(bucket, ministack, proxy_to):
    return Lake(bucket, ministack, proxy_to(ministack.port))


@pytest.fixture
def iceberg_folder(project):
    return Folder(project)


@pytest.fixture
def iceberg_bucket(bucket, minio):
    return BucketFolder(bucket, minio)


@pytest.fixture
def iceberg_rest(project, ministack, proxy_to):
    return Rest(project, ministack, proxy_to(ministack.port))


@pytest.fixture
def iceberg_glue(bucket, minio, ministack, proxy_to):
    return Glue(bucket, minio, ministack, proxy_to(ministack.port))


@pytest.fixture(params=["folder", "bucket", "rest", "glue"])
def iceberg(request):
    return request.getfixturevalue(f"iceberg_{request.param}")


@pytest.fixture
def queue(ministack, project, proxy_to):
    return Queue(ministack, project, proxy_to(ministack.port))


@pytest.fixture
def repository(project):
    return Repository(project, BINARY.with_name("skiff"))


@pytest.fixture
def sqlserver(postgres):
    """It borrows the certificates of the Postgres server."""
    with contextlib.closing(SqlServer(postgres.folder)) as server:
        yield server


@pytest.fixture(scope="session")
def kafka():
    return MockCluster()


@pytest.fixture
def topic(kafka, project):
    return Topic(kafka, project)
