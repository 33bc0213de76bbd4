"""The commands of the README and the guides, read from their pages and run as written.

Each test unpacks all of its page's shell blocks, so a block that is added without a test fails.
test_board_access.py runs the guide for a phone, and test_released.py runs the guide to upgrading.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from integration.landing_kit import sh, subjects
from integration.manual import blocks
from integration.reviewing import Reviewing, repository
from integration.sandbox import copy_project, tool, until
from integration.turn_kit import QUESTION, until_queued_by_claude

# The tests fail while a file is named broken.
FILES = {
    "Makefile": "deps:\n\ttouch installed\n\ntest:\n\ttest ! -e broken\n",
    "routes.py": "home\n",
}


def project(world, files=None):
    (world.user / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    repository(world, FILES | (files or {}))
    world.client.start_daemon()  # A forked daemon starts sooner than one that a shell starts.


def runs(command):
    return tool("Bash", command=command)


def teach(world, actions):
    """Has the model follow the directives of the first words in `actions` that its turn has."""
    world.claude_settings(permissions={"allow": ["Bash"]})
    world.model.prompter = lambda request: next(
        (directives for words, directives in actions.items() if words in request.turn), ""
    )


def read(world, name):
    return (world.folder / name).read_text()


def test_the_readmes_day_goes_from_a_send_to_a_merge(world):
    _install, _first_run, _make, day = blocks("README.md")  # platforms.py runs the first two.
    project(world)
    md5, bcrypt = runs("echo md5 > hash.py"), runs("echo bcrypt > hash.py")
    actions = {"Add a salt": runs("echo salt >> hash.py"), "Use bcrypt": md5 + bcrypt}
    teach(world, actions | {"Hash the passwords": md5 + "[[hold steered]]"})
    send, steer, inbox, review, merge = re.findall(r"(?m)^threadline .*", day)

    sh(world, send)
    world.model_gets("Hash the passwords")
    with world.start("sh", "-ec", steer) as steering:
        until_queued_by_claude(world, "Use bcrypt")
        world.model.release("steered")
        assert "joined" in steering.communicate(timeout=60)[1]
    assert steering.returncode == 0
    assert "→ threadline merge login" in sh(world, inbox)
    reviewing = Reviewing(world, process=world.start("sh", "-ec", review, env={"BROWSER": "true"}))
    reviewing.find(1, comment="Add a salt")
    reviewing.submit()
    assert not (world.folder / "hash.py").exists()
    sh(world, merge)
    assert (read(world, "hash.py"), len(subjects(world))) == ("bcrypt\nsalt\n", 2)


def test_parallel_work_is_merged_through_a_failed_check_and_a_conflict(world):
    page = "docs/guides/parallel-work.md"
    [config], (start, look, merge) = blocks(page, "toml"), blocks(page)
    project(world)
    world.configure(config.replace("~/src/api", str(world.folder)))
    actions = {
        "Your work conflicts": runs("printf 'home\\nsignup\\nsearch\\n' > routes.py"),
        "test ! -e broken": runs("rm broken"),
        "Add a signup form": runs("test -e installed && echo signup >> routes.py; touch broken"),
        "Add a search page": runs("echo search >> routes.py"),
    }
    teach(world, actions)

    sh(world, start)
    assert "+signup" in sh(world, look) and read(world, "routes.py") == "home\n"
    assert sh(world, merge).count("check passed") == 2
    assert subjects(world) == ["Add a search page", "Add a signup form", "first"]
    assert read(world, "routes.py") == "home\nsignup\nsearch\n"
    assert world.git("status", "--short") == "" and world.client.worktrees() == []


def test_an_overnight_batch_is_in_the_mornings_inbox(world):
    page = "docs/guides/overnight.md"
    [config], (add, queue, morning, settle) = blocks(page, "toml"), blocks(page)
    project(world)
    world.configure(config)
    actions = {
        "Write the orders API": runs("cp table.sql api.py"),
        "Add the orders table": runs("echo orders > table.sql"),
        "Stay on version 2": "[[say Staying]]",
        "Update the dependencies": QUESTION,
    }
    teach(world, actions)

    sh(world, add)
    printed = sh(world, queue.replace("--at 03:00", "--at 1s"))
    assert [world.final(message)["state"] for message in printed.split()] == ["answered"] * 2
    until(lambda: set(world.inbox()) == {("unmerged", "orders"), ("question", "deps")})
    listed = sh(world, morning)
    assert "→ threadline merge orders" in listed and "→ threadline send deps ANSWER" in listed
    assert "of $30.00" in listed
    assert sh(world, settle).endswith("Staying\n")
    assert (read(world, "api.py"), world.inbox()) == ("orders\n", [])


SCRIPTS = "docs/guides/scripts.md"


def test_a_shell_script_and_a_python_script_get_their_answers(world):
    [script], (review, _job, _install) = blocks(SCRIPTS, "python"), blocks(SCRIPTS)
    project(world)
    (world.folder / "routes.py").write_text("MK-changed\n")
    teach(world, {"no tests": '[[say {"files": ["routes.py"]}]]'})

    sh(world, review)
    assert read(world, "review.txt") == "seen: MK-changed\n" and "Edit" not in world.last.tools
    printed = [world.run(sys.executable, "-c", script).stdout for _ in range(2)]
    assert (printed, len(world.model.requests)) == (["routes.py\n"] * 2, 2)


def test_a_ci_job_leaves_a_patch_and_no_process(world):
    _review, job, _install = blocks(SCRIPTS)
    repository(
        world, FILES | {"broken": "yes\n", "Makefile": FILES["Makefile"] + "fix:\n\trm broken\n"}
    )
    world.model.prompter = lambda request: runs("sh -c 'touch denied'") + runs("make fix")

    sh(world, job)
    assert "deleted file" in read(world, "fix.patch") and not (world.folder / "denied").exists()
    until(lambda: not world.processes(), "the job's processes to end")


def test_the_python_client_installs_from_a_clone(tmp_path):
    _review, _job, install = blocks(SCRIPTS)
    copy_project(clone := tmp_path / "clone")
    # The client imports none of the dependencies, so they needn't be downloaded.
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PIP_NO_DEPS": "1", "PIP_QUIET": "1"}
    script = install.replace("~/src/threadline", str(clone))
    script += ".venv/bin/python -c 'from threadline import client; print(client.__file__)'"
    printed = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=env, text=True)
    assert printed.startswith(str(tmp_path / ".venv"))


def test_a_colleague_asks_an_agent_and_takes_its_work_home(world, bob):
    serve, invite, ask, share, take, revoke = blocks("docs/guides/colleague.md")
    project(alice := world)
    (bob.user / ".gitconfig").write_text((alice.user / ".gitconfig").read_text())
    bob.git("clone", "-q", str(alice.folder), ".")
    write = tool("Write", file_path="logout.py", content="logout\n")
    teach(alice, {"Add a logout route": write, "password checked": "[[say In login.py]]"})

    relay = alice.start("sh", "-ec", serve.replace(":7410", ":0"))
    url = relay.stdout.readline().split()[-1]
    invite = invite.replace("https://relay.example.com", url)
    code = sh(alice, invite.replace("~/src/api", str(alice.folder))).split()[-1]
    assert sh(bob, ask.replace("CODE", code)).endswith("In login.py\n")
    assert "How does login work?" in alice.last.inputs and "Write" not in alice.last.tools

    sh(alice, share)
    until(lambda: bob.client.peers()[0]["addresses"] == {"api@alice": "edit"}, "the new access")
    assert "+logout" in sh(bob, take)
    assert read(bob, "logout.py") == "logout\n" and not (alice.folder / "logout.py").exists()

    sh(alice, revoke)
    until(lambda: bob.client.peers()[0]["state"] == "left", "the link to end")
