"""One line of progress, which a terminal or a notebook rewrites in place."""

import sys
import time
from typing import Any

REDRAW_SECONDS = 0.25


def is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class Progress:
    def __init__(self, is_shown: bool) -> None:
        self._is_shown, self._width, self._drawn_at = is_shown, 0, time.monotonic()

    def show(self, event: dict[str, Any]) -> None:
        if self._is_shown and time.monotonic() - self._drawn_at >= REDRAW_SECONDS:
            done, total = event["bytes"], event["total_bytes"]
            size = (
                f"{min(done / total, 1):.0%} of {total / 1e6:,.0f} MB"
                if total
                else f"{done / 1e6:,.0f} MB"
            )
            self._draw(f"{event['pipeline']}: {size}, {event['records']:,} records")

    def clear(self) -> None:
        if self._width:
            self._draw("")

    def _draw(self, line: str) -> None:
        print(f"\r{line:{self._width}}", end="" if line else "\r", file=sys.stderr, flush=True)
        self._width, self._drawn_at = len(line), time.monotonic()
