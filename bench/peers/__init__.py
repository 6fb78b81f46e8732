"""The other loaders, and the servers in Python. Each runs in a process of its own, by run.py."""

from pathlib import Path

OUT = "out/rows.parquet"


def files_in(folder: str) -> tuple[str, str]:
    """A pattern for the folder's files, and their format, such as `jsonl`."""
    endings = next(Path(folder).iterdir()).suffixes
    return f"{folder}/*{''.join(endings)}", endings[0][1:]


def only_file(folder: str) -> str:
    """For a reader that takes no pattern."""
    (path,) = Path(folder).iterdir()
    return str(path)
