"""`stopwatch.py REPORT COMMAND…` writes the command's exit code, seconds and peak bytes to REPORT.

A child's peak memory starts at its parent's. This parent has imported next to nothing, so the
figure is the command's, however large the benchmark's own process has grown.
"""

import os
import sys
import time

report, *command = sys.argv[1:]
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
seconds = time.perf_counter() - start
with open(report, "w") as file:
    print(os.waitstatus_to_exitcode(status), seconds, usage.ru_maxrss * 1024, file=file)
