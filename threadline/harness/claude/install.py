"""Inspects the user's Claude: its program, version, settings folder and managed policy."""

import os
import re
import time
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from threadline.core.errors import ThreadlineError
from threadline.core.text import one_line
from threadline.harness import probe
from threadline.harness.claude.vocabulary import STREAM
from threadline.harness.rows import Row
from threadline.system.environment import find_program, settings_folder

OLDEST = "2.1.248"  # Before this, a message's slash commands and @ mentions can't be made inert.
TESTED = "2.1.358"

_CACHE_INTERVAL = 10  # The steps of one launch share one inspection.
_MANAGED_PLACES = (
    "/etc/claude-code",
    "/Library/Application Support/ClaudeCode",
    "/Library/Managed Preferences",
)
# The folder may be a stranger's. With --safe-mode alone, Claude would run its apiKeyHelper.
_NO_SETTINGS = ["--setting-sources=", "--safe-mode", "--no-session-persistence"]


class Installation(BaseModel):
    """What Claude starts with, once any wrapper has run."""

    config_dir: Path
    env: dict[str, str]
    wrapper_settings: dict[str, Any] = {}  # From a --settings that a wrapper adds.
    policy: dict[str, Any] = {}  # The managed settings.
    managed_mcp: bool = False  # A managed-mcp.json is the only source of MCP servers.

    @cached_property
    def home(self) -> Path:
        return Path(os.path.realpath(self.env.get("HOME") or os.path.expanduser("~")))

    @property
    def state_file(self) -> Path:
        """Claude's record of trusted folders. CLAUDE_CONFIG_DIR moves it, even to the default."""
        moved = self.env.get("CLAUDE_CONFIG_DIR") or self.config_dir != Path(config_dir(self.env))
        return (self.config_dir if moved else self.home) / ".claude.json"

    @property
    def forbids_plugins(self) -> bool:
        return bool(self.policy.get("disableSideloadFlags"))

    @property
    def forbids_tools(self) -> str | None:
        """The part of the policy that rules out Threadline's MCP server."""
        if self.managed_mcp:
            return "managed-mcp.json"
        return "disableSideloadFlags" if self.forbids_plugins else None

    @property
    def forbids_hooks(self) -> str | None:
        """The part of the policy that rules out Threadline's hooks."""
        locked = self.policy.get("strictPluginOnlyCustomization")
        if self.forbids_plugins and ("hooks" in locked if isinstance(locked, list) else locked):
            return "strictPluginOnlyCustomization"
        return next(filter(self.policy.get, ("disableAllHooks", "allowManagedHooksOnly")), None)


def find(path: str | None = None) -> str:
    return find_program("claude", "Install Claude Code: https://code.claude.com/docs/setup.", path)


def config_dir(env: dict[str, str]) -> str:
    """Where Claude keeps its settings if no wrapper changes the environment."""
    return settings_folder(env, "CLAUDE_CONFIG_DIR", ".claude")


def assumed(env: dict[str, str]) -> Installation:
    """What Claude starts with if there is no wrapper and no policy."""
    return Installation(config_dir=Path(config_dir(env)), env=env)


def inspect(program: str, env: dict[str, str], folder: str | None) -> Installation:
    """Finds what Claude starts with. Claude is asked if there may be a wrapper or a policy."""
    plain = assumed(env)
    places = [*_MANAGED_PLACES, str(plain.config_dir / "remote-settings.json")]
    if probe.is_agent_executable(program, "claude") and not any(map(os.path.exists, places)):
        return plain
    period = int(time.monotonic() // _CACHE_INTERVAL)
    return _inspect(program, frozenset(env.items()), folder, (period, _stamp(program)))


@lru_cache(maxsize=8)
def _inspect(
    program: str, variables: frozenset[tuple[str, str]], folder: str | None, cache_key: object
) -> Installation:
    env = dict(variables)
    try:
        return _ask([program, *STREAM, *_NO_SETTINGS, "--strict-mcp-config"], env, folder)
    except ThreadlineError as error:
        # Claude tells of a managed-mcp.json only by refusing that flag.
        if "enterprise MCP config" not in error.message:
            raise
    found = _ask([program, *STREAM, *_NO_SETTINGS], env, folder)
    return found.model_copy(update={"managed_mcp": True})


def _ask(argv: list[str], env: dict[str, str], folder: str | None) -> Installation:
    with probe.started(argv, env, folder, "no_claude") as claude:

        def ask(subtype: str) -> Row:
            request = {"subtype": subtype}
            claude.send({"type": "control_request", "request_id": subtype, "request": request})
            return claude.reply("request_id", subtype).get("response") or {}

        layers = ask("get_settings").get("sources", [])
        files = ask("get_memory_dialog").get("files", [])
        env = claude.environment_of("claude") or env
    sources = {layer["source"]: layer["settings"] for layer in layers}
    # The user's CLAUDE.md lies in the settings folder.
    memories = {file["kind"]: file["path"] for file in files}
    user_memory = memories.get("user") or f"{config_dir(env)}/CLAUDE.md"
    return Installation(
        config_dir=Path(user_memory).parent.resolve(),
        env=env,
        wrapper_settings=sources.get("flagSettings", {}),
        policy=sources.get("policySettings", {}),
    )


def require_version(program: str, env: dict[str, str], folder: str | None = None) -> str:
    if probe.is_agent_executable(program, "claude"):
        version = _remembered_version(program, _stamp(program), frozenset(env.items()))
    else:  # A wrapper stays the same while the version behind it changes.
        version = _version(program, env, folder)
    if is_older(version, OLDEST):
        why = f"Claude Code {version} would run a message's slash commands and @ mentions;"
        remedy = f"{OLDEST} is the oldest that doesn't. Run: claude update"
        raise ThreadlineError("claude_too_old", f"{why} {remedy}")
    return version


def is_older(version: str, other: str) -> bool:
    return [*map(int, version.split("."))] < [*map(int, other.split("."))]


@lru_cache(maxsize=8)
def _remembered_version(program: str, stamp: object, env: frozenset[tuple[str, str]]) -> str:
    return _version(program, dict(env), None)


def _version(program: str, env: dict[str, str], folder: str | None) -> str:
    with probe.started([program, "--version"], env, folder, "no_claude") as claude:
        said = claude.output()
    # A wrapper's banner may hold other versions, such as Node's.
    labelled = re.findall(r"(\d+\.\d+\.\d+)\S* \(Claude Code\)", said)
    if versions := labelled or re.findall(r"(?m)^(\d+\.\d+\.\d+)\s*$", said):
        return str(versions[-1])
    why = f"`{program} --version` names no version of Claude Code: {one_line(said, 200)!r}."
    raise ThreadlineError("no_claude", f"{why} Reinstall Claude Code.")


def _stamp(program: str) -> object:
    """A cache key that changes when the program is replaced."""
    try:
        return os.path.realpath(program), os.stat(program).st_mtime_ns
    except OSError:  # Claude is being reinstalled, and the attempt to run it will say so.
        return None
