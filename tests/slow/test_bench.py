"""Every job of the benchmark runs on tiny input, passes its checks, and writes its rows."""

import re
import subprocess

import pytest
from conftest import BINARY, ROOT

# The first run installs the peers, which two must not do at once.
pytestmark = pytest.mark.xdist_group("bench")
PAGE = (ROOT / "docs/performance.md").read_text()
BLOCK = re.compile(r"<!-- bench (\S+) -->\n(.*?)<!-- end -->", re.DOTALL)
TABLES = dict(BLOCK.findall(PAGE))


def bench(*arguments, code=0):
    command = [ROOT / "scripts/bench", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800)
    assert done.returncode == code, done.stderr
    return done


def labels(table):
    """The first cell of each job's first row."""
    return re.findall(r"^\| ([^|]+) \|", table, re.MULTILINE)[1:]


@pytest.fixture(scope="module")
def jobs():
    listing = bench("--help").stdout.partition("sections and their jobs")[2].splitlines()[1:]
    return {section: names for section, *names in map(str.split, listing)}


@pytest.fixture
def page(tmp_path):
    path = tmp_path / "performance.md"
    path.write_text(PAGE)
    return path


@pytest.fixture
def write(page, tmp_path_factory):
    """Runs jobs into the copy of the page, and returns what they print."""
    tiny = ["--scale=0.001", "--runs=1", "--folder", tmp_path_factory.getbasetemp() / "bench"]

    def run(*words, binary=BINARY, code=0):
        return bench(*words, *tiny, "--binary", binary, "--write", "--page", page, code=code)

    return run


def test_page_has_a_table_for_each_section(jobs):
    assert list(TABLES) == list(jobs)


@pytest.mark.parametrize("section", TABLES)
def test_section_replaces_its_table_and_nothing_else(section, jobs, page, write):
    printed = write(section).stdout
    table = dict(BLOCK.findall(page.read_text()))[section]
    assert table.strip() in printed
    assert len(labels(table)) == len(jobs[section])
    # A row whose job has been renamed or removed would stay on the page until the next `--write`.
    assert set(labels(TABLES[section])) <= set(labels(table))
    marker = f"<!-- bench {section} -->\n"
    assert page.read_text() == PAGE.replace(marker + TABLES[section], marker + table)


def test_one_job_replaces_only_its_row_and_draws_the_chart(page, write):
    printed = write("files", "trips", "--beside=duckdb").stdout
    (row,) = set(page.read_text().splitlines()) - set(PAGE.splitlines())
    assert row.startswith("| `trips` |") and row in printed and row.count("×") == 1
    assert labels(page.read_text()) == labels(PAGE)
    assert re.search(r"[\d.]+ s", row)[0] in page.with_name("speed.svg").read_text()


def test_loader_that_lands_no_rows_gets_no_figure(page, write):
    assert (
        "these jobs failed: files trips"
        in write("files", "trips", binary="/bin/true", code=1).stderr
    )
    assert page.read_text() == PAGE


def test_figures_of_another_scale_stay_off_the_page():
    arguments = ["workloads", "--write", "--scale=0.001", "--binary", BINARY]
    assert "takes no --scale" in bench(*arguments, code=2).stderr
