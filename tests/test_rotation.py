"""Logs that are rotated, by the real logrotate and as logging libraries do it."""

import contextlib
import gzip
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import ids, wait_for

STYLES = {
    "rename": "create",
    "no create": "nocreate",
    "copytruncate": "copytruncate",
    "compress": "create\ncompress",
    "delaycompress": "create\ncompress\ndelaycompress",
    "copytruncate and compress": "copytruncate\ncompress",
    "copytruncate and delaycompress": "copytruncate\ncompress\ndelaycompress",
    "dated": "create\ndateext\ndateformat -%Y%m%d{serial:02}",
    "dated and compress": "copytruncate\ncompress\ndateext\ndateformat -%Y%m%d{serial:02}",
    "extension": "create\nextension .log\ncompress",
    "olddir": "create\ncompress\nolddir old\ncreateolddir",
}
SOURCES = {"folder": "in", "file": "in/app.log", "glob": "in/*.log"}


class Log:
    """`in/app.log`, with ids that count up from 0."""

    def __init__(self, project, style="rename"):
        self.project, self.style, self.count, self.serial = project, style, 0, 0

    def write(self, records):
        self.project.append("app.log", ids(*range(self.count, self.count + records)))
        self.count += records

    def rotate(self):
        self.serial += 1
        config, root = self.project.root / "logrotate.conf", self.project.root
        directives = STYLES.get(self.style, self.style).format(serial=self.serial)
        config.write_text(f"{root}/in/app.log {{\nrotate 50\nmissingok\n{directives}\n}}\n")
        config.chmod(0o644)
        (root / "in").chmod(0o755)
        program = Path(os.environ["LOGROTATE"])
        # A package that was only unpacked has its library beside it.
        libraries = ":".join(map(str, program.parent.parent.glob("lib/*-linux-gnu")))
        command = [program, "--force", "--state", root / "logrotate.state", config]
        subprocess.run(command, check=True, env={**os.environ, "LD_LIBRARY_PATH": libraries})

    def has_landed(self, start=0):
        return self.project.ids() == list(range(start, self.count))


