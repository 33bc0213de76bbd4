"""Helpers for tests of worktrees, checks, merges, undos and forks."""

import json
import os
from pathlib import Path

from integration.reviewing import NUMBERED, repository
from integration.sandbox import tool
from integration.world import script


def project(world, kind="command", files=None, **options):
    """A repository with one commit, a user whom git knows, and an agent there."""
    (world.user / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    repository(world, files or {"app.py": NUMBERED, "notes.md": "Notes\n"})
    world.claude_settings(permissions={"allow": ["Bash", "Write"]})
    world.agent(kind, **options)


def configure_project(world, more="", **commands):
    lines = [f"{name} = {json.dumps(command)}" for name, command in commands.items()]
    world.configure("\n".join([more, f'[projects."{world.folder}"]', *lines]))


def does(command):
    """A message that has the command agent run a line of shell."""
    return script({"type": "confirm"}, {"run": command}, {"type": "answer", "text": "Done."})


def writes(path, content):
    return tool("Write", file_path=str(path), content=content)


def start(world, text, thread="demo", **options):
    """Sends to a thread that has a worktree, or is to get one."""
    return world.client.send(world.default, text, thread=thread, worktree=True, **options)["id"]


def work(world, command, thread="demo"):
    """Has the command agent run a line of shell in a worktree. Returns the worktree's path."""
    assert world.final(start(world, does(command), thread))["state"] == "answered"
    return worktree(world, thread)


def worktree(world, thread="demo"):
    return Path(world.client.show(thread)["worktree"]["path"])


def sh(world, command, cwd=None):
    done = world.run("sh", "-ec", command, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout


def subjects(world, branch="main"):
    return world.git("log", "--format=%s", branch).splitlines()


def states(world):
    return {one["thread_name"]: one["state"] for one in world.client.worktrees()}


def files_of(folder):
    """Each file's content and x bit, and each link's target."""
    found = {}
    for path in Path(folder).rglob("*"):
        if ".git" not in (name := path.relative_to(folder)).parts:
            if path.is_symlink():
                found[str(name)] = os.readlink(path)
            elif path.is_file():
                found[str(name)] = path.read_bytes(), bool(path.stat().st_mode & 0o100)
    return found


class Gate:
    """A line of shell that counts its runs, and lasts until `open`."""

    def __init__(self, world, name="gate"):
        self._world, self._log, self._file = world, world.root / f"{name}.log", world.root / name
        self.command = f"echo $$ >> {self._log}; until [ -e {self._file} ]; do sleep 0.05; done"

    @property
    def pids(self):
        return list(map(int, self._log.read_text().split())) if self._log.exists() else []

    def reached(self, times=1):
        self._world.until(lambda: len(self.pids) >= times, "the gate to be reached")

    def open(self):
        self._file.touch()


def hook(world, name, command):
    (path := world.folder / ".git/hooks" / name).write_text(f"#!/bin/sh\n{command}\n")
    path.chmod(0o755)
