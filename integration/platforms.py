"""`make test-platforms`: the main paths on other kinds of machine.

The file's name keeps it out of `make test`, which needs no conda.
"""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from integration import firefox
from integration.landing_kit import project, subjects
from integration.manual import blocks
from integration.proxy import RecordingProxy
from integration.sandbox import CLAUDE, Sandbox, copy_project, tool
from integration.turn_kit import QUESTION

NOBODY = 65534

pytestmark = pytest.mark.timeout(900)  # The first test installs.


class Machine(Sandbox):
    """A sandbox that is driven only by commands, so that they can run as another user."""

    user_options = None

    def run(self, *command, **options):
        return super().run(*command, **(self.user_options or {}), **options)

    def threadline(self, *arguments):
        done = self.run("threadline", *arguments, "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def link(self, **programs):
        for name, path in programs.items():
            (self.bin / name).unlink()
            (self.bin / name).symlink_to(path)

    def start_daemon(self, setup, *prefix):
        """After a shell command. tmux and the agents inherit what that changes."""
        done = self.run(*prefix, "bash", "-c", f"{setup} && exec threadline daemon start")
        assert done.returncode == 0, done.stderr

    def become_nobody(self):
        for path in (self.root, *self.root.rglob("*")):
            os.chown(path, NOBODY, NOBODY, follow_symlinks=False)
        self.user_options = {"user": NOBODY, "group": NOBODY, "extra_groups": []}


@pytest.fixture
def machine():
    with closing(Machine()) as made:
        allowed = {"permissions": {"allow": ["Bash"]}}
        (made.claude_dir / "settings.json").write_text(json.dumps(allowed))
        yield made
        print(logged := (made.home / "daemon.log").read_text())
        assert " ERROR " not in logged


def conda_create(prefix, *packages):
    channel = ["--override-channels", "--channel", "conda-forge"]
    return ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, *packages]


@pytest.fixture(scope="module")
def conda():
    """conda-forge's newest Python, tmux and git, with Threadline installed as the README says.

    Any user can read all of it, wherever the checkout and its Python are.
    """
    with tempfile.TemporaryDirectory(prefix="tl-conda-", dir="/tmp") as folder:
        root = Path(folder)
        root.chmod(0o755)
        programs, venv, source = root / "conda/bin", root / "venv/bin", root / "source"
        copy_project(source)
        for command in (
            conda_create(programs.parent, "python", "tmux", "git"),
            [programs / "python", "-m", "venv", venv.parent],
            [venv / "pip", "install", "--quiet", "."],
        ):
            subprocess.run(command, cwd=source, umask=0o022, check=True, timeout=600)
        shutil.rmtree(source)
        Path(shutil.copyfile(CLAUDE, root / "claude")).chmod(0o755)
        yield {
            "threadline": venv / "threadline",
            "tmux": programs / "tmux",
            "git": programs / "git",
            "claude": root / "claude",
        }


