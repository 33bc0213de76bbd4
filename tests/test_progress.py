"""What a wait does on a terminal."""

import os
import queue
import sys
from types import SimpleNamespace

from threadline_cli import approvals
from threadline_cli.progress import Progress


def test_the_request_that_is_put_to_the_person_does_not_depend_on_wording(monkeypatch):
    pending = [
        {"id": "a-other", "kind": "tool", "thread": "t-2"},
        {"id": "a-held", "kind": "message", "thread": "t-1"},
        {"id": "a-first", "kind": "tool", "thread": "t-1"},
        {"id": "a-second", "kind": "tool", "thread": "t-1"},
    ]
    asked = queue.Queue()
    monkeypatch.setattr(
        approvals, "ask", lambda client, approval, wanted: asked.put(approval["id"])
    )
    monkeypatch.setenv("TERM", "xterm")
    waiting_on = {"code": "approval", "message": "The agent asks to run: echo a-second"}
    screen, terminal = os.openpty()
    with open(screen), open(terminal, "w") as stderr, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        with Progress(SimpleNamespace(approvals=lambda: pending), quiet=False) as progress:
            progress.update({"thread": "t-1", "waiting_on": waiting_on}, None)
            assert asked.get(timeout=60) == "a-first"
