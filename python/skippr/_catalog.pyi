"""Made by scripts/stubs.py from the field catalog."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Literal

from skippr._options import DataSink, DataSource, Options, SchemaSink
from skippr._references import DataSinkRef, DataSourceRef, DeadletterSinkRef, EnvRef

__all__ = [
    "Pipeline",
    "Transform",
    "Namespace",
    "Limits",
    "DataSourceFile",
    "DataSourceStdin",
    "DataSourceS3",
    "ObjectStore",
    "DataSourceSqs",
    "DataSourceSns",
    "DataSourceEventbridge",
    "DataSourceKafka",
    "DataSourcePostgres",
    "DataSourceMssql",
    "DataSourceMysql",
    "DataSourceHttpClient",
    "Auth",
    "Paging",
    "Resource",
    "DataSourceHttpServer",
    "Signature",
    "DataSinkFile",
    "DataSinkPostgres",
    "DataSinkDuckdb",
    "DataSinkSnowflake",
    "DataSinkS3",
    "DataSinkAthena",
    "DataSinkIceberg",
    "Catalog",
    "SchemaSinkGlue",
]

class Pipeline(Options):
    """The options of a pipeline.

    data_source: The source, as `data_sources.NAME`.
    data_sink: The sink, as `data_sinks.NAME`, or a list of sinks that each get every row.
        Without one, the WAL is the dataset.
    deadletter_sink: A sink for dead letters, as `deadletter_sinks.NAME`. Without one, the
        WAL keeps them.
    sync_frequency_seconds: The time between two looks at the source, without `--once`.
        Default: 900.
    buffer_threshold_bytes: After the first load, commit at this much input or about 16,000
        files; deliver at this much backlog. Default: 128 MiB.
    buffer_threshold_seconds: Commit a stream's rows, and deliver any rows, when they have
        waited this long. Default: 60.
    forget_deleted_after_days: Drops the progress of a file that has been gone this long; if
        it comes back then, it lands again. By default, and with 0, it is kept.
    allow_shrink: `true` lets `replace` from files or streams take an empty input, or remove
        over half of a table. Default: `false`.
    lineage: Adds the columns `_skippr_source` and `_skippr_loaded_at`. Default: `false`.
    transform: Changes to each record, before its types are inferred.
    table: The table or folder in the sink. No two namespaces can share one. Default: the
        namespace.
    write_mode: What new rows do to those in the sink. `merge` and `history` need a SQL or
        Iceberg sink. Default: `append`, but `merge` with `cdc_mode` and such a sink.
    deletes: What a merge does to a row that the source no longer has. Default: `apply` with
        `cdc_mode`, and else `ignore`.
    primary_key: In a merge, the top-level columns that tell rows apart.
    order_by: In a merge, the columns whose greatest values win. By default the last record
        does.
    columns: Pinned types by field, such as `amount: decimal(18,2)` or `rider.id: string`.
    on_schema_change: What a new field, or a value that needs a sibling column, does after
        the first load. Default: `evolve`.
    namespaces: Settings for single namespaces, in place of the pipeline's.
    limits: Bounds on the input. A record past one is a dead letter.
    """
    def __init__(
        self,
        *,
        data_source: DataSourceRef,
        data_sink: DataSinkRef | Sequence[DataSinkRef] | None = None,
        deadletter_sink: DeadletterSinkRef | None = None,
        sync_frequency_seconds: int | EnvRef | None = None,
        buffer_threshold_bytes: int | EnvRef | None = None,
        buffer_threshold_seconds: int | EnvRef | None = None,
        forget_deleted_after_days: int | EnvRef | None = None,
        allow_shrink: bool | EnvRef | None = None,
        lineage: bool | EnvRef | None = None,
        transform: Transform | Mapping[str, object] | None = None,
        table: str | PathLike[str] | EnvRef | None = None,
        write_mode: Literal["append", "merge", "replace", "replace_file", "history"]
        | EnvRef
        | None = None,
        deletes: Literal["apply", "mark", "ignore"] | EnvRef | None = None,
        primary_key: Sequence[str] | EnvRef | None = None,
        order_by: Sequence[str] | EnvRef | None = None,
        columns: Mapping[str, str | PathLike[str] | EnvRef] | None = None,
        on_schema_change: Literal["evolve", "dead_letter", "fail"] | EnvRef | None = None,
        namespaces: Mapping[str, Namespace | Mapping[str, object]] | None = None,
        limits: Limits | Mapping[str, object] | None = None,
    ) -> None: ...

class Transform(Options):
    """Changes to each record, before its types are inferred.

    record_field_path: The field that holds the records, such as `data.items`. The rest of
        its document is not kept.
    drop_fields: Fields to leave out, such as `user.password`.
    hash_fields: Fields to replace by their HMAC-SHA256, in hex.
    optional_fields: Paths of `drop_fields` and `hash_fields` that may match nothing, and
        that a header may lack.
    hash_key: The key for `hash_fields`. Another key gives other hashes, so a change stops
        the run.
    rename_fields: New names by field, such as `user.mail: email`.
    inject_fields: Constants to add to each record, such as `region: eu`.
    flatten_events: Makes each nested field a column of its own: `a.b` gives `a_b`. Default:
        `false`.
    namespace_fields: Fields whose values, joined by `_`, name each record's namespace.
    batch_partition_fields: Columns by whose values a sink of files makes folders, such as
        `country=FR`.
    batch_time_fields: Columns of which the first with a time makes folders, such as
        `year=2026/month=12`.
    batch_time_unit: The smallest folder of time. Default: `day`.
    """
    def __init__(
        self,
        *,
        record_field_path: str | PathLike[str] | EnvRef | None = None,
        drop_fields: Sequence[str] | EnvRef | None = None,
        hash_fields: Sequence[str] | EnvRef | None = None,
        optional_fields: Sequence[str] | EnvRef | None = None,
        hash_key: EnvRef | None = None,
        rename_fields: Mapping[str, str | PathLike[str] | EnvRef] | None = None,
        inject_fields: Mapping[str, str | PathLike[str] | float | bool | EnvRef] | None = None,
        flatten_events: bool | EnvRef | None = None,
        namespace_fields: Sequence[str] | EnvRef | None = None,
        batch_partition_fields: Sequence[str] | EnvRef | None = None,
        batch_time_fields: Sequence[str] | EnvRef | None = None,
        batch_time_unit: Literal["year", "month", "day", "hour", "minute"] | EnvRef | None = None,
    ) -> None: ...

class Namespace(Options):
    """Settings for single namespaces, in place of the pipeline's.

    transform: Adds to the pipeline's `transform`, whose dropped and hashed fields stay so.
    table: The table or folder in the sink. No two namespaces can share one. Default: the
        namespace.
    write_mode: What new rows do to those in the sink. `merge` and `history` need a SQL or
        Iceberg sink. Default: `append`, but `merge` with `cdc_mode` and such a sink.
    deletes: What a merge does to a row that the source no longer has. Default: `apply` with
        `cdc_mode`, and else `ignore`.
    primary_key: In a merge, the top-level columns that tell rows apart.
    order_by: In a merge, the columns whose greatest values win. By default the last record
        does.
    columns: Pinned types by field, such as `amount: decimal(18,2)` or `rider.id: string`.
    on_schema_change: What a new field, or a value that needs a sibling column, does after
        the first load. Default: `evolve`.
    """
    def __init__(
        self,
        *,
        transform: Transform | Mapping[str, object] | None = None,
        table: str | PathLike[str] | EnvRef | None = None,
        write_mode: Literal["append", "merge", "replace", "replace_file", "history"]
        | EnvRef
        | None = None,
        deletes: Literal["apply", "mark", "ignore"] | EnvRef | None = None,
        primary_key: Sequence[str] | EnvRef | None = None,
        order_by: Sequence[str] | EnvRef | None = None,
        columns: Mapping[str, str | PathLike[str] | EnvRef] | None = None,
        on_schema_change: Literal["evolve", "dead_letter", "fail"] | EnvRef | None = None,
    ) -> None: ...

class Limits(Options):
    """Bounds on the input. A record past one is a dead letter.

    record_bytes: The size of one record. Default: 64 MiB.
    depth: Levels of nesting in one record. Default: 128.
    columns: Columns in one namespace, counting nested ones. Default: 1,500.
    namespaces: Namespaces in the pipeline. Default: 1,000.
    first_load_bytes: How much input settles the types. Default: 1 GiB.
    """
    def __init__(
        self,
        *,
        record_bytes: int | EnvRef | None = None,
        depth: int | EnvRef | None = None,
        columns: int | EnvRef | None = None,
        namespaces: int | EnvRef | None = None,
        first_load_bytes: int | EnvRef | None = None,
    ) -> None: ...

class DataSourceFile(DataSource):
    """Files on this machine: JSON, delimited text, XML, workbooks, Parquet, Avro or Arrow,
        plain or compressed.

    path: A file, a folder (with all below it) or a glob such as `exports/**/*.csv`.
    include: Read only files that match one of these globs. One with no `/` matches a name
        at any depth.
    exclude: Leave out files and folders that match one of these globs, within zip archives
        too.
    routes: Namespaces, each with the glob of its files, such as `gl: "gl_*.csv"`. A file
        that matches none or two stops.
    namespace_by: One namespace for the pipeline (the default), one per file name, or one
        per top folder. With `routes`, for the files that match none.
    on_rewrite: What a file does that repeats landed records, being rewritten or a copy:
        `stop`, the default, or land whole with `append`.
    sheets: The sheets to read of each workbook, by name or by a glob such as `2026-*`. By
        default all that are not hidden.
    format: How to read every input. By default each one's content decides, with its name as
        a hint.
    encoding: The encoding of text that is not UTF-8, such as `shift_jis`. UTF-16 and
        Windows-1252 are recognised.
    repair: `false` makes a broken record a dead letter, without trying to repair it.
        Default: `true`.
    delimiter: The one character between the cells of delimited text, or `tab`, or its code
        such as `\\x01`. Guessed per file by default.
    infer_types: `false` keeps every delimited cell and XML value as text. Default: `true`.
    quote: What stands around a delimited cell. Guessed per file by default.
    escape: Whether a backslash in a delimited cell escapes the next character. Guessed per
        file by default.
    skip_rows: How many lines stand above the table. Title rows are guessed per file by
        default, unless `header` is `false`.
    header: Whether the table's first row names its columns. Guessed per file by default.
    decimal_separator: What stands before the decimals in delimited cells and XML. Guessed
        per file by default.
    date_format: How dates are written in text, such as `dmy` or `%m/%d/%y`. Guessed per
        file by default.
    record_path: The XML elements that are the records, such as `orders/order`. By default
        the root's repeated children.
    folder_keys: `false` takes no columns from the names of folders, such as `country=FR`.
        Default: `true`.
    """
    def __init__(
        self,
        *,
        path: str | PathLike[str] | EnvRef,
        include: Sequence[str] | EnvRef | None = None,
        exclude: Sequence[str] | EnvRef | None = None,
        routes: Mapping[str, str | PathLike[str] | EnvRef] | None = None,
        namespace_by: Literal["pipeline", "file", "folder"] | EnvRef | None = None,
        on_rewrite: Literal["stop", "append"] | EnvRef | None = None,
        sheets: Sequence[str] | EnvRef | None = None,
        format: Literal["json", "jsonl", "csv", "tsv", "xml", "avro", "parquet", "arrow"]
        | EnvRef
        | None = None,
        encoding: str | PathLike[str] | EnvRef | None = None,
        repair: bool | EnvRef | None = None,
        delimiter: str | PathLike[str] | EnvRef | None = None,
        infer_types: bool | EnvRef | None = None,
        quote: Literal['"', "'", "none"] | EnvRef | None = None,
        escape: Literal["backslash", "none"] | EnvRef | None = None,
        skip_rows: int | EnvRef | None = None,
        header: bool | EnvRef | None = None,
        decimal_separator: Literal[".", ","] | EnvRef | None = None,
        date_format: str | PathLike[str] | EnvRef | None = None,
        record_path: str | PathLike[str] | EnvRef | None = None,
        folder_keys: bool | EnvRef | None = None,
    ) -> None: ...

class DataSourceStdin(DataSource):
    """Records piped to the command. They have no position, so whatever is piped twice lands
        twice.

    format: How to read every input. By default each one's content decides, with its name as
        a hint.
    encoding: The encoding of text that is not UTF-8, such as `shift_jis`. UTF-16 and
        Windows-1252 are recognised.
    repair: `false` makes a broken record a dead letter, without trying to repair it.
        Default: `true`.
    delimiter: The one character between the cells of delimited text, or `tab`, or its code
        such as `\\x01`. Guessed per file by default.
    infer_types: `false` keeps every delimited cell and XML value as text. Default: `true`.
    quote: What stands around a delimited cell. Guessed per file by default.
    escape: Whether a backslash in a delimited cell escapes the next character. Guessed per
        file by default.
    skip_rows: How many lines stand above the table. Title rows are guessed per file by
        default, unless `header` is `false`.
    header: Whether the table's first row names its columns. Guessed per file by default.
    decimal_separator: What stands before the decimals in delimited cells and XML. Guessed
        per file by default.
    date_format: How dates are written in text, such as `dmy` or `%m/%d/%y`. Guessed per
        file by default.
    record_path: The XML elements that are the records, such as `orders/order`. By default
        the root's repeated children.
    folder_keys: `false` takes no columns from the names of folders, such as `country=FR`.
        Default: `true`.
    """
    def __init__(
        self,
        *,
        format: Literal["json", "jsonl", "csv", "tsv", "xml", "avro", "parquet", "arrow"]
        | EnvRef
        | None = None,
        encoding: str | PathLike[str] | EnvRef | None = None,
        repair: bool | EnvRef | None = None,
        delimiter: str | PathLike[str] | EnvRef | None = None,
        infer_types: bool | EnvRef | None = None,
        quote: Literal['"', "'", "none"] | EnvRef | None = None,
        escape: Literal["backslash", "none"] | EnvRef | None = None,
        skip_rows: int | EnvRef | None = None,
        header: bool | EnvRef | None = None,
        decimal_separator: Literal[".", ","] | EnvRef | None = None,
        date_format: str | PathLike[str] | EnvRef | None = None,
        record_path: str | PathLike[str] | EnvRef | None = None,
        folder_keys: bool | EnvRef | None = None,
    ) -> None: ...

class DataSourceS3(DataSource):
    """Objects in a bucket, in any format that a File source reads.

    s3_bucket: The bucket's name.
    s3_prefix: Read only keys that start with this. End it with `/` to mean one folder.
    s3_key: In place of `s3_prefix`: read the object of just this key, or those in the
        folder of that name.
    start_after: Read only keys that sort after this whole key.
    anonymous: `true` sends no credentials, for a public bucket. That is assumed when none
        are found.
    region: Such as `us-east-1`. By default that of `AWS_REGION` or the profile.
    endpoint_url: Another endpoint, such as `http://localhost:4566`. By default
        `AWS_ENDPOINT_URL`, or else AWS.
    role_arn: A role that this connector assumes, with the usual AWS credentials.
    external_id: The external id that the role's trust policy asks for.
    requester_pays: `true` agrees to pay for the requests, as some buckets demand. Default:
        `false`.
    object_store: An S3-compatible store, with keys of its own.
    include: Read only files that match one of these globs. One with no `/` matches a name
        at any depth.
    exclude: Leave out files and folders that match one of these globs, within zip archives
        too.
    routes: Namespaces, each with the glob of its files, such as `gl: "gl_*.csv"`. A file
        that matches none or two stops.
    namespace_by: One namespace for the pipeline (the default), one per file name, or one
        per top folder. With `routes`, for the files that match none.
    on_rewrite: What a file does that repeats landed records, being rewritten or a copy:
        `stop`, the default, or land whole with `append`.
    sheets: The sheets to read of each workbook, by name or by a glob such as `2026-*`. By
        default all that are not hidden.
    format: How to read every input. By default each one's content decides, with its name as
        a hint.
    encoding: The encoding of text that is not UTF-8, such as `shift_jis`. UTF-16 and
        Windows-1252 are recognised.
    repair: `false` makes a broken record a dead letter, without trying to repair it.
        Default: `true`.
    delimiter: The one character between the cells of delimited text, or `tab`, or its code
        such as `\\x01`. Guessed per file by default.
    infer_types: `false` keeps every delimited cell and XML value as text. Default: `true`.
    quote: What stands around a delimited cell. Guessed per file by default.
    escape: Whether a backslash in a delimited cell escapes the next character. Guessed per
        file by default.
    skip_rows: How many lines stand above the table. Title rows are guessed per file by
        default, unless `header` is `false`.
    header: Whether the table's first row names its columns. Guessed per file by default.
    decimal_separator: What stands before the decimals in delimited cells and XML. Guessed
        per file by default.
    date_format: How dates are written in text, such as `dmy` or `%m/%d/%y`. Guessed per
        file by default.
    record_path: The XML elements that are the records, such as `orders/order`. By default
        the root's repeated children.
    folder_keys: `false` takes no columns from the names of folders, such as `country=FR`.
        Default: `true`.
    """
    def __init__(
        self,
        *,
        s3_bucket: str | PathLike[str] | EnvRef,
        s3_prefix: str | PathLike[str] | EnvRef | None = None,
        s3_key: str | PathLike[str] | EnvRef | None = None,
        start_after: str | PathLike[str] | EnvRef | None = None,
        anonymous: bool | EnvRef | None = None,
        region: str | PathLike[str] | EnvRef | None = None,
        endpoint_url: str | PathLike[str] | EnvRef | None = None,
        role_arn: str | PathLike[str] | EnvRef | None = None,
        external_id: str | PathLike[str] | EnvRef | None = None,
        requester_pays: bool | EnvRef | None = None,
        object_store: ObjectStore | Mapping[str, object] | None = None,
        include: Sequence[str] | EnvRef | None = None,
        exclude: Sequence[str] | EnvRef | None = None,
        routes: Mapping[str, str | PathLike[str] | EnvRef] | None = None,
        namespace_by: Literal["pipeline", "file", "folder"] | EnvRef | None = None,
        on_rewrite: Literal["stop", "append"] | EnvRef | None = None,
        sheets: Sequence[str] | EnvRef | None = None,
        format: Literal["json", "jsonl", "csv", "tsv", "xml", "avro", "parquet", "arrow"]
        | EnvRef
        | None = None,
        encoding: str | PathLike[str] | EnvRef | None = None,
        repair: bool | EnvRef | None = None,
        delimiter: str | PathLike[str] | EnvRef | None = None,
        infer_types: bool | EnvRef | None = None,
        quote: Literal['"', "'", "none"] | EnvRef | None = None,
        escape: Literal["backslash", "none"] | EnvRef | None = None,
        skip_rows: int | EnvRef | None = None,
        header: bool | EnvRef | None = None,
        decimal_separator: Literal[".", ","] | EnvRef | None = None,
        date_format: str | PathLike[str] | EnvRef | None = None,
        record_path: str | PathLike[str] | EnvRef | None = None,
        folder_keys: bool | EnvRef | None = None,
    ) -> None: ...

class ObjectStore(Options):
    """An S3-compatible store, with keys of its own.

    type: `r2` needs `endpoint`, and has the region `auto`. Default: `s3`.
    endpoint: The store's URL.
    region: The region that requests are signed for.
    access_key_id: Without it, the AWS credentials are used.
    secret_access_key: The secret of that key.
    path_style: Puts the bucket in the path, and not in the host. Default: `true` with an
        endpoint.
    """
    def __init__(
        self,
        *,
        type: Literal["s3", "r2"] | EnvRef | None = None,
        endpoint: str | PathLike[str] | EnvRef | None = None,
        region: str | PathLike[str] | EnvRef | None = None,
        access_key_id: str | PathLike[str] | EnvRef | None = None,
        secret_access_key: EnvRef | None = None,
        path_style: bool | EnvRef | None = None,
    ) -> None: ...

class DataSourceSqs(DataSource):
    """The bodies of an SQS queue's messages. Each is deleted once it is in the WAL.

    queue_url: The queue's whole URL.
    region: Such as `us-east-1`. By default that of `AWS_REGION` or the profile.
    endpoint_url: Another endpoint, such as `http://localhost:4566`. By default
        `AWS_ENDPOINT_URL`, or else AWS.
    role_arn: A role that this connector assumes, with the usual AWS credentials.
    external_id: The external id that the role's trust policy asks for.
    mode: `batch`, the default, ends once the queue has been empty for 20 seconds. `stream`
        keeps polling.
    batch_size_bytes: Commit and delete at this many bytes of messages, if not before.
        Default: 1,024,000.
    batch_size_seconds: It has no effect.
    format: How to read every input. By default each one's content decides, with its name as
        a hint.
    encoding: The encoding of text that is not UTF-8, such as `shift_jis`. UTF-16 and
        Windows-1252 are recognised.
    repair: `false` makes a broken record a dead letter, without trying to repair it.
        Default: `true`.
    delimiter: The one character between the cells of delimited text, or `tab`, or its code
        such as `\\x01`. Guessed per file by default.
    infer_types: `false` keeps every delimited cell and XML value as text. Default: `true`.
    quote: What stands around a delimited cell. Guessed per file by default.
    escape: Whether a backslash in a delimited cell escapes the next character. Guessed per
        file by default.
    skip_rows: How many lines stand above the table. Title rows are guessed per file by
        default, unless `header` is `false`.
    header: Whether the table's first row names its columns. Guessed per file by default.
    decimal_separator: What stands before the decimals in delimited cells and XML. Guessed
        per file by default.
    date_format: How dates are written in text, such as `dmy` or `%m/%d/%y`. Guessed per
        file by default.
    record_path: The XML elements that are the records, such as `orders/order`. By default
        the root's repeated children.
    folder_keys: `false` takes no columns from the names of folders, such as `country=FR`.
        Default: `true`.
    """
    def __init__(
        self,
        *,
        queue_url: str | PathLike[str] | EnvRef,
        region: str | PathLike[str] | EnvRef | None = None,
        endpoint_url: str | PathLike[str] | EnvRef | None = None,
        role_arn: str | PathLike[str] | EnvRef | None = None,
        external_id: str | PathLike[str] | EnvRef | None = None,
        mode: Literal["batch", "stream"] | EnvRef | None = None,
        batch_size_bytes: int | EnvRef | None = None,
        batch_size_seconds: int | EnvRef | None = None,
        format: Literal["json", "jsonl", "csv", "tsv", "xml", "avro", "parquet", "arrow"]
        | EnvRef
        | None = None,
        encoding: str | PathLike[str] | EnvRef | None = None,
        repair: bool | EnvRef | None = None,
        delimiter: str | PathLike[str] | EnvRef | None = None,
        infer_types: bool | EnvRef | None = None,
        quote: Literal['"', "'", "none"] | EnvRef | None = None,
        escape: Literal["backslash", "none"] | EnvRef | None = None,
        skip_rows: int | EnvRef | None = None,
        header: bool | EnvRef | None = None,
        decimal_separator: Literal[".", ","] | EnvRef | None = None,
        date_format: str | PathLike[str] | EnvRef | None = None,
        record_path: str | PathLike[str] | EnvRef | None = None,
        folder_keys: bool | EnvRef | None = None,
    ) -> None: ...

class DataSourceSns(DataSource):
    """The messages of an SNS topic, through an SQS queue that is subscribed to it.

    topic_arn: The topic, whose name gives the namespace.
    sqs_queue_url: The queue's whole URL.
    region: Such as `us-east-1`. By default that of `AWS_REGION` or the profile.
    endpoint_url: Another endpoint, such as `http://localhost:4566`. By default
        `AWS_ENDPOINT_URL`, or else AWS.
    role_arn: A role that this connector assumes, with the usual AWS credentials.
    external_id: The external id that the role's trust policy asks for.
    mode: `batch`, the default, ends once the queue has been empty for 20 seconds. `stream`
        keeps polling.
    batch_size_bytes: Commit and delete at this many bytes of messages, if not before.
        Default: 1,024,000.
    batch_size_seconds: It has no effect.
    format: How to read every input. By default each one's content decides, with its name as
        a hint.
    encoding: The encoding of text that is not UTF-8, such as `shift_jis`. UTF-16 and
        Windows-1252 are recognised.
    repair: `false` makes a broken record a dead letter, without trying to repair it.
        Default: `true`.
    delimiter: The one character between the cells of delimited text, or `tab`, or its code
        such as `\\x01`. Guessed per file by default.
    infer_types: `false` keeps every delimited cell and XML value as text. Default: `true`.
    quote: What stands around a delimited cell. Guessed per file by default.
    escape: Whether a backslash in a delimited cell escapes the next character. Guessed per
        file by default.
    skip_rows: How many lines stand above the table. Title rows are guessed per file by
        default, unless `header` is `false`.
    header: Whether the table's first row names its columns. Guessed per file by default.
    decimal_separator: What stands before the decimals in delimited cells and XML. Guessed
        per file by default.
    date_format: How dates are written in text, such as `dmy` or `%m/%d/%y`. Guessed per
        file by default.
    record_path: The XML elements that are the records, such as `orders/order`. By default
        the root's repeated children.
    folder_keys: `false` takes no columns from the names of folders, such as `country=FR`.
        Default: `true`.
    """
    def __init__(
        self,
        *,
        topic_arn: str | PathLike[str] | EnvRef,
        sqs_queue_url: str | PathLike[str] | EnvRef,
        region: str | PathLike[str] | EnvRef | None = None,
        endpoint_url: str | PathLike[str] | EnvRef | None = None,
        role_arn: str | PathLike[str] | EnvRef | None = None,
        external_id: str | PathLike[str] | EnvRef | None = None,
        mode: Literal["batch", "stream"] | EnvRef | None = None,
        batch_size_bytes: int | EnvRef | None = None,
        batch_size_seconds: int | EnvRef | None = None,
        format: Literal["json", "jsonl", "csv", "tsv", "xml", "avro", "parquet", "arrow"]
        | EnvRef
        | None = None,
        encoding: str | PathLike[str] | EnvRef | None = None,
        repair: bool | EnvRef | None = None,
        delimiter: str | PathLike[str] | EnvRef | None = None,
        infer_types: bool | EnvRef | None = None,
        quote: Literal['"', "'", "none"] | EnvRef | None = None,
        escape: Literal["backslash", "none"] | EnvRef | None = None,
        skip_rows: int | EnvRef | None = None,
        header: bool | EnvRef | None = None,
        decimal_separator: Literal[".", ","] | EnvRef | None = None,
        date_format: str | PathLike[str] | EnvRef | None = None,
        record_path: str | PathLike[str] | EnvRef | None = None,
        folder_keys: bool | EnvRef | None = None,
    ) -> None: ...

class DataSourceEventbridge(DataSource):
    """The `detail` of EventBridge events, through an SQS queue that a rule targets.

    event_bus_name: The bus, whose name gives the namespace.
    sqs_queue_url: The queue's whole URL.
    region: Such as `us-east-1`. By default that of `AWS_REGION` or the profile.
    endpoint_url: Another endpoint, such as `http://localhost:4566`. By default
        `AWS_ENDPOINT_URL`, or else AWS.
    role_arn: A role that this connector assumes, with the usual AWS credentials.
    external_id: The external id that the role's trust policy asks for.
    mode: `batch`, the default, ends once the queue has been empty for 20 seconds. `stream`
        keeps polling.
    batch_size_bytes: Commit and delete at this many bytes of messages, if not before.
        Default: 1,024,000.
    batch_size_seconds: It has no effect.
    format: How to read every input. By default each one's content decides, with its name as
        a hint.
    encoding: The encoding of text that is not UTF-8, such as `shift_jis`. UTF-16 and
        Windows-1252 are recognised.
    repair: `false` makes a broken record a dead letter, without trying to repair it.
        Default: `true`.
    delimiter: The one character between the cells of delimited text, or `tab`, or its code
        such as `\\x01`. Guessed per file by default.
    infer_types: `false` keeps every delimited cell and XML value as text. Default: `true`.
    quote: What stands around a delimited cell. Guessed per file by default.
    escape: Whether a backslash in a delimited cell escapes the next character. Guessed per
        file by default.
    skip_rows: How many lines stand above the table. Title rows are guessed per file by
        default, unless `header` is `false`.
    header: Whether the table's first row names its columns. Guessed per file by default.
    decimal_separator: What stands before the decimals in delimited cells and XML. Guessed
        per file by default.
    date_format: How dates are written in text, such as `dmy` or `%m/%d/%y`. Guessed per
        file by default.
    record_path: The XML elements that are the records, such as `orders/order`. By default
        the root's repeated children.
    folder_keys: `false` takes no columns from the names of folders, such as `country=FR`.
        Default: `true`.
    """
    def __init__(
        self,
        *,
        event_bus_name: str | PathLike[str] | EnvRef,
        sqs_queue_url: str | PathLike[str] | EnvRef,
        region: str | PathLike[str] | EnvRef | None = None,
        endpoint_url: str | PathLike[str] | EnvRef | None = None,
        role_arn: str | PathLike[str] | EnvRef | None = None,
        external_id: str | PathLike[str] | EnvRef | None = None,
        mode: Literal["batch", "stream"] | EnvRef | None = None,
        batch_size_bytes: int | EnvRef | None = None,
        batch_size_seconds: int | EnvRef | None = None,
        format: Literal["json", "jsonl", "csv", "tsv", "xml", "avro", "parquet", "arrow"]
        | EnvRef
        | None = None,
        encoding: str | PathLike[str] | EnvRef | None = None,
        repair: bool | EnvRef | None = None,
        delimiter: str | PathLike[str] | EnvRef | None = None,
        infer_types: bool | EnvRef | None = None,
        quote: Literal['"', "'", "none"] | EnvRef | None = None,
        escape: Literal["backslash", "none"] | EnvRef | None = None,
        skip_rows: int | EnvRef | None = None,
        header: bool | EnvRef | None = None,
        decimal_separator: Literal[".", ","] | EnvRef | None = None,
        date_format: str | PathLike[str] | EnvRef | None = None,
        record_path: str | PathLike[str] | EnvRef | None = None,
        folder_keys: bool | EnvRef | None = None,
    ) -> None: ...

class DataSourceKafka(DataSource):
    """A Kafka topic's messages. Offsets commit with their rows.

    brokers: Such as `kafka-1:9092, kafka-2:9092`.
    topic: The topic's name.
    group_id: The consumer group that is told the offsets, and that workers join. Default:
        `skippr-<topic>`.
    auto_offset_reset: Where a pipeline with no state starts. Default: `earliest`.
    mode: `stream`, the default, keeps reading. `batch` ends at the offsets that were the
        last when it began.
    include_metadata: `true` lands each message's key, headers, timestamp, partition and
        offset, as `_skippr_key` and so on. Default: `false`.
    metadata_fields: Which of `key`, `headers`, `timestamp`, `partition` and `offset` land.
        Default: all.
    debezium_format: `true` reads the messages as Debezium's changes of one table. Default:
        `false`.
    integer_keys: Whether a key of 4 or 8 bytes that also reads as text is a big-endian
        integer. Default: as the topic's other keys are.
    accept_missing_values: `true` lands null for a large value that Debezium has not sent
        and the table does not have. Default: `false`, which stops.
    skip_messages: Messages that become dead letters, each as `PARTITION@OFFSET`. It gets
        past one that stops the run.
    security_protocol: Default: `plaintext`.
    sasl_mechanism: Default: `PLAIN`.
    sasl_username: The user, for `PLAIN` and SCRAM.
    sasl_password: That user's password.
    ca_cert: A PEM file with the authorities to trust, for the brokers and the registry. By
        default, those of this machine.
    client_cert: A PEM file with the certificate to show the brokers.
    client_key: A PEM file with that certificate's private key.
    client_key_password: The password of that file, if it has one.
    oauth_token_url: For `OAUTHBEARER`: where the client credentials are exchanged for a
        token.
    oauth_client_id: The client's id at that server.
    oauth_client_secret: That client's secret.
    oauth_scope: The scopes to ask for, with spaces between them.
    oauth_extensions: SASL extensions that go with the token, such as `logicalCluster` and
        `identityPoolId`.
    oauth_ca_cert: A PEM file with the authorities to trust for `oauth_token_url`. By
        default, those of this machine.
    region: For `AWS_MSK_IAM`. By default that in the brokers' names, or else of
        `AWS_REGION` or the profile.
    role_arn: For `AWS_MSK_IAM`: a role to assume, with the usual AWS credentials.
    external_id: The external id that the role's trust policy asks for.
    schema_registry_url: A registry, for messages that start with a schema's id.
    schema_registry_subject: The subject of the topic's schemas, which may name a context,
        as in `:.eu:orders-value`. Default: `<topic>-value`.
    schema_registry_username: The user for that registry.
    schema_registry_password: That user's password.
    accept_gaps: `true` goes on with a warning when the brokers have lost messages, to
        retention or an unclean election. Default: `false`.
    format: How to read every input. By default each one's content decides, with its name as
        a hint.
    encoding: The encoding of text that is not UTF-8, such as `shift_jis`. UTF-16 and
        Windows-1252 are recognised.
    repair: `false` makes a broken record a dead letter, without trying to repair it.
        Default: `true`.
    delimiter: The one character between the cells of delimited text, or `tab`, or its code
        such as `\\x01`. Guessed per file by default.
    infer_types: `false` keeps every delimited cell and XML value as text. Default: `true`.
    quote: What stands around a delimited cell. Guessed per file by default.
    escape: Whether a backslash in a delimited cell escapes the next character. Guessed per
        file by default.
    skip_rows: How many lines stand above the table. Title rows are guessed per file by
        default, unless `header` is `false`.
    header: Whether the table's first row names its columns. Guessed per file by default.
    decimal_separator: What stands before the decimals in delimited cells and XML. Guessed
        per file by default.
    date_format: How dates are written in text, such as `dmy` or `%m/%d/%y`. Guessed per
        file by default.
    record_path: The XML elements that are the records, such as `orders/order`. By default
        the root's repeated children.
    folder_keys: `false` takes no columns from the names of folders, such as `country=FR`.
        Default: `true`.
    """
    def __init__(
        self,
        *,
        brokers: Sequence[str] | EnvRef,
        topic: str | PathLike[str] | EnvRef,
        group_id: str | PathLike[str] | EnvRef | None = None,
        auto_offset_reset: Literal["earliest", "latest"] | EnvRef | None = None,
        mode: Literal["batch", "stream"] | EnvRef | None = None,
        include_metadata: bool | EnvRef | None = None,
        metadata_fields: Sequence[str] | EnvRef | None = None,
        debezium_format: bool | EnvRef | None = None,
        integer_keys: bool | EnvRef | None = None,
        accept_missing_values: bool | EnvRef | None = None,
        skip_messages: Sequence[str] | EnvRef | None = None,
        security_protocol: Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"]
        | EnvRef
        | None = None,
        sasl_mechanism: Literal[
            "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"
        ]
        | EnvRef
        | None = None,
        sasl_username: str | PathLike[str] | EnvRef | None = None,
        sasl_password: EnvRef | None = None,
        ca_cert: str | PathLike[str] | EnvRef | None = None,
        client_cert: str | PathLike[str] | EnvRef | None = None,
        client_key: str | PathLike[str] | EnvRef | None = None,
        client_key_password: EnvRef | None = None,
        oauth_token_url: str | PathLike[str] | EnvRef | None = None,
        oauth_client_id: str | PathLike[str] | EnvRef | None = None,
        oauth_client_secret: EnvRef | None = None,
        oauth_scope: str | PathLike[str] | EnvRef | None = None,
        oauth_extensions: Mapping[str, str | PathLike[str] | EnvRef] | None = None,
        oauth_ca_cert: str | PathLike[str] | EnvRef | None = None,
        region: str | PathLike[str] | EnvRef | None = None,
        role_arn: str | PathLike[str] | EnvRef | None = None,
        external_id: str | PathLike[str] | EnvRef | None = None,
        schema_registry_url: str | PathLike[str] | EnvRef | None = None,
        schema_registry_subject: str | PathLike[str] | EnvRef | None = None,
        schema_registry_username: str | PathLike[str] | EnvRef | None = None,
        schema_registry_password: EnvRef | None = None,
        accept_gaps: bool | EnvRef | None = None,
        format: Literal["json", "jsonl", "csv", "tsv", "xml", "avro", "parquet", "arrow"]
        | EnvRef
        | None = None,
        encoding: str | PathLike[str] | EnvRef | None = None,
        repair: bool | EnvRef | None = None,
        delimiter: str | PathLike[str] | EnvRef | None = None,
        infer_types: bool | EnvRef | None = None,
        quote: Literal['"', "'", "none"] | EnvRef | None = None,
        escape: Literal["backslash", "none"] | EnvRef | None = None,
        skip_rows: int | EnvRef | None = None,
        header: bool | EnvRef | None = None,
        decimal_separator: Literal[".", ","] | EnvRef | None = None,
        date_format: str | PathLike[str] | EnvRef | None = None,
        record_path: str | PathLike[str] | EnvRef | None = None,
        folder_keys: bool | EnvRef | None = None,
    ) -> None: ...

class DataSourcePostgres(DataSource):
    """Tables and queries of a PostgreSQL database, each as a namespace.

    host: The server's name or address.
    port: Default: the server's usual one.
    user: The login. It needs only SELECT.
    password: The login's password.
    database: The database to read.
    connection_string: All of the above in the server's own notation. A key that is set
        beside it wins.
    sslmode: As in libpq. Only `verify-full` proves which server answers. Default: `prefer`.
    sslrootcert: A PEM file with the authorities to trust. By default, those of this
        machine.
    tables: Tables or views to read whole, such as `sales.orders`, or patterns for tables,
        such as `public.*`.
    exclude_tables: Names or patterns of tables that the patterns in `tables` leave out.
    qualify_names: `true` names each new table that a pattern finds outside the default
        schemas `schema.table`, even if it has no namesake. Default: `false`.
    queries: A SELECT for each namespace.
    cursor: A column that grows with each new or changed row, so that a sync reads only
        those.
    cursors: A cursor for single namespaces, in place of `cursor`. Empty text means none.
    lookback: How far below the cursor's top every row is compared again, beyond the default
        margin: a time such as `3d`, or a count. A map gives one for single namespaces, with
        `*` for all others.
    snapshot: `true` reads all tables and queries of a sync as of one moment. Default:
        `false`.
    allow_row_security: `true` reads only the rows that row-level security shows this login.
        Default: `false`, which makes that an error.
    accept_changes: Changes of the database that are meant, each by the code in the error
        that it has caused.
    cdc_mode: `snapshot_then_cdc` copies each table once and then follows the log, and
        `cdc_only` leaves the copy out. Default: `snapshot`, which reads by queries alone.
    replication_slot_name: With `cdc_mode`. It is made if need be. Default: `skippr_`, the
        pipeline's name and a random ending.
    publication_name: With `cdc_mode`. It is made if need be. Default: `skippr_` and the
        pipeline's name.
    """
    def __init__(
        self,
        *,
        host: str | PathLike[str] | EnvRef | None = None,
        port: int | EnvRef | None = None,
        user: str | PathLike[str] | EnvRef | None = None,
        password: EnvRef | None = None,
        database: str | PathLike[str] | EnvRef | None = None,
        connection_string: EnvRef | None = None,
        sslmode: Literal["disable", "prefer", "require", "verify-ca", "verify-full"]
        | EnvRef
        | None = None,
        sslrootcert: str | PathLike[str] | EnvRef | None = None,
        tables: Sequence[str] | EnvRef | None = None,
        exclude_tables: Sequence[str] | EnvRef | None = None,
        qualify_names: bool | EnvRef | None = None,
        queries: Mapping[str, str | PathLike[str] | EnvRef] | None = None,
        cursor: str | PathLike[str] | EnvRef | None = None,
        cursors: Mapping[str, str | PathLike[str] | EnvRef] | None = None,
        lookback: str
        | PathLike[str]
        | float
        | bool
        | EnvRef
        | Mapping[str, str | PathLike[str] | float | bool | EnvRef]
        | None = None,
        snapshot: bool | EnvRef | None = None,
        allow_row_security: bool | EnvRef | None = None,
        accept_changes: Sequence[str] | EnvRef | None = None,
        cdc_mode: Literal["snapshot", "snapshot_then_cdc", "cdc_only"] | EnvRef | None = None,
        replication_slot_name: str | PathLike[str] | EnvRef | None = None,
        publication_name: str | PathLike[str] | EnvRef | None = None,
    ) -> None: ...

class DataSourceMssql(DataSource):
    """Tables and queries of a SQL Server database, each as a namespace.

    host: The server's name or address.
    port: Default: the server's usual one.
    user: The login. It needs only SELECT.
    password: The login's password.
    database: The database to read.
    connection_string: All of the above in the server's own notation. A key that is set
        beside it wins.
    trust_cert: `true` takes any certificate, which suits only a development server.
        Default: `false`.
    ca_cert: A PEM file with the authorities to trust. By default, those of this machine.
    tables: Tables or views to read whole, such as `sales.orders`, or patterns for tables,
        such as `public.*`.
    exclude_tables: Names or patterns of tables that the patterns in `tables` leave out.
    qualify_names: `true` names each new table that a pattern finds outside the default
        schemas `schema.table`, even if it has no namesake. Default: `false`.
    queries: A SELECT for each namespace.
    cursor: A column that grows with each new or changed row, so that a sync reads only
        those.
    cursors: A cursor for single namespaces, in place of `cursor`. Empty text means none.
    lookback: How far below the cursor's top every row is compared again, beyond the default
        margin: a time such as `3d`, or a count. A map gives one for single namespaces, with
        `*` for all others.
    snapshot: `true` reads all tables and queries of a sync as of one moment. Default:
        `false`.
    allow_row_security: `true` reads only the rows that row-level security shows this login.
        Default: `false`, which makes that an error.
    accept_changes: Changes of the database that are meant, each by the code in the error
        that it has caused.
    """
    def __init__(
        self,
        *,
        host: str | PathLike[str] | EnvRef | None = None,
        port: int | EnvRef | None = None,
        user: str | PathLike[str] | EnvRef | None = None,
        password: EnvRef | None = None,
        database: str | PathLike[str] | EnvRef | None = None,
        connection_string: EnvRef | None = None,
        trust_cert: bool | EnvRef | None = None,
        ca_cert: str | PathLike[str] | EnvRef | None = None,
        tables: Sequence[str] | EnvRef | None = None,
        exclude_tables: Sequence[str] | EnvRef | None = None,
        qualify_names: bool | EnvRef | None = None,
        queries: Mapping[str, str | PathLike[str] | EnvRef] | None = None,
        cursor: str | PathLike[str] | EnvRef | None = None,
        cursors: Mapping[str, str | PathLike[str] | EnvRef] | None = None,
        lookback: str
        | PathLike[str]
        | float
        | bool
        | EnvRef
        | Mapping[str, str | PathLike[str] | float | bool | EnvRef]
        | None = None,
        snapshot: bool | EnvRef | None = None,
        allow_row_security: bool | EnvRef | None = None,
        accept_changes: Sequence[str] | EnvRef | None = None,
    ) -> None: ...

class DataSourceMysql(DataSource):
    """Tables and queries of a MySQL or MariaDB server, each as a namespace.

    host: The server's name or address.
    port: Default: the server's usual one.
    user: The login. It needs only SELECT.
    password: The login's password.
    database: The database to read.
    connection_string: All of the above in the server's own notation. A key that is set
        beside it wins.
    sslmode: As for Postgres, but `verify-ca` checks the host's name too. Default: `prefer`.
    sslrootcert: A PEM file with authorities to trust, beside the public ones.
    tables: Tables or views to read whole, such as `sales.orders`, or patterns for tables,
        such as `public.*`.
    exclude_tables: Names or patterns of tables that the patterns in `tables` leave out.
    qualify_names: `true` names each new table that a pattern finds outside the default
        schemas `schema.table`, even if it has no namesake. Default: `false`.
    queries: A SELECT for each namespace.
    cursor: A column that grows with each new or changed row, so that a sync reads only
        those.
    cursors: A cursor for single namespaces, in place of `cursor`. Empty text means none.
    lookback: How far below the cursor's top every row is compared again, beyond the default
        margin: a time such as `3d`, or a count. A map gives one for single namespaces, with
        `*` for all others.
    snapshot: `true` reads all tables and queries of a sync as of one moment. Default:
        `false`.
    allow_row_security: `true` reads only the rows that row-level security shows this login.
        Default: `false`, which makes that an error.
    accept_changes: Changes of the database that are meant, each by the code in the error
        that it has caused.
    cdc_mode: `snapshot_then_cdc` copies each table and then follows the binary log;
        `cdc_only` only follows it. Default: `snapshot`, which queries.
    server_id: The id with which to read the binary log. No replica may have it. Default: a
        new one above 2^30 for each connection.
    """
    def __init__(
        self,
        *,
        host: str | PathLike[str] | EnvRef | None = None,
        port: int | EnvRef | None = None,
        user: str | PathLike[str] | EnvRef | None = None,
        password: EnvRef | None = None,
        database: str | PathLike[str] | EnvRef | None = None,
        connection_string: EnvRef | None = None,
        sslmode: Literal["disable", "prefer", "require", "verify-ca", "verify-full"]
        | EnvRef
        | None = None,
        sslrootcert: str | PathLike[str] | EnvRef | None = None,
        tables: Sequence[str] | EnvRef | None = None,
        exclude_tables: Sequence[str] | EnvRef | None = None,
        qualify_names: bool | EnvRef | None = None,
        queries: Mapping[str, str | PathLike[str] | EnvRef] | None = None,
        cursor: str | PathLike[str] | EnvRef | None = None,
        cursors: Mapping[str, str | PathLike[str] | EnvRef] | None = None,
        lookback: str
        | PathLike[str]
        | float
        | bool
        | EnvRef
        | Mapping[str, str | PathLike[str] | float | bool | EnvRef]
        | None = None,
        snapshot: bool | EnvRef | None = None,
        allow_row_security: bool | EnvRef | None = None,
        accept_changes: Sequence[str] | EnvRef | None = None,
        cdc_mode: Literal["snapshot", "snapshot_then_cdc", "cdc_only"] | EnvRef | None = None,
        server_id: int | EnvRef | None = None,
    ) -> None: ...

class DataSourceHttpClient(DataSource):
    """The pages of an HTTP API, or a file at a URL.

    url: The URL to read. With `resources`, the one that their paths start from.
    auth: How to log in. Credentials go only to the scheme, host and port of `url`.
    method: Default: `GET`, or `POST` if there is a `body`.
    headers: Headers of each request. They go only to the origin of `url`.
    params: Parameters of the query, such as a filter or the size of a page. Write one that
        repeats into the URL.
    body: What to send. YAML goes as JSON, and text that is not JSON as a form.
    records: The path of the records in a reply, such as `data.items`, or `.` for the reply
        itself. By default its evident list.
    allow_missing_records: `true` takes a reply that lacks its list for an empty page, for
        an API that leaves out empty lists. Default: `false`.
    paging: How to ask for the next page. By default a `Link` header or an evident next URL
        is followed.
    cursor: The path of a time or a number in each record that rises when the record
        changes. Empty text means none.
    cursor_param: The parameter that asks for records from a cursor value on, such as
        `since`. Or write `{since}` in the URL, `params` or `body`.
    cursor_start: What the first sync sends for it. By default nothing is sent.
    cursor_format: How to send a time: `unix`, `unix_ms`, or a pattern such as `%Y-%m-%d`.
        By default as the records spell it.
    newest_first: `true` says that records come by falling cursor, so that reading ends at
        the first page of old ones.
    lookback: How far below the newest cursor value each sync reads again: a time such as
        `3d`, or a number.
    record_key: The fields that tell records apart while pages shift. By default the
        `primary_key`, or else `id`, `_id` or `uuid`. `[]` means none.
    resources: Several endpoints, each a namespace. An entry also takes the keys from
        `method` to `record_key`, which default to the source's.
    rate_limit: The most requests to make, such as `10/s`, `600/m` or `5000/h`. By default
        only the server's replies slow it down.
    concurrency: For how many parents a resource is read at a time. Default: 4.
    retries: How often a request is tried again after a 5xx or a broken connection. Default:
        8.
    timeout_seconds: How long the server may say nothing. Default: 60.
    ca_cert: A PEM file of authorities to trust, in place of this machine's.
    accept_changes: The codes of changes that are meant. An error gives each one.
    sheets: If the URL is of a workbook: the sheets to read, by name or pattern. By default
        all that are visible.
    on_rewrite: If the URL is of a file: `append` lands a rewritten one whole, even if it
        repeats records. Default: `stop`.
    format: How to read every input. By default each one's content decides, with its name as
        a hint.
    encoding: The encoding of text that is not UTF-8, such as `shift_jis`. UTF-16 and
        Windows-1252 are recognised.
    repair: `false` makes a broken record a dead letter, without trying to repair it.
        Default: `true`.
    delimiter: The one character between the cells of delimited text, or `tab`, or its code
        such as `\\x01`. Guessed per file by default.
    infer_types: `false` keeps every delimited cell and XML value as text. Default: `true`.
    quote: What stands around a delimited cell. Guessed per file by default.
    escape: Whether a backslash in a delimited cell escapes the next character. Guessed per
        file by default.
    skip_rows: How many lines stand above the table. Title rows are guessed per file by
        default, unless `header` is `false`.
    header: Whether the table's first row names its columns. Guessed per file by default.
    decimal_separator: What stands before the decimals in delimited cells and XML. Guessed
        per file by default.
    date_format: How dates are written in text, such as `dmy` or `%m/%d/%y`. Guessed per
        file by default.
    record_path: The XML elements that are the records, such as `orders/order`. By default
        the root's repeated children.
    folder_keys: `false` takes no columns from the names of folders, such as `country=FR`.
        Default: `true`.
    """
    def __init__(
        self,
        *,
        url: str | PathLike[str] | EnvRef,
        auth: Auth | Mapping[str, object] | None = None,
        method: Literal["GET", "POST"] | EnvRef | None = None,
        headers: Mapping[str, str | PathLike[str] | float | bool | EnvRef] | None = None,
        params: Mapping[str, str | PathLike[str] | float | bool | EnvRef] | None = None,
        body: str | Mapping[str, object] | Sequence[object] | EnvRef | None = None,
        records: str | PathLike[str] | EnvRef | None = None,
        allow_missing_records: bool | EnvRef | None = None,
        paging: Paging | Mapping[str, object] | None = None,
        cursor: str | PathLike[str] | EnvRef | None = None,
        cursor_param: str | PathLike[str] | EnvRef | None = None,
        cursor_start: str | PathLike[str] | float | bool | EnvRef | None = None,
        cursor_format: str | PathLike[str] | EnvRef | None = None,
        newest_first: bool | EnvRef | None = None,
        lookback: str | PathLike[str] | float | bool | EnvRef | None = None,
        record_key: Sequence[str] | EnvRef | None = None,
        resources: Mapping[str, Resource | Mapping[str, object]] | None = None,
        rate_limit: str | PathLike[str] | EnvRef | None = None,
        concurrency: int | EnvRef | None = None,
        retries: int | EnvRef | None = None,
        timeout_seconds: int | EnvRef | None = None,
        ca_cert: str | PathLike[str] | EnvRef | None = None,
        accept_changes: Sequence[str] | EnvRef | None = None,
        sheets: Sequence[str] | EnvRef | None = None,
        on_rewrite: Literal["stop", "append"] | EnvRef | None = None,
        format: Literal["json", "jsonl", "csv", "tsv", "xml", "avro", "parquet", "arrow"]
        | EnvRef
        | None = None,
        encoding: str | PathLike[str] | EnvRef | None = None,
        repair: bool | EnvRef | None = None,
        delimiter: str | PathLike[str] | EnvRef | None = None,
        infer_types: bool | EnvRef | None = None,
        quote: Literal['"', "'", "none"] | EnvRef | None = None,
        escape: Literal["backslash", "none"] | EnvRef | None = None,
        skip_rows: int | EnvRef | None = None,
        header: bool | EnvRef | None = None,
        decimal_separator: Literal[".", ","] | EnvRef | None = None,
        date_format: str | PathLike[str] | EnvRef | None = None,
        record_path: str | PathLike[str] | EnvRef | None = None,
        folder_keys: bool | EnvRef | None = None,
    ) -> None: ...

class Auth(Options):
    """How to log in. Credentials go only to the scheme, host and port of `url`.

    strategy: The kind of login, if there is one.
    token: For `bearer`: the token.
    username: For `basic`: the user's name.
    password: For `basic`: the password.
    key: For `api_key`: the key.
    header: For `api_key`: the header that carries it. Default: `X-API-Key`.
    param: For `api_key`, in place of `header`: the parameter that carries it.
    token_url: For `oauth2`: where tokens are issued.
    client_id: For `oauth2`: the client's id.
    client_secret: For `oauth2`: the client's secret.
    refresh_token: For `oauth2`: a refresh token. Without one, the grant is the client's
        credentials.
    refresh_token_file: In place of `refresh_token`: a file that holds it, and is rewritten
        when the server issues another.
    scope: For `oauth2`: the scopes to ask for, with spaces between.
    token_params: For `oauth2`: further fields of the request for a token, such as
        `audience`.
    """
    def __init__(
        self,
        *,
        strategy: Literal["bearer", "basic", "api_key", "oauth2"] | EnvRef,
        token: EnvRef | None = None,
        username: str | PathLike[str] | EnvRef | None = None,
        password: EnvRef | None = None,
        key: EnvRef | None = None,
        header: str | PathLike[str] | EnvRef | None = None,
        param: str | PathLike[str] | EnvRef | None = None,
        token_url: str | PathLike[str] | EnvRef | None = None,
        client_id: str | PathLike[str] | EnvRef | None = None,
        client_secret: EnvRef | None = None,
        refresh_token: EnvRef | None = None,
        refresh_token_file: str | PathLike[str] | EnvRef | None = None,
        scope: str | PathLike[str] | EnvRef | None = None,
        token_params: Mapping[str, str | PathLike[str] | EnvRef] | None = None,
    ) -> None: ...

class Paging(Options):
    """How to ask for the next page. By default a `Link` header or an evident next URL is
        followed.

    strategy: `none` reads one page, whatever it says of others.
    path: For `next_url` and `cursor`: the path of that value in a reply. `data.-1.id` is
        the last record's id.
    header: In place of `path`: the header of a reply that has it.
    param: For `cursor`, `page` and `offset`: the parameter to send. By default the
        strategy's name.
    body_path: In place of `param`: where in a JSON `body` to send it, such as
        `variables.after`.
    start: The number of the first page, or the first offset. By default the API is asked
        whether it has a page 0, and offsets start at 0.
    total: The path or the header that counts the records of all pages, or `none`. The usual
        names are found by default.
    has_more: The path of a flag that says whether more pages follow. The usual names are
        found by default.
    """
    def __init__(
        self,
        *,
        strategy: Literal["link", "next_url", "cursor", "page", "offset", "none"]
        | EnvRef
        | None = None,
        path: str | PathLike[str] | EnvRef | None = None,
        header: str | PathLike[str] | EnvRef | None = None,
        param: str | PathLike[str] | EnvRef | None = None,
        body_path: str | PathLike[str] | EnvRef | None = None,
        start: int | EnvRef | None = None,
        total: str | PathLike[str] | EnvRef | None = None,
        has_more: str | PathLike[str] | EnvRef | None = None,
    ) -> None: ...

class Resource(Options):
    """Several endpoints, each a namespace. An entry also takes the keys from `method` to
        `record_key`, which default to the source's.

    path: What follows `url`. `{id}` stands for that field of the parent. By default the
        resource's name.
    parent: The resource for each of whose records this one is read.
    skip_unchanged_parents: `true` reads it only for parents that have changed. That is
        right only if each change to a child shows in its parent.
    skip_statuses: The statuses by which the API says that a parent has no such children,
        such as `[403, 409]`.
    method: Default: `GET`, or `POST` if there is a `body`.
    headers: Headers of each request. They go only to the origin of `url`.
    params: Parameters of the query, such as a filter or the size of a page. Write one that
        repeats into the URL.
    body: What to send. YAML goes as JSON, and text that is not JSON as a form.
    records: The path of the records in a reply, such as `data.items`, or `.` for the reply
        itself. By default its evident list.
    allow_missing_records: `true` takes a reply that lacks its list for an empty page, for
        an API that leaves out empty lists. Default: `false`.
    paging: How to ask for the next page. By default a `Link` header or an evident next URL
        is followed.
    cursor: The path of a time or a number in each record that rises when the record
        changes. Empty text means none.
    cursor_param: The parameter that asks for records from a cursor value on, such as
        `since`. Or write `{since}` in the URL, `params` or `body`.
    cursor_start: What the first sync sends for it. By default nothing is sent.
    cursor_format: How to send a time: `unix`, `unix_ms`, or a pattern such as `%Y-%m-%d`.
        By default as the records spell it.
    newest_first: `true` says that records come by falling cursor, so that reading ends at
        the first page of old ones.
    lookback: How far below the newest cursor value each sync reads again: a time such as
        `3d`, or a number.
    record_key: The fields that tell records apart while pages shift. By default the
        `primary_key`, or else `id`, `_id` or `uuid`. `[]` means none.
    """
    def __init__(
        self,
        *,
        path: str | PathLike[str] | EnvRef | None = None,
        parent: str | PathLike[str] | EnvRef | None = None,
        skip_unchanged_parents: bool | EnvRef | None = None,
        skip_statuses: Sequence[str] | EnvRef | None = None,
        method: Literal["GET", "POST"] | EnvRef | None = None,
        headers: Mapping[str, str | PathLike[str] | float | bool | EnvRef] | None = None,
        params: Mapping[str, str | PathLike[str] | float | bool | EnvRef] | None = None,
        body: str | Mapping[str, object] | Sequence[object] | EnvRef | None = None,
        records: str | PathLike[str] | EnvRef | None = None,
        allow_missing_records: bool | EnvRef | None = None,
        paging: Paging | Mapping[str, object] | None = None,
        cursor: str | PathLike[str] | EnvRef | None = None,
        cursor_param: str | PathLike[str] | EnvRef | None = None,
        cursor_start: str | PathLike[str] | float | bool | EnvRef | None = None,
        cursor_format: str | PathLike[str] | EnvRef | None = None,
        newest_first: bool | EnvRef | None = None,
        lookback: str | PathLike[str] | float | bool | EnvRef | None = None,
        record_key: Sequence[str] | EnvRef | None = None,
    ) -> None: ...

class DataSourceHttpServer(DataSource):
    """Webhooks: the bodies of POST requests. Each is answered with 200 once it is in the WAL.

    listen_address: An IP address and a port. Any but loopback needs `auth_token` or
        `signature`. Default: `127.0.0.1:8080`.
    path: The path that senders post to. Default: `/`.
    auth_token: Each request must have it: as a bearer token, as the password of basic
        authentication, or as `?token=`.
    signature: Each request must have an HMAC-SHA256 of its body: in hex, in base64, or as
        Stripe or Slack sends it.
    id_header: The header with a delivery's unique id, such as `X-GitHub-Delivery`. A
        repeated id lands once.
    header_fields: Headers that land in each record: `X-GitHub-Event` as
        `header_x_github_event`. Those that hold credentials are refused.
    format: How to read every input. By default each one's content decides, with its name as
        a hint.
    encoding: The encoding of text that is not UTF-8, such as `shift_jis`. UTF-16 and
        Windows-1252 are recognised.
    repair: `false` makes a broken record a dead letter, without trying to repair it.
        Default: `true`.
    delimiter: The one character between the cells of delimited text, or `tab`, or its code
        such as `\\x01`. Guessed per file by default.
    infer_types: `false` keeps every delimited cell and XML value as text. Default: `true`.
    quote: What stands around a delimited cell. Guessed per file by default.
    escape: Whether a backslash in a delimited cell escapes the next character. Guessed per
        file by default.
    skip_rows: How many lines stand above the table. Title rows are guessed per file by
        default, unless `header` is `false`.
    header: Whether the table's first row names its columns. Guessed per file by default.
    decimal_separator: What stands before the decimals in delimited cells and XML. Guessed
        per file by default.
    date_format: How dates are written in text, such as `dmy` or `%m/%d/%y`. Guessed per
        file by default.
    record_path: The XML elements that are the records, such as `orders/order`. By default
        the root's repeated children.
    folder_keys: `false` takes no columns from the names of folders, such as `country=FR`.
        Default: `true`.
    """
    def __init__(
        self,
        *,
        listen_address: str | PathLike[str] | EnvRef | None = None,
        path: str | PathLike[str] | EnvRef | None = None,
        auth_token: EnvRef | None = None,
        signature: Signature | Mapping[str, object] | None = None,
        id_header: str | PathLike[str] | EnvRef | None = None,
        header_fields: Sequence[str] | EnvRef | None = None,
        format: Literal["json", "jsonl", "csv", "tsv", "xml", "avro", "parquet", "arrow"]
        | EnvRef
        | None = None,
        encoding: str | PathLike[str] | EnvRef | None = None,
        repair: bool | EnvRef | None = None,
        delimiter: str | PathLike[str] | EnvRef | None = None,
        infer_types: bool | EnvRef | None = None,
        quote: Literal['"', "'", "none"] | EnvRef | None = None,
        escape: Literal["backslash", "none"] | EnvRef | None = None,
        skip_rows: int | EnvRef | None = None,
        header: bool | EnvRef | None = None,
        decimal_separator: Literal[".", ","] | EnvRef | None = None,
        date_format: str | PathLike[str] | EnvRef | None = None,
        record_path: str | PathLike[str] | EnvRef | None = None,
        folder_keys: bool | EnvRef | None = None,
    ) -> None: ...

class Signature(Options):
    """Each request must have an HMAC-SHA256 of its body: in hex, in base64, or as Stripe or
        Slack sends it.

    header: The header that has the signature, such as `X-Hub-Signature-256`.
    secret: The key that the sender signs with.
    """
    def __init__(
        self,
        *,
        header: str | PathLike[str] | EnvRef,
        secret: EnvRef,
    ) -> None: ...

class DataSinkFile(DataSink):
    """Files on this machine, in a folder per namespace.

    output_dir: The folder to write to. It is created if need be.
    format: Default: `parquet`, compressed with zstd.
    raw: In CSV, `true` writes text as it is, even where a spreadsheet would run it as a
        formula. Default: `false`.
    encodings: In Parquet, `compact` adds delta encodings, which some readers lack. Default:
        `basic`.
    compatibility: In Parquet, `spark` writes the types that Spark refuses as text.
    """
    def __init__(
        self,
        *,
        output_dir: str | PathLike[str] | EnvRef,
        format: Literal["parquet", "jsonl", "csv", "avro", "arrow"] | EnvRef | None = None,
        raw: bool | EnvRef | None = None,
        encodings: Literal["basic", "compact"] | EnvRef | None = None,
        compatibility: Literal["spark"] | EnvRef | None = None,
    ) -> None: ...

class DataSinkPostgres(DataSink):
    """A PostgreSQL database, version 14 or later, with a table per namespace.

    host: The server's name or address, or the folder of its socket.
    port: Default: 5432.
    user: The role to log in as.
    password: The role's password, if the server asks for one.
    database: It must exist.
    connection_string: All of the above in libpq's notation. A key that is set beside it
        wins.
    schema: It is created if need be. Default: `public`.
    sslmode: As in libpq. Only `verify-full` proves which server answers. Default: `prefer`.
    sslrootcert: A PEM file with the authorities to trust. By default, those of this
        machine.
    """
    def __init__(
        self,
        *,
        host: str | PathLike[str] | EnvRef | None = None,
        port: int | EnvRef | None = None,
        user: str | PathLike[str] | EnvRef | None = None,
        password: EnvRef | None = None,
        database: str | PathLike[str] | EnvRef | None = None,
        connection_string: EnvRef | None = None,
        schema: str | PathLike[str] | EnvRef | None = None,
        sslmode: Literal["disable", "prefer", "require", "verify-ca", "verify-full"]
        | EnvRef
        | None = None,
        sslrootcert: str | PathLike[str] | EnvRef | None = None,
    ) -> None: ...

class DataSinkDuckdb(DataSink):
    """A DuckDB file, with a table per namespace. It needs the DuckDB library.

    path: The `.duckdb` file. It is created if need be.
    schema: It is created if need be. Default: `main`.
    """
    def __init__(
        self,
        *,
        path: str | PathLike[str] | EnvRef,
        schema: str | PathLike[str] | EnvRef | None = None,
    ) -> None: ...

class DataSinkSnowflake(DataSink):
    """A Snowflake database, with a table per namespace. It needs Apache's ADBC driver.

    account: Such as `myorg-myaccount`.
    user: The login name.
    private_key_path: The PEM file of the user's RSA key. Give this or `password`.
    private_key_passphrase: Opens that key, if it is encrypted.
    password: The user's password, or a programmatic access token.
    warehouse: By default, the user's.
    database: It must exist.
    schema: It is created if need be. Default: `PUBLIC`.
    role: By default, the user's.
    stage: An internal stage for uploads, such as `@SKIPPR_STAGE`. It is created if need be.
        By default, a temporary one.
    endpoint_url: Replaces the account's own address, as for PrivateLink or an emulator.
    """
    def __init__(
        self,
        *,
        account: str | PathLike[str] | EnvRef,
        user: str | PathLike[str] | EnvRef,
        private_key_path: str | PathLike[str] | EnvRef | None = None,
        private_key_passphrase: EnvRef | None = None,
        password: EnvRef | None = None,
        warehouse: str | PathLike[str] | EnvRef | None = None,
        database: str | PathLike[str] | EnvRef,
        schema: str | PathLike[str] | EnvRef | None = None,
        role: str | PathLike[str] | EnvRef | None = None,
        stage: str | PathLike[str] | EnvRef | None = None,
        endpoint_url: str | PathLike[str] | EnvRef | None = None,
    ) -> None: ...

class DataSinkS3(DataSink):
    """Files in a bucket, in a folder per namespace.

    s3_bucket: The bucket's name. It must exist.
    s3_prefix: The folder to write to.
    format: Default: `parquet`, compressed with zstd.
    raw: In CSV, `true` writes text as it is, even where a spreadsheet would run it as a
        formula. Default: `false`.
    encodings: In Parquet, `compact` adds delta encodings, which some readers lack. Default:
        `basic`.
    compatibility: In Parquet, `spark` writes the types that Spark refuses as text.
    region: Such as `us-east-1`. By default that of `AWS_REGION` or the profile.
    endpoint_url: Another endpoint, such as `http://localhost:4566`. By default
        `AWS_ENDPOINT_URL`, or else AWS.
    role_arn: A role that this connector assumes, with the usual AWS credentials.
    external_id: The external id that the role's trust policy asks for.
    requester_pays: `true` agrees to pay for the requests, as some buckets demand. Default:
        `false`.
    object_store: An S3-compatible store, with keys of its own.
    sse: How S3 encrypts new objects. Default: `aws:kms` with `sse_kms_key_id`, or else as
        the bucket does.
    sse_kms_key_id: The id, alias or ARN of the KMS key for new objects.
    """
    def __init__(
        self,
        *,
        s3_bucket: str | PathLike[str] | EnvRef,
        s3_prefix: str | PathLike[str] | EnvRef | None = None,
        format: Literal["parquet", "jsonl", "csv", "avro", "arrow"] | EnvRef | None = None,
        raw: bool | EnvRef | None = None,
        encodings: Literal["basic", "compact"] | EnvRef | None = None,
        compatibility: Literal["spark"] | EnvRef | None = None,
        region: str | PathLike[str] | EnvRef | None = None,
        endpoint_url: str | PathLike[str] | EnvRef | None = None,
        role_arn: str | PathLike[str] | EnvRef | None = None,
        external_id: str | PathLike[str] | EnvRef | None = None,
        requester_pays: bool | EnvRef | None = None,
        object_store: ObjectStore | Mapping[str, object] | None = None,
        sse: Literal["AES256", "aws:kms", "aws:kms:dsse"] | EnvRef | None = None,
        sse_kms_key_id: str | PathLike[str] | EnvRef | None = None,
    ) -> None: ...

class DataSinkAthena(DataSink):
    """Parquet in a bucket, with a Glue table per namespace for Athena to read.

    s3_bucket: The bucket for the rows. It must exist.
    format: Athena reads `parquet` alone here, which is the default.
    requester_pays: `true` agrees to pay for the requests, as some buckets demand. Default:
        `false`.
    sse: How S3 encrypts new objects. Default: `aws:kms` with `sse_kms_key_id`, or else as
        the bucket does.
    sse_kms_key_id: The id, alias or ARN of the KMS key for new objects.
    s3_prefix: The folder for the rows.
    glue_database_name: The database for the tables. It is created if need be. The sink or
        its schema sink must name it.
    catalog: Athena's name for a Glue catalog, or the id of the account that has it.
        Default: `AwsDataCatalog`.
    athena_workgroup_name: A workgroup for `doctor` to check.
    athena_results_s3_bucket: A bucket of query results for `doctor` to check.
    region: Such as `us-east-1`. By default that of `AWS_REGION` or the profile.
    endpoint_url: Another endpoint, such as `http://localhost:4566`. By default
        `AWS_ENDPOINT_URL`, or else AWS.
    role_arn: A role that this connector assumes, with the usual AWS credentials.
    external_id: The external id that the role's trust policy asks for.
    """
    def __init__(
        self,
        *,
        s3_bucket: str | PathLike[str] | EnvRef,
        format: Literal["parquet"] | EnvRef | None = None,
        requester_pays: bool | EnvRef | None = None,
        sse: Literal["AES256", "aws:kms", "aws:kms:dsse"] | EnvRef | None = None,
        sse_kms_key_id: str | PathLike[str] | EnvRef | None = None,
        s3_prefix: str | PathLike[str] | EnvRef | None = None,
        glue_database_name: str | PathLike[str] | EnvRef | None = None,
        catalog: str | PathLike[str] | EnvRef | None = None,
        athena_workgroup_name: str | PathLike[str] | EnvRef | None = None,
        athena_results_s3_bucket: str | PathLike[str] | EnvRef | None = None,
        region: str | PathLike[str] | EnvRef | None = None,
        endpoint_url: str | PathLike[str] | EnvRef | None = None,
        role_arn: str | PathLike[str] | EnvRef | None = None,
        external_id: str | PathLike[str] | EnvRef | None = None,
    ) -> None: ...

class DataSinkIceberg(DataSink):
    """Apache Iceberg tables, in a folder or a bucket, or in a REST or Glue catalog.

    warehouse: A folder, or `s3://bucket/folder`. For a REST catalog it is that catalog's
        name for a warehouse, and optional.
    table_namespace: The tables' namespace, which is a database in Glue. It is created if
        need be. Default: `default`.
    catalog: What keeps track of the tables. By default the warehouse's own folders do.
    keep_snapshots_seconds: How long a snapshot is kept once another has followed it. By
        default the last 100 are, for up to 5 days.
    region: Such as `us-east-1`. By default that of `AWS_REGION` or the profile.
    endpoint_url: Another endpoint, such as `http://localhost:4566`. By default
        `AWS_ENDPOINT_URL`, or else AWS.
    role_arn: A role that this connector assumes, with the usual AWS credentials.
    external_id: The external id that the role's trust policy asks for.
    requester_pays: `true` agrees to pay for the requests, as some buckets demand. Default:
        `false`.
    object_store: An S3-compatible store, with keys of its own.
    sse: How S3 encrypts new objects. Default: `aws:kms` with `sse_kms_key_id`, or else as
        the bucket does.
    sse_kms_key_id: The id, alias or ARN of the KMS key for new objects.
    """
    def __init__(
        self,
        *,
        warehouse: str | PathLike[str] | EnvRef | None = None,
        table_namespace: str | PathLike[str] | EnvRef | None = None,
        catalog: Catalog | Mapping[str, object] | None = None,
        keep_snapshots_seconds: int | EnvRef | None = None,
        region: str | PathLike[str] | EnvRef | None = None,
        endpoint_url: str | PathLike[str] | EnvRef | None = None,
        role_arn: str | PathLike[str] | EnvRef | None = None,
        external_id: str | PathLike[str] | EnvRef | None = None,
        requester_pays: bool | EnvRef | None = None,
        object_store: ObjectStore | Mapping[str, object] | None = None,
        sse: Literal["AES256", "aws:kms", "aws:kms:dsse"] | EnvRef | None = None,
        sse_kms_key_id: str | PathLike[str] | EnvRef | None = None,
    ) -> None: ...

class Catalog(Options):
    """What keeps track of the tables. By default the warehouse's own folders do.

    type: Default: `folder`.
    uri: For `rest`: the catalog's URL, without `/v1`.
    prefix: For `rest`: what follows `/v1/` in its paths, if the catalog does not say so
        itself.
    token: For `rest`: a bearer token.
    client_id: For `rest`: the id of an OAuth2 client.
    client_secret: The secret of that client.
    scope: The scope that the client asks for. Default: `catalog`.
    token_url: Where the client gets its tokens. Default: `<uri>/v1/oauth/tokens`.
    signing_name: For `rest`: signs requests with the AWS credentials for this service.
        Default: `s3tables` or `glue` at their endpoints.
    signing_region: The region that they are signed for. By default the one in `uri`, or
        else `region`.
    vended_credentials: For `rest`: reaches a table's files with keys that the catalog
        lends. Default: `true` unless `object_store` has keys.
    allow_http: For `rest`: `true` lets credentials travel over plain HTTP to another
        machine. Default: `false`.
    id: For `glue`: the id of the account that has the catalog. By default the caller's.
    """
    def __init__(
        self,
        *,
        type: Literal["folder", "rest", "glue"] | EnvRef | None = None,
        uri: str | PathLike[str] | EnvRef | None = None,
        prefix: str | PathLike[str] | EnvRef | None = None,
        token: EnvRef | None = None,
        client_id: str | PathLike[str] | EnvRef | None = None,
        client_secret: EnvRef | None = None,
        scope: str | PathLike[str] | EnvRef | None = None,
        token_url: str | PathLike[str] | EnvRef | None = None,
        signing_name: str | PathLike[str] | EnvRef | None = None,
        signing_region: str | PathLike[str] | EnvRef | None = None,
        vended_credentials: bool | EnvRef | None = None,
        allow_http: bool | EnvRef | None = None,
        id: str | PathLike[str] | EnvRef | None = None,
    ) -> None: ...

class SchemaSinkGlue(SchemaSink):
    """The Glue catalog of an Athena sink. What it leaves out is as in that sink.

    s3_bucket: The bucket of the rows, which must be the sink's.
    s3_prefix: The folder for the rows.
    glue_database_name: The database for the tables. It is created if need be. The sink or
        its schema sink must name it.
    catalog: Athena's name for a Glue catalog, or the id of the account that has it.
        Default: `AwsDataCatalog`.
    athena_workgroup_name: A workgroup for `doctor` to check.
    athena_results_s3_bucket: A bucket of query results for `doctor` to check.
    region: Such as `us-east-1`. By default that of `AWS_REGION` or the profile.
    endpoint_url: Another endpoint, such as `http://localhost:4566`. By default
        `AWS_ENDPOINT_URL`, or else AWS.
    role_arn: A role that this connector assumes, with the usual AWS credentials.
    external_id: The external id that the role's trust policy asks for.
    """
    def __init__(
        self,
        *,
        s3_bucket: str | PathLike[str] | EnvRef | None = None,
        s3_prefix: str | PathLike[str] | EnvRef | None = None,
        glue_database_name: str | PathLike[str] | EnvRef | None = None,
        catalog: str | PathLike[str] | EnvRef | None = None,
        athena_workgroup_name: str | PathLike[str] | EnvRef | None = None,
        athena_results_s3_bucket: str | PathLike[str] | EnvRef | None = None,
        region: str | PathLike[str] | EnvRef | None = None,
        endpoint_url: str | PathLike[str] | EnvRef | None = None,
        role_arn: str | PathLike[str] | EnvRef | None = None,
        external_id: str | PathLike[str] | EnvRef | None = None,
    ) -> None: ...
