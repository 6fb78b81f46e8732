"""What a person gets at a terminal: colour, and a prompt that remembers."""

import os
import pty
import select

import pytest
from conftest import ids


class Terminal:
    def __init__(self, project, *args, **env):
        (self.screen, own), self.unread = pty.openpty(), b""
        ends = {"stdin": own, "stdout": own, "stderr": own, "start_new_session": True}
        self.process = project.start(*args, env=project.env | {"TERM": "xterm"} | env, **ends)
        os.close(own)

    def read_until(self, text):
        while text not in self.unread:
            assert select.select([self.screen], [], [], 60)[0], self.unread
            self.unread += os.read(self.screen, 4096)
        shown, _, self.unread = self.unread.partition(text)
        return shown + text

    def type(self, keys):
        self.read_until(b"sql> ")
        os.write(self.screen, keys)


@pytest.mark.parametrize(("env", "is_coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_labels_get_colour_unless_it_is_unwanted(project, env, is_coloured):
    shown = Terminal(project, "df", "-p", "nope", **env).read_until(b"fix:")
    assert (b"\x1b[" in shown) == is_coloured
    assert "\x1b" not in project.run("df", "-p", "nope", code=1).stderr


def test_prompt_edits_lines_and_has_the_statements_of_the_last_time(project):
    project.load("a.json", ids(20, 22))
    first = Terminal(project, "query")
    start_of_line, up, end_of_input = b"\x01", b"\x1b[A", b"\x04"
    first.type(b"sum(id) * 101 FROM p;" + start_of_line + b"SELECT \r")
    first.read_until(b"4242")
    first.type(end_of_input)
    assert first.process.wait(timeout=60) == 0
    second = Terminal(project, "query")
    second.type(up + b"\r")
    second.read_until(b"4242")
    assert (project.root / ".skippr/.query-history").stat().st_mode & 0o077 == 0
