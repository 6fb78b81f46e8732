"""Runs one pipeline on several Ray workers, which share a bucket and a log."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

from skippr import _native
from skippr._config import Config
from skippr._errors import ConfigError, UnavailableError
from skippr._references import PipelineRef
from skippr._session import Session

# A role's files and addresses belong to the machine that has them.
SHARED_VARIABLES = re.compile(
    "AWS_(ENDPOINT_URL.*|(DEFAULT_)?REGION|ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|MAX_ATTEMPTS|EC2_METADATA_DISABLED)"
    "|SKIPPR_(S3_BUCKET|WAL_S3_BUCKET|STORE_.*|RUNTIME_.*|AWS_.*)"
)
COUNTS = ("total_rows", "dead_letters", "repairs", "tombstones")
GRACE_SECONDS = 15


def sync(
    pipeline: PipelineRef, workers: int, *, once: bool = True, max_retries: int = 3, **options: Any
) -> dict[str, Any]:
    """Returns the sums of the workers' closing events, and those events under `workers`.

    A worker that is killed, or meets an `UnavailableError`, starts again from its last commit, and
    then counts from there. `options` go to `ray.remote`, such as `num_cpus`.
    """
    try:
        import ray
    except ImportError:
        raise ConfigError("Ray is not installed", fix="run `pip install ray`") from None
    if not (isinstance(workers, int) and workers > 0):
        raise ConfigError("workers must be a whole number above 0", fix="pass workers=4, say")
    text = pipeline.config.to_yaml()
    variables = _variables_for_workers(text, pipeline.config.path)
    # A process for each attempt, so that no other task finds these variables.
    usual = {
        "max_retries": max_retries,
        "retry_exceptions": [UnavailableError],
        "max_calls": 1,
        "scheduling_strategy": "SPREAD",
    }
    task = ray.remote(**usual | options)(_work)
    job = (text, pipeline.config.path, pipeline.name, variables, once)
    attempts = [task.remote(*job, (index, workers)) for index in range(workers)]
    try:
        events = ray.get(attempts)
    except ray.exceptions.RayTaskError as error:
        # Ray can abort this whole program if a task is cancelled just as it starts. Workers mostly
        # fail alike, so the others get time to start and end by themselves.
        ray.wait(attempts, num_returns=workers, timeout=GRACE_SECONDS)
        raise error.cause from None
    finally:
        for unfinished in ray.wait(attempts, num_returns=workers, timeout=0)[1]:
            ray.cancel(unfinished)
    sums = {key: sum(event[key] for event in events) for key in COUNTS}
    return {
        "event": "sync_complete",
        "ok": True,
        "pipeline": pipeline.name,
        **sums,
        "workers": events,
    }


def _variables_for_workers(text: str, path: Path) -> dict[str, str]:
    """With those of `.env`: another node lacks that file, and would take their defaults."""
    shared = {name: value for name, value in os.environ.items() if SHARED_VARIABLES.fullmatch(name)}
    return shared | _native.variables(path, re.findall(r"\$\{(\w+)", text))


def _work(
    text: str, path: Path, name: str, variables: dict[str, str], once: bool, worker: tuple[int, int]
) -> dict[str, Any]:
    os.environ.update(variables)
    config = Config()
    config._path = path
    config._edit({"include": text})
    with tempfile.TemporaryDirectory(prefix="skippr-") as scratch:
        session = Session(
            config.get_pipeline(name), wal_storage="clustered", data_dir=scratch, progress=False
        )
        return session.sync(once, worker=worker)
