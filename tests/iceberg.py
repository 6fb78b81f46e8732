"""The places where an Iceberg sink keeps its tables, with pyiceberg and chdb to look at them.

The fixture `iceberg` is each place in turn, and `iceberg_folder`, `iceberg_bucket`, `iceberg_rest`
and `iceberg_glue` are one each. The libraries are imported late, since that takes seconds."""

import contextlib
import functools
import gzip
import json
import os
import re
import uuid

import duckdb
from aws import KEY_ID, REGION, SECRET, new_name
from botocore.exceptions import ClientError

# Neither reader may ask a cloud's instance for a region or for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
VERSION = re.compile(r"v(\d+)(\.gz)?\.metadata\.json")


def chdb_query(sql):
    """Returns a pyarrow table."""
    import chdb

    return chdb.query(sql, "ArrowTable")


def by_id(table):
    rows = table.to_pylist()
    if "id" in table.column_names:
        rows.sort(key=lambda row: (row["id"] is None, row["id"]))
    return rows


def s3_properties(url):
    keys = {"s3.access-key-id": KEY_ID, "s3.secret-access-key": SECRET}
    return {"s3.endpoint": url, "s3.region": REGION, **keys}


class Place:
    """`sink` is the sink's config, and `catalog` is pyiceberg's way to the same tables."""

    namespace = "default"

    def configure(self, source=None, sink=None, **pipeline):
        sink = self.sink | (sink or {})
        self.project.configure(source, sink, sink_connector="Iceberg", **pipeline)

    def sql(self, query):
        """Runs in DuckDB, over the rows that pyiceberg reads."""
        with duckdb.connect() as connection:
            for name in connection.get_table_names(query):
                connection.register(name, self.table(name).scan().to_arrow())
            return connection.execute(query).fetchall()

    def table(self, name="p"):
        """It can be written to, as by another engine."""
        return self.catalog.load_table((self.namespace, name))

    def create_table(self, schema, name="p", **options):
        self.catalog.create_namespace_if_not_exists(self.namespace)
        return self.catalog.create_table((self.namespace, name), schema, **options)

    def rows(self, name="p"):
        return by_id(self.table(name).scan().to_arrow())

    def query_by_chdb(self, sql, name="p"):
        """`{table}` in `sql` stands for the table."""
        table = self.table(name)
        folder = table.location()
        file = table.metadata_location.removeprefix(folder).lstrip("/")
        if folder.startswith("s3://"):
            source = f"icebergS3('{self.s3_url}/{folder[5:]}/', '{KEY_ID}', '{SECRET}'"
        else:
            source = f"icebergLocal('{folder.removeprefix('file://')}/'"
        # With no catalog, chdb finds the latest version by itself.
        if not isinstance(self, FolderPlace):
            source += f", SETTINGS iceberg_metadata_file_path = '{file}'"
        sql = sql.replace("{table}", source + ")")
        # chdb reads local files only below the folder that it runs in.
        with contextlib.chdir(self.project.root):
            return chdb_query(f"{sql} SETTINGS use_iceberg_metadata_files_cache = 0")

    def rows_by_chdb(self, name="p"):
        return by_id(self.query_by_chdb("SELECT * FROM {table}", name))

    def count_by_chdb(self, name="p"):
        """Counts the rows that a scan gives, and not what the metadata claims."""
        query = "SELECT count() AS n FROM {table} WHERE NOT ignore(*)"
        return self.query_by_chdb(query, name)["n"][0].as_py()


class InBucket:
    """A table's files, by their paths within its folder, through `s3`."""

    def key(self, path, name):
        return f"{self.prefix}/{name}/{path}"

    def files(self, name="p"):
        start = self.key("", name)
        listing = self.s3.get_paginator("list_objects_v2")
        pages = listing.paginate(Bucket=self.bucket_name, Prefix=start)
        return [entry["Key"][len(start) :] for page in pages for entry in page.get("Contents", [])]

    def read(self, path, name="p"):
        return self.s3.get_object(Bucket=self.bucket_name, Key=self.key(path, name))["Body"].read()

    def write(self, path, body, name="p", exclusive=False):
        condition = {"IfNoneMatch": "*"} if exclusive else {}
        try:
            key = self.key(path, name)
            self.s3.put_object(Bucket=self.bucket_name, Key=key, Body=body, **condition)
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] in (409, 412):
                raise FileExistsError(path) from error
            raise

    def delete(self, path, name="p"):
        self.s3.delete_object(Bucket=self.bucket_name, Key=self.key(path, name))


