"""Errors, classed by what has to happen before the call can succeed."""

from typing import Any


class SkipprError(Exception):
    """What failed, its `cause` and its `fix`. A run that failed leaves its closing `event`."""

    event: dict[str, Any] | None = None

    def __init__(self, what: str, cause: str | None = None, fix: str | None = None) -> None:
        super().__init__(what, cause, fix)
        self.what, self.cause, self.fix = what, cause, fix

    def __str__(self) -> str:
        lines = [
            self.what,
            self.cause and f"cause: {self.cause}",
            self.fix and f"fix:   {self.fix}",
        ]
        return "\n  ".join(printable(line) for line in lines if line)


class ConfigError(SkipprError, ValueError):
    """The config or the call must change."""


class DataError(SkipprError):
    """The input must change."""


class StateError(SkipprError):
    """The stored state is damaged, too new, or in another writer's hands."""


class UnavailableError(SkipprError):
    """A service or the machine is in the way. The same call may succeed later."""


class ArgumentError(ConfigError, TypeError):
    """A keyword that is unknown, missing or of the wrong kind."""


def printable(text: str) -> str:
    """Spells out the characters that a terminal would act on."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
