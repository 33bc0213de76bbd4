"""Our side of `hook.sh`: the plugin that installs it, and the tickets that it honours."""

import json
import os
import shlex
from importlib import resources
from pathlib import Path

from threadline.core import envelope
from threadline.harness.base import Files
from threadline.harness.claude.vocabulary import WRITING_TOOLS
from threadline.home import Home

_EVENTS = ("SessionStart", "UserPromptSubmit", "PreToolUse", "Stop", "StopFailure", "SessionEnd")


def install(files: Files, history: str | None, *, interactive: bool) -> list[str]:
    """As a plugin, because a second --settings would replace the user's own."""
    plugin = files.folder / "plugin"
    for folder in (plugin / ".claude-plugin", plugin / "hooks"):
        folder.mkdir(parents=True)

    def script(name: str, *arguments: object) -> dict[str, object]:
        # A copy, so that an upgrade can't change it under the session.
        (plugin / name).write_text(resources.files(__package__).joinpath(name).read_text())
        command = shlex.join(["exec", "/bin/sh", str(plugin / name), *map(str, arguments)])
        return {"hooks": [{"type": "command", "command": command, "timeout": 30}]}

    report = [script("hook.sh", files.folder, files.spool)] if interactive else []
    gate = script("gate.sh", files.gate, Home(files.home).lock)
    hooks = dict.fromkeys(_EVENTS if interactive else (), report)
    hooks["PreToolUse"] = [*report, {"matcher": WRITING_TOOLS, **gate}]
    if not interactive:  # Its output doesn't say where the transcript is.
        keep = f"exec cat >{shlex.quote(str(session_start(files)))}"
        hooks["SessionStart"] = [{"hooks": [{"type": "command", "command": keep}]}]
    (plugin / ".claude-plugin/plugin.json").write_text(json.dumps({"name": "threadline"}))
    (plugin / "hooks/hooks.json").write_text(json.dumps({"hooks": hooks}))
    if history:
        output = {"hookEventName": "SessionStart", "additionalContext": history}
        told = "This thread's transcript was lost or reset, so Claude has its log of messages."
        greeting = {"systemMessage": told, "hookSpecificOutput": output}
        (files.folder / "greeting").write_text(json.dumps(greeting))
    return ["--plugin-dir", str(plugin)]


def session_start(files: Files) -> Path:
    """Holds the input of a headless session's SessionStart hook."""
    return files.folder / "session-start.json"


class PendingNotes:
    """Notes for the hook to attach to the next typed prompt. The first line holds their keys."""

    def __init__(self, files: Files) -> None:
        self._path, self._given = files.folder / "aside", files.folder / "aside.given"
        self._notes: dict[str, str] | None = None

    def put(self, notes: dict[str, str]) -> None:
        if notes == self._notes:
            return
        self._notes = notes
        if not notes:
            return self._path.unlink(missing_ok=True)
        text = envelope.note(envelope.new_input_id(), "\n".join(notes.values()))
        output = {"hookEventName": "UserPromptSubmit", "additionalContext": text}
        draft = self._path.with_name("draft")
        draft.write_text(f"{json.dumps([*notes])}\n{json.dumps({'hookSpecificOutput': output})}\n")
        draft.replace(self._path)

    def given(self) -> list[str]:
        if not self._given.exists():
            return []
        keys: list[str] = json.loads(self._given.read_text().partition("\n")[0])
        self._given.unlink()
        self._path.unlink(missing_ok=True)  # It may have been put again just then.
        self._notes = None
        return keys


class Ticket:
    """Leave for one input to enter the session once. The hook and we race for the claim."""

    def __init__(self, files: Files, input_id: str) -> None:
        self._folder = files.folder
        self._ticket = files.folder / f"ticket.{input_id}"
        self._claim = files.folder / f"claim.{input_id}"

    @property
    def claimed(self) -> bool:
        return os.path.lexists(self._claim)

    @property
    def claimed_at(self) -> float:
        return self._claim.lstat().st_mtime if self.claimed else 0

    def issue(self, context: str | None = None) -> None:
        """`context` is what the hook attaches to the prompt."""
        if not self._ticket.exists():
            for old in [*self._folder.glob("ticket.*"), *self._folder.glob("claim.*")]:
                old.unlink()
        output = {"hookEventName": "UserPromptSubmit", "additionalContext": context}
        draft = self._folder / "draft"
        draft.write_text(json.dumps({"hookSpecificOutput": output}) if context else "")
        draft.replace(self._ticket)

    def withdraw(self) -> bool:
        # Our claim is a link and the hook's is a file, so a new daemon can tell who won.
        try:
            self._claim.symlink_to("withdrawn")
        except FileExistsError:
            return self._claim.is_symlink()
        return True