@pytest.mark.parametrize("path", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.slow
def test_each_record_lands_once_and_in_order(project, style, path):
    project.configure({"path": path})
    log, rng = Log(project, style), random.Random(style + path)
    log.write(3)
    project.sync()
    for rotations in [1, 3, 0, 2, 1]:
        for _ in range(rotations):
            log.write(rng.choice([1, 4, 30]))
            log.rotate()
        if rng.random() < 0.7:
            log.write(rng.choice([1, 30]))
        assert project.sync() == ""
        assert log.has_landed()


@pytest.mark.parametrize("style", ["compress", "delaycompress", "copytruncate"])
def test_named_log_leaves_out_what_was_rotated_before_its_first_sync(project, style):
    project.configure({"path": "in/app.log"})
    log = Log(project, style)
    for _ in range(2):
        log.write(20)
        log.rotate()
    for _ in range(3):
        log.write(2)
        project.sync()
        log.write(2)
        log.rotate()
    project.sync()
    assert log.has_landed(start=40)


def test_first_load_of_a_folder_starts_with_the_oldest_rotation(project):
    log = Log(project, "delaycompress")
    for _ in range(11):
        log.write(2)
        log.rotate()
    log.write(2)
    project.sync()
    assert log.has_landed()


@contextlib.contextmanager
def sync_that_has_listed(project):
    """Freezes a sync inside a file that comes before the log."""
    project.write("a.log", '{"pad": "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"}\n' * 300_000)
    sync = project.start("sync", "--once")

    def is_reading():
        sync.send_signal(signal.SIGSTOP)
        with contextlib.suppress(OSError):
            links = Path(f"/proc/{sync.pid}/fd").iterdir()
            if any(link.readlink().name == "a.log" for link in links):
                return True
        sync.send_signal(signal.SIGCONT)

    wait_for(is_reading)
    yield
    sync.send_signal(signal.SIGCONT)
    assert sync.wait(120) == 0


@pytest.mark.parametrize("path", ["in", "in/*.log"])
@pytest.mark.parametrize("style", ["rename", "copytruncate", "compress"])
def test_rotation_between_listing_and_reading_lands_in_the_same_run(project, style, path):
    project.configure({"path": path}, {})
    log = Log(project, style)
    log.write(5)
    project.sync()
    log.write(5)
    with sync_that_has_listed(project):
        for _ in range(2):
            log.rotate()
            log.write(30)
    landed = project.duckdb("SELECT id FROM {sink} WHERE id IS NOT NULL")
    assert landed == [(id,) for id in range(log.count)]


@pytest.mark.parametrize("style", ["delaycompress", "copytruncate and compress"])
def test_continuous_sync_follows_a_log_that_keeps_rotating(project, style):
    project.configure({"path": "in/app.log"}, sync_frequency_seconds=1)
    log = Log(project, style)
    log.write(1)
    sync = project.start("sync")
    project.wait_for_rows(1)
    for turn in range(30):
        log.write(20)
        if turn % 6 == 0:
            project.wait_for_rows(log.count - 20)
        log.rotate()
    project.wait_for_rows(log.count)
    sync.terminate()
    sync.wait()
    project.sync()
    assert log.has_landed()


@pytest.mark.parametrize("path", ["in", "in/app.log"])
def test_copy_that_rotation_has_made_does_not_land_beside_its_original(project, path):
    project.configure({"path": path})
    log = Log(project, "copy")
    for _ in range(3):
        log.write(12)
        log.rotate()
        assert project.sync() == ""
    log.write(1)
    log.style = "copytruncate and compress"
    log.rotate()
    assert project.sync() == ""
    assert log.has_landed()


def test_log_waits_while_its_rotation_is_being_compressed(project):
    log = Log(project)
    log.write(12)
    project.sync()
    log.write(2)
    log.rotate()
    log.write(2)
    plain = project.root / "in/app.log.1"
    packed = gzip.compress(plain.read_bytes())
    with (project.root / "in/app.log.1.gz").open("wb", buffering=0) as out:
        out.write(packed[:-10])
        assert "being written" in project.sync()
        out.write(packed[-10:])
    project.sync()
    plain.unlink()
    assert project.sync() == ""
    assert log.has_landed()


def test_lines_that_a_program_adds_after_the_rename_land(project):
    project.configure({"path": "in/app.log"})
    log = Log(project, "delaycompress")
    log.write(2)
    project.sync()
    log.rotate()
    project.sync()
    project.append("app.log.1", ids(2))
    log.count += 1
    log.write(2)
    log.rotate()
    project.sync()
    assert log.has_landed()


def test_writer_that_does_not_append_leaves_a_hole_that_is_passed_over(project):
    log = Log(project, "copytruncate")
    with (project.root / "in/app.log").open("wb", buffering=0) as writer:
        for start in range(0, 24_000, 8000):
            writer.write(ids(*range(start, start + 8000)).encode())
            project.sync()
            log.rotate()
    assert (project.ids(), project.dead_letters()) == (list(range(24_000)), [])


@pytest.mark.parametrize("style", ["rename", "copytruncate and compress"])
def test_line_that_each_generation_repeats_is_no_rewrite(project, style):
    log = Log(project, style)
    for id in range(1, 4):
        project.append("app.log", ids(0, id))
        project.sync()
        log.rotate()
    assert project.ids() == [0, 1, 0, 2, 0, 3]


def test_rotated_files_feed_the_table_of_their_log(project):
    project.configure({"namespace_by": "file"})
    log = Log(project, "compress")
    for _ in range(2):
        log.write(2)
        log.rotate()
    project.sync()
    assert project.rows("--namespace", "app") == [{"id": id} for id in range(4)]


def test_log_that_begins_and_rotates_between_two_syncs_lands_whole(project):
    project.configure({"path": "in/*.log"})
    os.utime(project.write("other.log", ids(-1)), (1, 1))
    project.sync()
    log = Log(project, "compress")
    log.write(2)
    log.rotate()
    log.write(2)
    project.sync()
    assert log.has_landed(start=-1)


def test_files_that_only_look_rotated_stay_out(project):
    project.configure({"path": "in/export.csv"})
    project.load("export.csv", "id\n1\n")
    project.write("export.csv.1", "id\n8\n")
    project.write("export-20260101.csv", "id\n9\n")
    project.append("export.csv", "2\n")
    assert (project.sync(), project.ids()) == ("", [1, 2])


def test_log_of_its_own_with_a_name_like_a_rotation_stays_out(project):
    project.configure({"path": "in/worker.log"})
    project.load("worker.log", ids(1))
    project.write("worker-2.log", ids(8))
    project.write("staging/worker-2026-03-01.log", ids(9))
    project.sync()
    project.append("worker-2.log", ids(7))
    (project.root / "in/worker.log").rename(project.root / "in/worker.log.1")
    assert (project.load("worker.log", ids(2)), project.ids()) == ("", [1, 2])


@pytest.mark.parametrize("name", ["yesterday.txt", "kept/before", "app.json.2026-03-01T10:00:00"])
def test_named_file_is_followed_to_any_new_name_nearby(project, name):
    project.configure({"path": "in/app.json"})
    path = project.write("app.json", ids(1))
    project.sync()
    project.append("app.json", ids(2))
    os.renames(path, path.parent / name)
    assert (project.load("app.json", ids(3)), project.ids()) == ("", [1, 2, 3])


def test_link_that_is_pointed_at_the_next_file_loses_nothing(project):
    project.configure({"path": "in/current"})
    link = project.root / "in/current"
    link.symlink_to(project.write("days/monday", ids(1)))
    project.sync()
    project.append("days/monday", ids(2))
    link.unlink()
    link.symlink_to(project.write("days/tuesday", ids(3)))
    assert (project.sync(), project.ids()) == ("", [1, 2, 3])


@pytest.mark.parametrize("path", ["in", "in/sales.csv"])
@pytest.mark.parametrize("rotated", ["sales.csv.{}", "sales.{}.csv"])
def test_table_goes_on_under_its_header_after_a_truncation(project, path, rotated):
    def copy_and_truncate():
        for count in [2, 1]:
            with contextlib.suppress(FileNotFoundError):
                os.rename(folder / rotated.format(count), folder / rotated.format(count + 1))
        (folder / rotated.format(1)).write_bytes((folder / "sales.csv").read_bytes())
        os.truncate(folder / "sales.csv", 0)

    project.configure({"path": path})
    folder = project.root / "in"
    with (folder / "sales.csv").open("ab", buffering=0) as writer:
        writer.write(b"shop,item\na,tea\n")
        project.sync()
        writer.write(b"b,jam\n")
        copy_and_truncate()
        writer.write(b"c,oil\nd,ri")
        project.sync()
        copy_and_truncate()
        writer.write(b"ce\ne,salt\n")
        project.sync()
        writer.write(b"f,figs\n")
        project.sync()
    items = {"a": "tea", "b": "jam", "c": "oil", "e": "salt", "f": "figs"}
    assert project.rows() == [{"shop": shop, "item": item} for shop, item in items.items()]
    assert [letter["record"] for letter in project.dead_letters()] == ["d,ri", "ce"]


def test_rotated_table_may_repeat_its_header_and_its_first_row(project):
    for day in range(1, 3):
        path = project.write("events.csv", f"id,event\n0,started\n{day},sold\n")
        assert project.sync() == ""
        path.rename(path.with_name(f"events.csv-2026030{day}"))
    assert project.ids() == [0, 1, 0, 2]
