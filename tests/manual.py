"""Reads the manual's pages, and runs a page's commands as a reader would type them.

A page runs in one shell, from its first block to its last:

- A `console` block has commands after `$ `, each followed by its output. The output of a command
  that fails ends with a line such as `(exit code 1)`.
- An `sh` block must succeed and print nothing.
- A `yaml` block that starts with a comment such as `# skippr.yml` is saved as that file.

With UPDATE_MANUAL=1, a page whose output differs is rewritten with the real output.
"""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# A command goes on after a line that ends in a backslash. Its output ends at the next command.
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", re.MULTILINE)
# What differs from run to run. The widths of a table's columns go with it.
MASKS = {
    # A sync prints this every 10 seconds, which a busy machine may reach.
    r"Sync status: .*\n": "",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC": "<time>",
    r"\b\d+(\.\d+)? ?m?s\b": "<duration>",
    r"(?<![0-9a-z])[0-9a-f]{8,}(?![0-9a-z])": "<id>",
    r"[\d.]+ \w+ of log": "<size> of log",
    r"(?<=\S) {2,}": "  ",
    r"─{2,}": "──",
}


def blocks(page, language):
    found = BLOCK.findall((ROOT / page).read_text())
    return [body for block_language, body in found if block_language == language]


def masked(text):
    for pattern, mask in MASKS.items():
        text = re.sub(pattern, mask, text)
    return text


def commands_of(language, body):
    if language == "console":
        assert body.startswith("$ "), f"this output follows no command:\n{body}"
        return [command for command, _ in COMMAND.findall(body)]
    if language == "sh":
        # Not in a subshell, which would lose the block's `export` and `cd`.
        return [f"set -e\n{body}set +e\n"]
    name = re.match(r"# (\S+)\n", body)
    assert language == "yaml" and name, f"no test would run this block:\n{body}"
    return [f"cat > {name[1]} <<'END OF FILE'\n{body}END OF FILE\n"]


def outputs_of(commands, folder, env):
    """Runs the commands in one shell. Ends whatever they have left in the background."""
    script = "".join(f"{command}printf '\\0%d\\0' $?\n" for command in commands)
    with tempfile.TemporaryFile("w+") as printed:
        streams = {"stdin": subprocess.DEVNULL, "stdout": printed, "stderr": printed}
        shell = subprocess.Popen(
            ["bash", "-c", script], cwd=folder, env=env, start_new_session=True, **streams
        )
        try:
            shell.wait(300)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        printed.seek(0)
        *parts, rest = printed.read().split("\0")
    finished = len(parts) // 2
    assert finished == len(commands), f"the shell ended in\n{commands[finished]}{rest}"
    for output, code in zip(parts[::2], parts[1::2], strict=True):
        lines = [line.rstrip() for line in output.rstrip().splitlines()]
        lines += [] if code == "0" else [f"(exit code {code})"]
        yield "".join(f"{line}\n" for line in lines)


def check_transcript(page, folder, env, stand_ins=None, only=None):
    """Runs the page in `folder`, and compares the output that it shows with the real output.

    `stand_ins` maps text in the page, such as a port, to what this test has in its place. `only`
    names the one language whose blocks are run.
    """
    text = Path(page).read_text()
    stand_ins = {"/home/me/project": str(folder), **(stand_ins or {})}
    chosen = [block for block in BLOCK.finditer(text) if only in (None, block[1])]
    commands = [command for block in chosen for command in commands_of(*block.groups())]
    assert commands, f"{page} has no commands"
    for shown, real in stand_ins.items():
        commands = [command.replace(shown, real) for command in commands]
    outputs = outputs_of(commands, folder, env)

    def with_real_output(step):
        output = next(outputs)
        for shown, real in stand_ins.items():
            output = output.replace(real, shown)
        return step[0] if masked(output) == masked(step[2]) else f"$ {step[1]}{output}"

    def after_running(block):
        if only not in (None, block[1]):
            return block[0]
        if block[1] == "console":
            return f"```console\n{COMMAND.sub(with_real_output, block[2])}```"
        output = next(outputs)
        assert not output, f"the page does not show what this prints:\n{block[2]}{output}"
        return block[0]

    real_text = BLOCK.sub(after_running, text)
    if os.environ.get("UPDATE_MANUAL"):
        Path(page).write_text(real_text)
    else:
        assert text == real_text, "if the real output is right, run again with UPDATE_MANUAL=1"