class FolderPlace(Place):
    """A place with no catalog service. `warehouse` is its absolute location."""

    @functools.cached_property
    def catalog(self):
        from iceberg_folder_catalog import FolderCatalog

        return FolderCatalog(self)

    def versions(self, name="p"):
        """The paths of the metadata files, by their numbers."""
        found = (
            (VERSION.fullmatch(path.removeprefix("metadata/")), path) for path in self.files(name)
        )
        return dict(sorted((int(match[1]), path) for match, path in found if match))

    def metadata(self, name="p"):
        """The latest version's JSON."""
        *_, path = self.versions(name).values()
        body = self.read(path, name)
        return json.loads(gzip.decompress(body) if ".gz." in path else body)


class Folder(FolderPlace):
    def __init__(self, project, configures=True):
        self.project, self.sink, self.properties = project, {"warehouse": "lake"}, {}
        self.warehouse = f"file://{project.root}/lake"
        if configures:
            self.configure()

    def path(self, path="", name="p"):
        return self.project.root / "lake" / self.namespace / name / path

    def files(self, name="p"):
        root = self.path(name=name)
        walk = os.walk(root)
        return sorted(
            os.path.relpath(f"{at}/{file}", root) for at, _, files in walk for file in files
        )

    def read(self, path, name="p"):
        return self.path(path, name).read_bytes()

    def write(self, path, body, name="p", exclusive=False):
        aside, path = self.project.root / uuid.uuid4().hex, self.path(path, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        aside.write_bytes(body)
        try:
            (os.link if exclusive else os.replace)(aside, path)
        finally:
            aside.unlink(missing_ok=True)

    def delete(self, path, name="p"):
        self.path(path, name).unlink()


class BucketFolder(InBucket, FolderPlace):
    """On MinIO, which the project reaches through `proxy`."""

    def __init__(self, bucket, minio):
        self.project, self.proxy, self.s3, self.s3_url = (
            bucket.project,
            bucket.proxy,
            minio.s3,
            minio.url,
        )
        self.bucket_name, self.prefix = bucket.name, f"lake/{self.namespace}"
        self.warehouse, self.properties = f"s3://{bucket.name}/lake", s3_properties(minio.url)
        self.sink = {"warehouse": self.warehouse}
        self.configure()


class Rest(InBucket, Place):
    """ministack's S3 Tables, which keeps the files too. The project reaches the catalog through
    `proxy`. It expires no snapshot, and tells its clients to delete no file."""

    def __init__(self, project, ministack, proxy):
        self.project, self.proxy, self.s3_url = project, proxy, ministack.url
        self.s3, self.bucket_name, self.prefix = ministack.client("s3"), new_name(), self.namespace
        self.arn = ministack.client("s3tables").create_table_bucket(name=self.bucket_name)["arn"]
        catalog = {"type": "rest", "uri": f"{proxy.url}/iceberg"}
        self.sink = {"warehouse": self.arn, "catalog": catalog}
        self.configure()

    @functools.cached_property
    def catalog(self):
        from pyiceberg.catalog.rest import RestCatalog

        return RestCatalog("rest", uri=f"{self.s3_url}/iceberg", warehouse=self.arn)


class Glue(InBucket, Place):
    """ministack's Glue, which the project reaches through `proxy`, with the files on MinIO."""

    def __init__(self, bucket, minio, ministack, proxy):
        self.project, self.proxy, self.s3, self.s3_url = bucket.project, proxy, minio.s3, minio.url
        self.glue, self.namespace = ministack.glue, bucket.name
        self.bucket_name, self.prefix = bucket.name, f"lake/{self.namespace}.db"
        self.project.env["AWS_ENDPOINT_URL_GLUE"] = proxy.url
        self.sink = {"warehouse": f"s3://{bucket.name}/lake", "catalog": {"type": "glue"}}
        self.sink["table_namespace"] = self.namespace
        self.configure()

    @functools.cached_property
    def catalog(self):
        from pyiceberg.catalog.glue import GlueCatalog

        properties = {"warehouse": self.sink["warehouse"], **s3_properties(self.s3_url)}
        return GlueCatalog("glue", self.glue, **properties)

    def entry(self, name="p"):
        return self.glue.get_table(DatabaseName=self.namespace, Name=name)["Table"]
