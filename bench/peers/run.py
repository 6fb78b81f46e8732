"""`run.py MODULE.FUNCTION ARGUMENT…` calls a function of this folder, and prints its seconds.

Each peer has a module, so that a process holds only that peer's libraries, and imports them before
the clock starts. A function that must prepare something returns the seconds that count.
"""

import importlib
import sys
import time
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[2])
module, name = sys.argv[1].split(".")
function = getattr(importlib.import_module(f"bench.peers.{module}"), name)
start = time.perf_counter()
seconds = function(*sys.argv[2:])
print(time.perf_counter() - start if seconds is None else seconds)
