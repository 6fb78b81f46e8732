"""The commands that the package installs."""

import signal
import sys
from collections.abc import Callable

from skippr import _native
from skippr._libraries import offer_libraries


def _run(command: Callable[[list[str]], int]) -> int:
    # Python's handler would only note Ctrl-C, for after the command.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    offer_libraries()
    return command(sys.argv)


def skipprd() -> int:
    return _run(_native.skipprd)


def skiff() -> int:
    return _run(_native.skiff)
