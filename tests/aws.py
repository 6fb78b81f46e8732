"""MinIO for S3, ministack for the other services, and boto3 to look at both."""

import base64
import contextlib
import io
import os
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import boto3
import pyarrow.parquet as pq
from botocore.config import Config
from servers import free_port, launch

KEY_ID, SECRET, REGION = "test-key", "test-secret-key", "us-east-1"
KMS_KEY = "test-kms-key"
EMPTY_LISTING = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def refusal(code, message="no", status=400):
    return status, {"__type": code, "message": message}


def s3_refusal(code, status, *headers):
    return status, f"<Error><Code>{code}</Code><Message>no</Message></Error>".encode(), *headers


class Server:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def client(self, service):
        keys = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}
        direct = Config(proxies={}, retries={"max_attempts": 10})
        return boto3.client(service, REGION, endpoint_url=self.url, config=direct, **keys)

    def stop(self):
        self.process.kill()
        self.process.wait()


class Minio(Server):
    def __init__(self, folder):
        super().__init__()
        assert os.environ.get("MINIO"), "set MINIO to the server's program, as scripts/test does"
        env = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
        env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        env["MINIO_KMS_SECRET_KEY"] = f"{KMS_KEY}:{base64.b64encode(bytes(32)).decode()}"
        command = [os.environ["MINIO"], "server", folder / "data", "--address", self.url[7:]]
        self.process = launch(command, self.port, env=env, **QUIET)
        self.s3 = self.client("s3")
        self.s3.list_buckets()


class Ministack(Server):
    def __init__(self, folder):
        super().__init__()
        env = {"BIND_HOST": "127.0.0.1", "GATEWAY_PORT": str(self.port), "HOME": str(folder)}
        env |= {"IOT_MTLS_ENABLED": "0", "SFTP_ENABLED": "0", "TMPDIR": str(folder)}
        # Its Iceberg catalog tells clients to find S3 at this host.
        env["MINISTACK_HOST"] = "127.0.0.1"
        command = [Path(sys.executable).with_name("ministack")]
        self.process = launch(command, self.port, env=env, cwd=folder, **QUIET)
        self.sqs, self.glue = self.client("sqs"), self.client("glue")


def sign_in(project):
    project.env |= {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    project.env["AWS_REGION"] = REGION


def new_name():
    return f"t{uuid.uuid4().hex[:12]}"


class Bucket:
    """A new bucket, which the project reaches through `proxy`."""

    def __init__(self, minio, project, proxy):
        self.s3, self.project, self.proxy, self.name = minio.s3, project, proxy, new_name()
        self.s3.create_bucket(Bucket=self.name)
        sign_in(project)
        project.env["AWS_ENDPOINT_URL_S3"] = proxy.url

    def put(self, key, body):
        self.s3.put_object(Bucket=self.name, Key=key, Body=body)

    def get(self, key):
        return self.s3.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self, prefix=""):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    @contextlib.contextmanager
    def holding_first_segment(self):
        """Stalls the sync that first writes rows to its WAL, until the block ends. Gives an event,
        which is set once one has."""
        is_held, may_go = threading.Event(), threading.Event()

        def hold(request):
            if "/segments/" in request.path and request.command == "PUT" and not is_held.is_set():
                is_held.set()
                may_go.wait(60)

        self.proxy.fault = hold
        try:
            yield is_held
        finally:
            may_go.set()

    def as_source(self, source=None, **rest):
        source = {"s3_bucket": self.name, "s3_prefix": "in", **(source or {})}
        self.project.configure(source, connector="S3", **rest)

    def configure(self, sink=None, **pipeline):
        sink = {"s3_bucket": self.name, "s3_prefix": "out", **(sink or {})}
        self.project.configure(sink=sink, sink_connector="S3", **pipeline)

    def rows(self):
        tables = (pq.read_table(io.BytesIO(self.get(key))) for key in self.keys("out/"))
        return [row for table in tables for row in table.to_pylist()]


class Lake:
    """A bucket and a Glue database as the project's Athena sink."""

    def __init__(self, bucket, ministack, proxy):
        self.bucket, self.glue, self.proxy, self.rows = bucket, ministack.glue, proxy, bucket.rows
        self.table_name = {"DatabaseName": bucket.name, "TableName": "p"}
        bucket.project.env["AWS_ENDPOINT_URL"] = proxy.url
        self.configure()

    def configure(self, sink=None, **pipeline):
        name = self.bucket.name
        sink = {"s3_bucket": name, "s3_prefix": "out", "glue_database_name": name, **(sink or {})}
        self.bucket.project.configure(sink=sink, sink_connector="Athena", **pipeline)

    def table(self):
        return self.glue.get_table(DatabaseName=self.bucket.name, Name="p")["Table"]

    def partitions(self):
        pages = self.glue.get_paginator("get_partitions").paginate(**self.table_name)
        return {tuple(own["Values"]): own for page in pages for own in page["Partitions"]}


class Queue:
    """A new queue as the project's source. A run with --once ends after an idle second."""

    def __init__(self, ministack, project, proxy):
        self.sqs, self.project, self.proxy = ministack.sqs, project, proxy
        sign_in(project)
        project.env["AWS_ENDPOINT_URL_SQS"] = proxy.url
        project.env["SKIPPR_RUNTIME_ONCE_IDLE_TIMEOUT_SECONDS"] = "1"
        self.create()

    def create(self, ending="", **attributes):
        self.name = new_name() + ending
        self.url = self.sqs.create_queue(QueueName=self.name, Attributes=attributes)["QueueUrl"]
        self.arn = self.attributes()["QueueArn"]
        self.configure()

    def configure(self, source=None, connector="Sqs", **rest):
        key = "queue_url" if connector == "Sqs" else "sqs_queue_url"
        source = {key: self.url, "mode": "stream", **(source or {})}
        self.project.configure(source, connector=connector, **rest)

    def send(self, *bodies, **each):
        for start in range(0, len(bodies), 10):
            batch = enumerate(bodies[start : start + 10])
            entries = [{"Id": str(at), "MessageBody": body, **each} for at, body in batch]
            self.sqs.send_message_batch(QueueUrl=self.url, Entries=entries)

    def attributes(self):
        return self.sqs.get_queue_attributes(QueueUrl=self.url, AttributeNames=["All"])[
            "Attributes"
        ]

    def counts(self):
        """Visible, and in flight."""
        found = self.attributes()
        return tuple(int(found[f"ApproximateNumberOfMessages{end}"]) for end in ("", "NotVisible"))

    def drain(self):
        deadline = time.monotonic() + 60
        while self.counts() != (0, 0):
            assert time.monotonic() < deadline
            self.project.sync()
