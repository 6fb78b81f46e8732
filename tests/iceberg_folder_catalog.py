"""Lets pyiceberg read and commit the numbered versions of a table that has no catalog service."""

import gzip

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError
from pyiceberg.io import load_file_io
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.metadata import TableMetadataUtil, new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata


class FolderCatalog(NoopCatalog):
    def __init__(self, place):
        super().__init__("folder", **place.properties)
        self.place, self.io = place, load_file_io(place.properties, place.warehouse)

    def location(self, name):
        return f"{self.place.warehouse}/{self.place.namespace}/{name}"

    def latest(self, name):
        """The highest version's number, location and metadata."""
        versions = self.place.versions(name)
        if not versions:
            raise NoSuchTableError(name)
        path = versions[max(versions)]
        body = self.place.read(path, name)
        metadata = TableMetadataUtil.parse_raw(gzip.decompress(body) if ".gz." in path else body)
        return max(versions), f"{self.location(name)}/{path}", metadata

    def publish(self, name, number, metadata):
        packs = metadata.properties.get("write.metadata.compression-codec") == "gzip"
        path = f"metadata/v{number}{'.gz' * packs}.metadata.json"
        body = metadata.model_dump_json().encode()
        try:
            self.place.write(path, gzip.compress(body) if packs else body, name, exclusive=True)
        except FileExistsError as error:
            raise CommitFailedException(f"{path} exists") from error
        self.place.write("metadata/version-hint.text", str(number).encode(), name)
        return f"{self.location(name)}/{path}"

    def create_namespace_if_not_exists(self, namespace):
        pass

    def create_table(self, identifier, schema, partition_spec=None, properties=None):
        name, properties = identifier[-1], dict(properties or {})
        schema = Catalog._convert_schema_if_needed(schema)
        spec = UNPARTITIONED_PARTITION_SPEC if partition_spec is None else partition_spec
        order, location = UNSORTED_SORT_ORDER, self.location(name)
        self.publish(name, 1, new_table_metadata(schema, spec, order, location, properties))
        return self.load_table(identifier)

    def load_table(self, identifier):
        _, location, metadata = self.latest(identifier[-1])
        return Table(identifier, metadata, location, self.io, self)

    def commit_table(self, table, requirements, updates):
        name = table.name()[-1]
        number, location, base = self.latest(name)
        for requirement in requirements:
            requirement.validate(base)
        metadata = update_table_metadata(base, updates, metadata_location=location)
        location = self.publish(name, number + 1, metadata)
        return CommitTableResponse(metadata=metadata, metadata_location=location)
