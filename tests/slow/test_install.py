"""Each way of installing gives working commands, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT
from manual import check_transcript

pytestmark = pytest.mark.xdist_group("install")
# So that the dependencies are compiled once.
BUILD = {"CARGO_TARGET_DIR": str(ROOT / "target"), **os.environ}


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text().split("## Under an orchestrator")[0]
    return "".join(re.findall(f"```{language}\n(.*?)```", text, re.DOTALL))


def run_in(folder, programs, *command):
    folder.mkdir()
    env = {"PATH": f"{programs}:/usr/bin:/bin"}
    return subprocess.check_output(command, cwd=folder, env=env, text=True)


def follow_guide(guide, folder, programs):
    folder.mkdir()
    check_transcript(ROOT / "docs/guides" / guide, folder, {"PATH": f"{programs}:/usr/bin:/bin"})


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_pip_gives_the_module_and_the_commands(tmp_path, origin):
    programs, package = tmp_path / "venv/bin", f"git+file://{ROOT}"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    if origin == "wheel":
        subprocess.run(
            [programs / "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT],
            env=BUILD,
            check=True,
        )
        (package,) = tmp_path.glob("skippr_rs-*-cp310-abi3-*.whl")
    subprocess.run([programs / "pip", "install", "-q", package], env=BUILD, check=True)
    assert "'rides': 3" in run_in(
        tmp_path / "a", programs, programs / "python", "-c", blocks("python.md", "python")
    )
    # This guide needs DuckDB's library, which only pip brings.
    follow_guide("load-a-file.md", tmp_path / "b", programs)
    script = "skiff init && skiff check --offline && skipprd completions bash"
    assert "wrote skiff.toml" in run_in(tmp_path / "c", programs, "/bin/bash", "-ec", script)


def test_cargo_gives_the_commands(tmp_path):
    install = ["cargo", "install", "-q", "--locked", "--path", "crates/cli", "--root", tmp_path]
    subprocess.run(install, cwd=ROOT, env=BUILD, check=True)
    follow_guide("drop-folder.md", tmp_path / "a", tmp_path / "bin")
    assert "wrote skiff.toml" in run_in(tmp_path / "b", tmp_path / "bin", "skiff", "init")


def test_example_builds_without_other_connectors_and_says_which_are_missing(tmp_path):
    shutil.copytree(ROOT / "examples/rides", tmp_path / "rides")
    build = ["cargo", "build", "-q", "--release", "--locked", "--package", "skipprd"]
    build += ["--no-default-features", "--target-dir", ROOT / "target/example"]
    subprocess.run(build, cwd=ROOT, check=True)
    sync = [ROOT / "target/example/release/skipprd", "sync", "--once"]
    subprocess.run(sync, cwd=tmp_path / "rides", check=True)

    (tmp_path / "skippr.yml").write_text("data_sources: {s: {Kafka: {topic: t}}}")
    said = subprocess.run(sync, cwd=tmp_path, capture_output=True, text=True).stderr
    assert "this build has no Kafka connector" in said and "--features kafka" in said
