"""The user's installation: its program, version, settings and account."""

import json
import os
import re
import subprocess
from functools import lru_cache
from pathlib import Path
from typing import Any

from threadline.core.errors import ThreadlineError
from threadline.harness.base import Check
from threadline.system.environment import find_program, settings_folder

OLDEST = "2.1.248"  # Before this, a message's slash commands and @ mentions can't be made inert.
TESTED = "2.1.358"

_ACCOUNTS = {
    "CLAUDE_CODE_USE_BEDROCK": "your Amazon Bedrock account",
    "CLAUDE_CODE_USE_VERTEX": "your Google Vertex AI account",
    "CLAUDE_CODE_USE_FOUNDRY": "your Microsoft Foundry account",
    "ANTHROPIC_AUTH_TOKEN": "that token's account",
    "ANTHROPIC_API_KEY": "that key's account",
    "apiKeyHelper": "that key's account",
    "CLAUDE_CODE_OAUTH_TOKEN": "that token's subscription",
}


def find(path: str | None = None) -> str:
    return find_program("claude", "Install Claude Code: https://code.claude.com/docs/setup.", path)


def config_dir(env: dict[str, str]) -> str:
    return settings_folder(env, "CLAUDE_CONFIG_DIR", ".claude")


def user_settings(folder: Path, name: str = "settings.json") -> dict[str, Any]:
    """Claude ignores a settings file that it can't read, and so do we."""
    try:
        settings = json.loads((folder / name).read_bytes())
    except (OSError, ValueError):
        return {}
    return settings if isinstance(settings, dict) else {}


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


@lru_cache(maxsize=8)
def _version(program: str, changed_at: float, env: frozenset[tuple[str, str]]) -> str:
    try:
        done = subprocess.run(
            [program, "--version"], env=dict(env), input=b"", capture_output=True, timeout=60
        )
        if match := re.search(rb"\d+\.\d+\.\d+", done.stdout):
            return match[0].decode()
    except (OSError, subprocess.TimeoutExpired):
        pass
    raise ThreadlineError("no_claude", f"`{program} --version` fails. Reinstall Claude Code.")


def require_version(program: str, env: dict[str, str]) -> str:
    version = _version(program, os.stat(program).st_mtime, frozenset(env.items()))
    if _numbers(version) < _numbers(OLDEST):
        raise ThreadlineError(
            "claude_too_old",
            f"Claude Code {version} would run a message's slash commands and @ mentions; "
            f"{OLDEST} is the oldest that doesn't. Run: claude update",
        )
    return version


def diagnose(env: dict[str, str]) -> list[Check]:
    try:
        program = find()
        version = require_version(program, env)
    except ThreadlineError as error:
        return [Check(name="claude", status="failed", message=error.message)]
    found = Check(name="claude", status="ok", message=f"{version} at {program}")
    if _numbers(version) < _numbers(TESTED):
        found.status = "warning"
        found.message += (
            f". Threadline is tested on {TESTED}; this one may lack --restricted (for read and "
            "edit access) and the cost of each turn. Run: claude update"
        )
    settings = user_settings(Path(config_dir(env)))
    checks = [found, _account(env, settings)]
    if settings.get("disableAllHooks"):
        why = "disableAllHooks is set, so interactive sessions can't confirm messages. Unset it."
        checks.append(Check(name="hooks", status="warning", message=why))
    return checks


def _account(env: dict[str, str], settings: dict[str, Any]) -> Check:
    places = {
        "Claude's settings": {**settings, **(settings.get("env") or {})},
        "the daemon's environment": env,
    }
    for name, account in _ACCOUNTS.items():
        for place, values in places.items():
            if values.get(name):
                why = (
                    f"{name} is set in {place}, so {account} pays. To use your Claude login "
                    "instead, unset it and run: threadline daemon stop"
                )
                return Check(name="account", status="warning", message=why)
    return Check(
        name="account", status="ok", message="the account that claude is logged in to pays"
    )
