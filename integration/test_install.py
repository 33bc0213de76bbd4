"""The product as users get it: from a wheel, and as the demo."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

PROJECT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The command, from a wheel in a new virtualenv that borrows our dependencies."""
    root = tmp_path_factory.mktemp("install")
    source, venv = root / "source", root / "venv"
    shutil.copytree(PROJECT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", venv / "bin/python"]
    subprocess.run([*pip, "install", "--no-deps", source], check=True)
    shutil.rmtree(source)
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    return venv / "bin/threadline"


def test_the_readmes_first_lines_work_from_a_wheel_outside_the_checkout(installed, world):
    def threadline(*arguments):
        done = world.run(installed, *arguments, "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    first = threadline("send", ".", "Remember the word teal", "--thread", "demo", "--wait")
    second = threadline("send", "demo", "Which word?", "--wait")
    threadline("stop", "demo")
    third = threadline("send", "demo", "And now?", "--wait")
    assert [r["route"] for r in (first, second, third)] == ["spawn", "inject", "resume"]
    assert third["reply"] == "The word is teal."
    threadline("agent", "add", "screen", ".", "--interactive")
    assert threadline("send", "screen", "MK-a", "--wait")["reply"] == "seen: MK-a"


def test_the_demo_shows_the_three_routes_and_says_that_the_model_is_scripted(world):
    done = world.run(sys.executable, "-m", "integration.demo", cwd=PROJECT)
    assert done.returncode == 0, done.stderr
    assert "The model is a script" in done.stdout
    assert "Routes: spawn, inject, resume. Sessions that the model saw: 1." in done.stdout
