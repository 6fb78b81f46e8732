"""The caller's position in `Session.write`, as the JSON that the log keeps."""

import json

from skippr._errors import ArgumentError

# Every commit holds the old position and the new one.
MAX_BYTES = 64 << 10


class _Absent:
    def __repr__(self) -> str:
        return "<unchanged>"


ABSENT = _Absent()


def to_json(checkpoint: object) -> str | None:
    """Refuses what `Session.checkpoint` could not give back as it was."""
    if checkpoint is ABSENT:
        return None
    # As a rule it is the cursor after an API's last page. Keeping the old position would land that
    # page again, and storing None would land them all again.
    if checkpoint is None:
        raise ArgumentError(
            "checkpoint cannot be None",
            "that is what checkpoint() returns before anything is read",
            'leave it out to keep the position, or pass a value such as {"next": None}',
        )
    try:
        text = json.dumps(checkpoint, allow_nan=False, separators=(",", ":"))
        _require_text_keys(checkpoint)
    except (TypeError, ValueError, RecursionError) as error:
        fix = "pass text, numbers, lists and dicts with text keys; a datetime as .isoformat()"
        raise ArgumentError("checkpoint is not a JSON value", str(error), fix) from None
    if len(text) > MAX_BYTES:
        cause = f"it has {len(text)} bytes as JSON, and the limit is {MAX_BYTES}"
        raise ArgumentError("checkpoint is too large", cause, "keep a position in it, not records")
    return text


def _require_text_keys(value: object) -> None:
    """JSON would turn the key 0 into "0", under which the caller would not look."""
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"a key of type {type(key).__name__} would come back as text")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _require_text_keys(item)
