"""Starts an audit for a test, and reads its files."""

import json
from pathlib import Path

from integration.reviewing import idle_thread, repository
from integration.sandbox import tool

ON = '[audit]\nenabled = true\ncritical = ["deploy/", ".env"]'


def begin(world, task="Fix the timeout", files=None):
    """On a command agent, which is quick, and can Write."""
    world.configure(ON)
    repository(world, files or {"app.py": "a\n", "deploy/prod.yml": "1\n", "CLAUDE.md": "Be.\n"})
    idle_thread(world)
    return world.client.start_audit("demo", task)


def writes(world, path, text):
    return tool("Write", file_path=str(world.folder / path), content=text)


def trail(audit):
    return [json.loads(line) for line in Path(audit["folder"], "trail.jsonl").open("rb")]


def stored(audit, name):
    return json.loads(Path(audit["folder"], name).read_bytes())
