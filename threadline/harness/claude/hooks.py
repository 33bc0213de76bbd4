"""Our side of `hook.sh`: the plugin that installs it, and the tickets that it honours."""

import json
import os
import shlex
from importlib import resources

from threadline.harness.base import Files

_EVENTS = ("SessionStart", "UserPromptSubmit", "PreToolUse", "Stop", "StopFailure", "SessionEnd")


def install(files: Files, history: str | None) -> list[str]:
    """As a plugin, because a second --settings would replace the user's own."""
    plugin = files.folder / "plugin"
    script = plugin / "hook.sh"  # A copy, so that an upgrade can't change it under the session.
    command = shlex.join(["exec", "/bin/sh", str(script), str(files.folder), str(files.spool)])
    hooks = [{"hooks": [{"type": "command", "command": command, "timeout": 30}]}]
    for path, content in {
        script: resources.files(__package__).joinpath("hook.sh").read_text(),
        plugin / ".claude-plugin/plugin.json": json.dumps({"name": "threadline"}),
        plugin / "hooks/hooks.json": json.dumps({"hooks": dict.fromkeys(_EVENTS, hooks)}),
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    if history:
        output = {"hookEventName": "SessionStart", "additionalContext": history}
        told = "Some of this thread's transcript was lost, so Claude has its log of messages."
        greeting = {"systemMessage": told, "hookSpecificOutput": output}
        (files.folder / "greeting").write_text(json.dumps(greeting))
    return ["--plugin-dir", str(plugin)]


class Ticket:
    """Leave for one handoff to enter the session once. The hook and we race for the claim."""

    def __init__(self, files: Files, handoff: str) -> None:
        self._folder = files.folder
        self._ticket = files.folder / f"ticket.{handoff}"
        self._claim = files.folder / f"claim.{handoff}"

    @property
    def claimed(self) -> bool:
        return os.path.lexists(self._claim)

    def issue(self, context: str | None = None) -> None:
        """`context` is what the hook attaches to the prompt."""
        if self._ticket.exists():
            return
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
