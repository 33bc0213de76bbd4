"""`python -m integration.keep_home` adds this version's home to `homes/`. Run it at a release."""

import fcntl
import json
import os
import shutil
import sqlite3
import sys
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import threadline
from integration import a2a_kit
from integration.relays import Relay, pair
from integration.reviewing import Reviewing, repository, write
from integration.sandbox import MEMOIR, call, tool, until
from integration.world import COMMAND_AGENT, World

HOMES = Path(__file__).with_name("homes")
ROOT = Path("/tmp/threadline-example")
SETTINGS = "[audit]\nenabled = true\n[memory]\nenabled = true\npatience = 60\nmin_length = 300\n"
PASSING = ("*.sock", "*.lock", "*.log", "port")  # Only a running daemon has a use for these.


def contents(world):
    """All that a user can read of a home."""
    client = world.client
    threads = [one["id"] for one in client.threads(archived=True)]
    shown = {
        "agents": client.agents(),
        "peers": [[one["name"], one["state"], one["shares"]] for one in client.peers()],
        "fingerprint": client.relay()["fingerprint"],
        "threads": {one: client.show(one) for one in threads},
        "diff": client.diff("demo"),
        "findings": client.findings("demo"),
        "found": [one["id"] for one in client.threads(search="teal")],
        "audit": client.recover("demo", "full"),
        "outside_agents": client.a2a()["added"],
    }
    return json.loads(json.dumps(shown).replace(str(world.home), "HOME"))


@contextmanager
def example_root_absent():
    """Every kept home names that folder, so only one test at a time may open a home."""
    with open(ROOT.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(ROOT, ignore_errors=True)
        yield


@contextmanager
def example_world():
    """Always in the same place, since a home holds absolute paths."""
    with example_root_absent():
        ROOT.mkdir()
        with closing(World(root=ROOT)) as world, mock.patch.dict(os.environ, world.env, clear=True):
            (world.bin / "memoir-mcp").symlink_to(MEMOIR)
            (world.bin / "python3").symlink_to(sys.executable)
            (world.bin / COMMAND_AGENT.name).symlink_to(COMMAND_AGENT)
            yield world


def live_in(world, bob):
    a2a_kit.serve(world, SETTINGS)
    repository(world)
    world.agent("headless", env={"MODE": "example"})
    world.ask("Remember the word teal")
    world.client.start_audit("demo", "Write it down")
    world.ask(tool("Write", file_path="colours.txt", content="teal\n"))
    world.ask(
        call("memory_remember", path="project.style.colour", content="Teal.") + " " * 300 + "."
    )
    world.waits_on(asking := world.send(tool("Bash", command="sh -c 'echo x > ran'")), "approval")
    world.client.approve(world.client.approvals()[0]["id"], always=True)
    world.final(asking)
    review = Reviewing(world)
    review.find(1, comment="Which shade?")
    world.final(review.submit()["message"])
    world.final(world.client.branch("demo", "Look into it", name="child")["id"])
    world.client.correct("demo", "Spell it colour")
    write(world, {".env": "A=1"})
    world.client.end_audit("demo")
    world.ask("[[fail 400]]", "failed")
    a2a_kit.Holder(world).ask("From a client", {"raw": "aGk=", "filename": "hi.txt"})
    world.client.add_a2a_agent("outside", a2a_kit.Holder(world, "self").url, token="example")
    world.agent("command", "program", args=["python3", str(world.bin / COMMAND_AGENT.name)])
    world.ask("MK-kept", "job")
    world.final(world.client.send("program", "MK-copy", thread="copy", worktree=True)["id"])
    world.client.use_relay(url := Relay(bob).url)
    world.client.add_agent("api", world.folder)
    pair(world, bob, url)
    bob.ask("From a peer")
    until(
        lambda: all(
            one["ended_at"] for one in world.client.memory_status(thread="demo")["captures"]
        )
    )
    for thread in world.client.threads():
        world.client.stop(thread["id"])
        world.client.pin(thread["id"])  # Or time would archive it.
    world.configure(SETTINGS)


def archive(world, path):
    """The home and the project. Their repositories can't be committed as plain files."""
    stored = [one for one in world.home.iterdir() if not any(map(one.match, PASSING))]
    with tarfile.open(path, "w:xz") as tar:
        for one in (*stored, world.folder):
            tar.add(one, one.relative_to(world.root))


def main():
    kept = HOMES / threadline.__version__
    kept.mkdir(parents=True)  # A released one is never made again.
    with closing(World()) as bob, example_world() as world:
        bob.cli("daemon", "start")
        live_in(world, bob)
        (kept / "contents.json").write_text(json.dumps(contents(world), indent=1) + "\n")
        world.client.stop_daemon()
        with closing(sqlite3.connect(world.home / "threadline.db")) as db:
            db.execute("VACUUM")
        archive(world, kept / "world.tar.xz")


if __name__ == "__main__":
    main()
