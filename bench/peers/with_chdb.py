import chdb

from bench.peers import OUT, files_in


def insert(folder: str, columns: str, into: str = f"file('{OUT}')") -> None:
    files, kind = files_in(folder)
    name = {"csv": "CSVWithNames", "parquet": "Parquet", "avro": "Avro"}.get(kind, "JSONEachRow")
    chdb.query(f"INSERT INTO FUNCTION {into} SELECT {columns} FROM file('{files}', '{name}') AS t")


def convert(folder: str) -> None:
    insert(folder, "*")


def drop(folder: str) -> None:
    rider = "(t.rider.id, t.rider.city)::Tuple(id Nullable(Int64), city Nullable(String))"
    insert(folder, f"* EXCEPT (member) REPLACE ({rider} AS rider)")


def hash_fields(folder: str, key: str) -> None:
    def hmac(field: str) -> str:
        return f"lower(hex(HMAC('sha256', toString(t.{field}), '{key}')))"

    kind = "Tuple(id Nullable(String), city Nullable(String), plan Nullable(String))"
    rider = f"({hmac('rider.id')}, t.rider.city, t.rider.plan)::{kind}"
    insert(folder, f"* REPLACE ({hmac('event_id')} AS event_id, {rider} AS rider)")


def partition(folder: str) -> None:
    hour = "formatDateTime(at, '/year=%Y/month=%m/day=%d/hour=%H')"
    path = f"assumeNotNull(concat('kind=', kind, {hour}))"
    insert(
        folder, "*", f"file('out/{{_partition_id}}/rows.parquet', 'Parquet') PARTITION BY {path}"
    )
