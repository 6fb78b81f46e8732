import polars
import polars_avro
import polars_hash

from bench.peers import OUT, files_in
from bench.peers.with_polars import scan


def convert_avro(folder: str) -> None:
    polars_avro.scan_avro(files_in(folder)[0]).sink_parquet(OUT, compression="zstd")


def hash_fields(folder: str, key: str) -> None:
    def hmac(field: polars.Expr) -> polars.Expr:
        hashed: polars.Expr = polars_hash.CryptographicHashingNameSpace(
            field.cast(polars.String)
        ).hmac_sha256(key=key)
        return hashed

    rider = polars.col("rider").struct.with_fields(hmac(polars.field("id")))
    hashed = scan(folder).with_columns(hmac(polars.col("event_id")), rider)
    hashed.sink_parquet(OUT, compression="zstd")
