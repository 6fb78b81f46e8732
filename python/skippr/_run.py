"""Follows one job of the engine from the calling thread, where Ctrl-C and `logging` belong."""

import json
import logging
from collections.abc import Callable, Iterator
from typing import Any

from skippr import _native
from skippr._errors import SkipprError, printable
from skippr._libraries import offer_libraries
from skippr._progress import Progress

Event = dict[str, Any]
POLL_SECONDS = 0.05
logger = logging.getLogger("skippr")


class Run:
    def __init__(
        self,
        request: dict[str, object],
        progress: Progress,
        on_event: Callable[[Event], object] | None,
    ) -> None:
        offer_libraries()
        self.job, self._progress, self._on_event = (
            _native.Job(json.dumps(request)),
            progress,
            on_event,
        )
        self.last_event: Event = {}
        self.failure: SkipprError | None = None
        # What the job has read from the log or committed to it: JSON, by slot.
        self.positions: dict[str, str | None] = {}

    def messages(self, seconds: float = POLL_SECONDS) -> Iterator[tuple[str, Any]]:
        """Each kind and value until the job ends, after doing what the message calls for."""
        while True:
            kind, value = self.job.next(seconds)
            for level, line in _native.take_logs():
                logger.log(level, "%s", printable(line))
            if kind == "event":
                self._take(json.loads(value))
            elif kind == "failure":
                self.failure = self.failure or value
            elif kind == "position":
                self.positions.update([value])
            elif kind == "end":
                return self._progress.clear()
            yield kind, value

    def catch_up(self) -> None:
        any(kind == "idle" for kind, _ in self.messages(0))

    def finish(self, feed: Callable[["Run"], None] = lambda _: None) -> Event:
        """Returns the closing event. An interruption stops the job; a second does not wait."""
        try:
            feed(self)
            all(self.messages())
        except BaseException:
            self.job.stop()
            self._on_event = None
            all(self.messages())
            raise
        return self.last_event

    def raise_failure(self) -> None:
        if self.failure:
            self.failure.event = self.last_event or None
            raise self.failure

    def _take(self, event: Event) -> None:
        name = event.get("event", "")
        if name == "progress":
            return self._progress.show(event)
        self.last_event = event
        self._progress.clear()
        if name == "warning" or (name.endswith("_error") and not self.job.is_stopped()):
            logger.warning(
                "%s: %s", event["pipeline"], printable(event.get("message") or event["error"])
            )
        elif name:
            logger.info("%s", json.dumps(event))
        if self._on_event and name:
            self._on_event(event)
