"""The daemon's side of `hook.sh`: the plugin that installs it, and the files that it reads."""

import json
import os
import shlex
from importlib import resources

from threadline.core import envelope
from threadline.harness.base import Files
from threadline.harness.claude.vocabulary import WRITING_TOOLS
from threadline.home import Home

SESSION_START = "session-start.json"  # Holds the input of a headless session's SessionStart hook.
_EVENTS = ("SessionStart", "UserPromptSubmit", "PreToolUse", "Stop", "StopFailure", "SessionEnd")


def install(files: Files, history: str | None, *, interactive: bool) -> list[str]:
    """Writes the hooks as a plugin, because a second --settings would replace the user's own."""
    plugin = files.folder / "plugin"
    for folder in (plugin / ".claude-plugin", plugin / "hooks"):
        folder.mkdir(parents=True)

    def script(name: str, *arguments: object) -> dict[str, object]:
        # A copy, so that an upgrade can't change the script under the session.
        (plugin / name).write_text(resources.files(__package__).joinpath(name).read_text())
        command = shlex.join(["exec", "/bin/sh", str(plugin / name), *map(str, arguments)])
        return {"hooks": [{"type": "command", "command": command, "timeout": 30}]}

    report = [script("hook.sh", files.folder, files.spool)] if interactive else []
    gate = script("gate.sh", files.gate, Home(files.home).lock)
    hooks = dict.fromkeys(_EVENTS if interactive else (), report)
    hooks["PreToolUse"] = [*report, {"matcher": WRITING_TOOLS, **gate}]
    if not interactive:  # A headless Claude doesn't print where its transcript is.
        keep = f"exec cat >{shlex.quote(str(files.folder / SESSION_START))}"
        hooks["SessionStart"] = [{"hooks": [{"type": "command", "command": keep}]}]
    (plugin / ".claude-plugin/plugin.json").write_text(json.dumps({"name": "threadline"}))
    (plugin / "hooks/hooks.json").write_text(json.dumps({"hooks": hooks}))
    if history:
        told = "This thread's transcript was lost or reset, so Claude has its log of messages."
        files.write("greeting", _hook_output("SessionStart", history, systemMessage=told))
    return ["--plugin-dir", str(plugin)]


def _hook_output(event: str, context: str, **more: str) -> str:
    """What a hook prints to add text to the model's context."""
    output = {"hookEventName": event, "additionalContext": context}
    return json.dumps({**more, "hookSpecificOutput": output})


class PendingNotes:
    """Notes for the hook to attach to the next typed prompt. The file starts with their keys."""

    def __init__(self, files: Files) -> None:
        self._files, self._path = files, files.folder / "aside"
        self._notes: dict[str, str] | None = None

    def put(self, notes: dict[str, str]) -> None:
        if notes == self._notes:
            return
        self._notes = notes
        if not notes:
            return self._path.unlink(missing_ok=True)
        text = envelope.note(envelope.new_input_id(), "\n".join(notes.values()))
        output = _hook_output("UserPromptSubmit", text)
        self._files.write(self._path.name, f"{json.dumps([*notes])}\n{output}\n")

    def take_delivered(self) -> list[str]:
        """Returns, once, the keys of the notes that the hook has attached to a prompt."""
        if not (delivered := self._path.with_suffix(".given")).exists():
            return []
        keys: list[str] = json.loads(delivered.read_text().partition("\n")[0])
        delivered.unlink()
        self._path.unlink(missing_ok=True)  # The same notes may have been put again meanwhile.
        self._notes = None
        return keys


class Ticket:
    """Lets one input enter the session once. The hook must first win the claim on that input."""

    def __init__(self, files: Files, input_id: str) -> None:
        self._files, self._input_id, self._claim = files, input_id, files.claim(input_id)

    @property
    def claimed(self) -> bool:
        return os.path.lexists(self._claim)

    @property
    def claimed_at(self) -> float:
        return self._claim.lstat().st_mtime if self.claimed else 0

    def issue(self, context: str | None = None) -> None:
        """Writes the ticket and removes earlier ones. The hook attaches `context` to the prompt."""
        folder, name = self._files.folder, f"ticket.{self._input_id}"
        if not (folder / name).exists():
            for old in [*folder.glob("ticket.*"), *folder.glob("claim.*")]:
                old.unlink()
        self._files.write(name, _hook_output("UserPromptSubmit", context) if context else "")