def exercise(machine, question):
    """Runs doctor, the three routes, a session on screen, and a worktree with its merge.

    Returns what the shell command `question` printed when the agent ran it.
    """
    threadline, model = machine.threadline, machine.model
    machine.git("init")
    machine.git("commit", "--allow-empty", "-m", "Start")
    assert threadline("doctor")["ok"]

    receipts = [threadline("send", ".", "MK-a", "--thread", "demo", "--wait")]
    receipts.append(threadline("send", "demo", "MK-b", "--wait"))
    threadline("stop", "demo")
    receipts.append(threadline("send", "demo", "MK-c", "--wait"))
    assert [receipt["route"] for receipt in receipts] == ["spawn", "inject", "resume"]
    assert receipts[-1]["reply"] == "seen: MK-a MK-b MK-c"

    for request in model.requests:
        assert "mcp__threadline__send" in {tool["name"] for tool in request.body["tools"]}

    for channel, access in {"inbox": "full", "paste": "edit"}.items():
        threadline("agent", "add", channel, ".", "--interactive", "--access", access)
        assert threadline("send", channel, "MK-d", "--wait")["reply"] == "seen: MK-d"

    write = tool("Bash", command=f"({question}) > answer.txt")
    receipt = threadline("send", ".", write, "--thread", "copy", "--worktree", "--wait")
    assert [file["path"] for file in receipt["changes"]["diffs"]] == ["answer.txt"]
    assert not (machine.folder / "answer.txt").exists()

    (machine.user / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    (machine.folder / "other.txt").touch()
    machine.git("add", "other.txt")
    machine.git("commit", "-m", "The branch moves on")
    assert threadline("merge", "copy", "--check", "test -e other.txt")["state"] == "merged"
    return (machine.folder / "answer.txt").read_text().strip()


def test_the_readmes_first_screen_on_conda_forges_python(machine, conda):
    machine.link(**conda)
    install, first_run, *_ = blocks("README.md")
    assert "pip install ." in install and "threadline send" in first_run
    done = machine.run("sh", "-ec", first_run)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("I'll remember teal.\nThe word is teal.\n")
    routes = [message["route"] for message in machine.threadline("show", "demo")["messages"]]
    assert routes == ["spawn", "inject", "resume"]


def test_the_newest_python_tmux_and_git(machine, conda):
    machine.link(**conda)
    versions = f"{shlex.quote(str(conda['tmux']))} -V; {shlex.quote(str(conda['git']))} --version"
    assert (
        exercise(machine, "tmux -V; git --version")
        == machine.run("sh", "-c", versions).stdout.strip()
    )


def test_bash_as_sh_with_uid_exported(machine):
    if machine.run("/bin/sh", "-c", '[ "$BASH_VERSION" ]').returncode == 0:
        machine.start_daemon("export UID")
    else:
        # The mount is seen only inside the namespace. Without root, that needs a user namespace.
        unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
        machine.start_daemon('mount --bind "$BASH" /bin/sh && export UID', *unshare)
    assert exercise(machine, "printenv UID; /bin/sh -c 'echo ${BASH_VERSION:+bash}'").endswith(
        "\nbash"
    )


def test_a_proxy_in_the_environment(machine):
    with closing(RecordingProxy()) as proxy:
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            machine.env[name] = machine.env[name.upper()] = proxy.url
        machine.env["no_proxy"] = "corp.example"
        assert exercise(machine, "echo $http_proxy $no_proxy").startswith(
            f"{proxy.url} corp.example"
        )
        assert [target for target in proxy.targets if "127.0.0.1" in target] == []


def test_256_descriptors(machine):
    machine.start_daemon("ulimit -n 256")  # The hard limit too, so the daemon can't raise it.
    assert exercise(machine, "ulimit -n") == "256"


def test_a_user_who_is_not_root(machine, conda):
    machine.link(**conda)
    if os.geteuid() == 0:
        machine.become_nobody()
    assert exercise(machine, "id -u") == str(os.geteuid() or NOBODY)


@pytest.fixture(scope="module")
def window():
    with tempfile.TemporaryDirectory() as folder:
        programs = Path(folder, "conda/bin")
        subprocess.run(
            conda_create(programs.parent, "firefox", "geckodriver"), check=True, timeout=600
        )
        with closing(firefox.Window(programs, Path(folder))) as opened:
            yield opened


def test_the_board_and_a_review_in_firefox(window, world):
    project(world, "headless")
    world.claude_settings()
    (log := world.root / "log.txt").write_text("MK-file")
    window.open(world.client.ui())
    window.click("#apart input")
    window.attach(log)
    write = tool("Bash", command="sh -c 'echo one > new.txt'")
    window.type("#text", write + "[[say Half{{pause half}} and **whole**]]")
    window.click("#send button", "Start")
    window.shows("#count", "1")
    window.click(".need button", "Approve")
    window.shows(".step", "ok")
    window.shows("#draft", "Half")
    window.shows("#so-far", "new.txt")
    world.model.release("half")
    window.shows(".reply strong", "whole")
    assert "MK-file" in json.dumps(world.last.body)

    window.type("#text", QUESTION)
    window.reload()
    window.click("#send button", "Send")
    window.click(".need button", "bcrypt")
    window.shows(".reply", "seen: MK-file")
    window.type("#search", "whol")
    window.shows(".snippet mark", "whol")
    window.click(".row")
    window.shows(".hit", "whole")

    window.click("#changes button", "Review")
    window.click('.cell.new[data-new="1"] .no.b')
    window.type("[name=comment]", "Spell it 1")
    window.click("button", "Save finding")
    window.shows("article.draft", "Spell it 1")
    window.click("[data-open=finish]")
    window.click("button", "Submit review")
    world.model_gets("Spell it 1")
    window.click("a", "Go to the thread")

    window.click("#to-merge")
    window.click("button", "Merge it")
    window.shows("#merging", "Merged")
    assert len(subjects(world)) == 2 and (world.folder / "new.txt").exists()
    assert window.errors == []
