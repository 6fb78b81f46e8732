import pandas

from bench.peers import OUT, only_file


def convert_xml(folder: str) -> None:
    trips = pandas.read_xml(only_file(folder), parse_dates=["started_at", "ended_at", "day"])
    trips.to_parquet(OUT, compression="zstd")
