"""Takes docs/page.png, a picture of `skipprd ui` after two days of real syncs of made-up orders.

Run it as `python3 scripts/screenshot.py [SKIPPRD]`. It needs Chromium, and faketime, which sets the
clock of each sync back so that the plots span two days.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Just under two days, since the page shows a week once the runs fill its shorter plot.
HOURS = 46
CONFIG = """\
pipelines:
  shop: {data_source: data_sources.exports, data_sink: data_sinks.lake}
data_sources:
  exports: {File: {path: exports, namespace_by: folder}}
data_sinks:
  lake: {File: {output_dir: lake}}
"""


def program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"error: {name} is missing")


def write_exports(folder: Path, hour: int, rng: random.Random) -> None:
    """Trade rises and falls each day, and a few files have lines that are cut off."""
    busyness = 14 - abs(hour % 24 - 13)
    for table, scale in (("orders", 60), ("customers", 6)):
        lines = []
        for number in range(busyness * scale + rng.randrange(scale * 3)):
            record: dict[str, object] = {"id": hour * 10_000 + number}
            record["city"] = rng.choice(["Lyon", "Oslo", "Porto"])
            if table == "orders":
                record["amount"] = rng.randrange(100, 9000) / 100
            is_cut = table == "orders" and hour in (9, 34, 35) and number % 200 == 50
            lines.append(json.dumps(record)[: 20 if is_cut else None] + "\n")
        path = folder / "exports" / table / f"{hour:02}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(lines))
        written = time.time() - (HOURS - hour) * 3600
        os.utime(path, (written, written))


def main() -> None:
    skipprd = os.path.abspath(program(sys.argv[1] if sys.argv[1:] else "skipprd"))
    faketime, chromium = program("faketime"), program(os.environ.get("CHROMIUM", "chromium"))
    rng = random.Random(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "skippr.yml").write_text(CONFIG)
        for hour in range(HOURS):
            write_exports(folder, hour, rng)
            clock = [faketime, "--exclude-monotonic", "-f", f"-{HOURS - 1 - hour}h"]
            env = {**os.environ, "NO_FAKE_STAT": "1"}
            subprocess.run([*clock, skipprd, "sync", "--once"], cwd=folder, env=env, check=True)

        with subprocess.Popen([skipprd, "ui"], cwd=folder, stdout=subprocess.PIPE, text=True) as ui:
            try:
                assert ui.stdout
                url = ui.stdout.readline().strip()
                options = ["--headless", "--hide-scrollbars", "--window-size=1200,845"]
                options += [f"--user-data-dir={folder / 'browser'}", "--virtual-time-budget=30000"]
                # The browser is to reach nothing but the page.
                options += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
                options += ["--no-proxy-server", "--disable-background-networking"]
                options += ["--disable-component-update", "--disable-sync", "--disable-quic"]
                # Chromium's sandbox does not start as root.
                options += ["--no-sandbox"] if os.geteuid() == 0 else []
                picture = f"--screenshot={ROOT / 'docs/page.png'}"
                subprocess.run([chromium, *options, picture, url], check=True, timeout=120)
            finally:
                ui.terminate()


if __name__ == "__main__":
    main()
