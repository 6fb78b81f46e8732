import polars

from bench.peers import OUT, files_in, only_file


def scan(folder: str) -> polars.LazyFrame:
    files, kind = files_in(folder)
    match kind:
        case "csv":
            return polars.scan_csv(files, try_parse_dates=True)
        case "jsonl":
            return polars.scan_ndjson(files)
        case "parquet":
            return polars.scan_parquet(files)
        case "json":
            return polars.read_json(only_file(folder)).lazy()
        case "avro":
            return polars.read_avro(only_file(folder)).lazy()
        case _:
            return polars.read_excel(only_file(folder)).lazy()


def convert(folder: str) -> None:
    scan(folder).sink_parquet(OUT, compression="zstd")


def drop(folder: str) -> None:
    rider = polars.struct(polars.col("rider").struct.field("id", "city")).alias("rider")
    scan(folder).drop("member").with_columns(rider).sink_parquet(OUT, compression="zstd")


def partition(folder: str) -> None:
    at = polars.col("at").dt
    keys = {"year": at.year(), "month": at.month(), "day": at.day(), "hour": at.hour()}
    folders = polars.PartitionBy("out", key={"kind": polars.col("kind"), **keys})
    times = polars.col("at").str.to_datetime("%Y-%m-%dT%H:%M:%S%.3fZ", time_zone="UTC")
    scan(folder).with_columns(times).sink_parquet(folders, compression="zstd", mkdir=True)
