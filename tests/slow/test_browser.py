"""The page in a real Chromium."""

import os
import shutil
import subprocess

import pytest
import yaml
from conftest import ids, lines
from page import Page
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "install Chromium, or set CHROMIUM to its program"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def visit(browser, project):
    """Each test also fails on a script's error, a breach of the policy or a request elsewhere."""
    context, complaints = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []

    def visit():
        server, tab = Page(project), context.new_page()
        origin = f"http://{server.address.netloc}/"
        tab.on("pageerror", lambda error: complaints.append(error.message))
        tab.on("dialog", lambda dialog: complaints.append(dialog.message))
        tab.on("console", lambda said: "Policy" in said.text and complaints.append(said.text))
        tab.on("request", lambda it: it.url.startswith(origin) or complaints.append(it.url))
        tab.goto(server.url)
        return tab, server

    yield visit
    context.close()
    assert complaints == []


def figure(tab, label):
    return tab.locator("#figures > div", has_text=label).locator(".value")


def test_page_follows_a_sync_from_before_its_start_to_its_kill(project, duck_file, visit):
    duck_file.configure(sync_frequency_seconds=1, write_mode="merge", primary_key="id")
    tab, server = visit()
    expect(tab.get_by_text("This pipeline has not run yet")).to_be_visible()
    project.write("a.jsonl", ids(1, 2))
    sync = project.start("sync", stderr=subprocess.PIPE, text=True)
    expect(figure(tab, "Rows loaded")).to_have_text("2")
    project.write("b.jsonl", lines({"id": 2, "city": "Oslo"}) + "?\n")
    expect(figure(tab, "Rows loaded")).to_have_text("3")
    expect(tab.locator("#preview")).to_contain_text("Oslo")
    expect(figure(tab, "Rows held")).to_have_text("2")
    expect(tab.locator("figure.letters .bar")).to_have_count(1)
    expect(tab.locator("#schema .history")).to_contain_text("city")
    expect(tab.locator("#letters")).to_contain_text("deadletters export -p p")
    sync.kill()
    assert "waiting" not in sync.communicate()[1]
    expect(tab.locator("#heading .state")).to_have_text("Interrupted")
    server.process.kill()
    expect(tab.get_by_text("The page is not being updated")).to_be_visible()
    expect(figure(tab, "Rows loaded")).to_have_text("3")


def test_markup_in_data_names_and_errors_stays_text(project, visit):
    project.write("<b>.jsonl", lines({MARKUP: MARKUP}) + MARKUP + "\n")
    project.sync()
    tab, _ = visit()
    tab.get_by_role("button", name="Details of run 1").click()
    for section in ["#preview", "#letters", "#schema"]:
        expect(tab.locator(section)).to_contain_text(MARKUP)
    expect(tab.locator("#runs")).to_contain_text("in/<b>.jsonl")
    assert tab.locator("main img, main script").count() == 0


def test_keyboard_reaches_every_control_and_keeps_its_place_through_updates(project, visit):
    project.load("a.jsonl", ids(1, 2) + "?\n")
    tab, _ = visit()
    expect(tab.locator("#letters .command").first).to_be_visible()

    def tab_to(element):
        for _ in range(30):
            tab.keyboard.press("Tab")
            if element.evaluate("element => element === document.activeElement"):
                return element
        raise AssertionError("not reached")

    year = tab_to(tab.get_by_role("button", name="Year"))
    tab.keyboard.press("Enter")
    expect(year).to_have_attribute("aria-pressed", "true")
    tab_to(tab.locator(".plots"))
    tab.keyboard.press("Home")
    expect(tab.locator("figure.rows .reading")).to_contain_text("0 from")
    details = tab_to(tab.get_by_role("button", name="Details of run 1"))
    tab.keyboard.press("Space")
    project.load("b.jsonl", ids(3))
    expect(tab.locator("tr.run")).to_have_count(2)
    expect(details).to_be_focused()
    expect(tab.locator("tr.details")).to_contain_text("1 record is a dead letter")
    copy = tab_to(tab.locator("#letters .command button").first)
    tab.keyboard.press("Enter")
    expect(copy).to_have_text("Copied")
    assert tab.evaluate("navigator.clipboard.readText()").startswith("skipprd deadletters export")


def test_broken_pipeline_is_one_click_from_a_sound_one(project, visit):
    project.load("a.jsonl", ids(1))
    config = yaml.safe_load((project.root / "skippr.yml").read_text())
    config["pipelines"]["q"] = {"data_source": "s", "write_mode": "${UNSET}"}
    (project.root / "skippr.yml").write_text(yaml.safe_dump(config))
    tab, _ = visit()
    tab.get_by_role("link", name="q Not run yet").click()
    expect(tab.locator("#problems")).to_contain_text("UNSET")
    tab.go_back()
    expect(figure(tab, "Rows loaded")).to_have_text("1")
    expect(tab.locator("#problems")).to_be_empty()


@pytest.mark.parametrize("width", [360, 800, 1400])
def test_wide_data_never_widens_the_page_in_either_theme(project, visit, width):
    wide = {f"{'long_' * 12}{number}": "x" * 400 for number in range(30)}
    project.load("a.jsonl", lines(wide) + "?" * 900 + "\n")
    (tab, _), backgrounds = visit(), set()
    tab.set_viewport_size({"width": width, "height": 800})
    tab.get_by_role("button", name="Details of run 1").click()
    expect(tab.locator("#preview tbody td").first).to_be_visible()
    for theme in ["light", "dark"]:
        tab.emulate_media(color_scheme=theme)
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
