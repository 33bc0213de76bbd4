"""Checks Claude for `doctor`: its version, the account that pays, and any managed policy."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from threadline.core.errors import ThreadlineError
from threadline.harness.base import Check
from threadline.harness.claude import install, settings
from threadline.harness.claude.install import Installation

_ACCOUNTS = {
    "CLAUDE_CODE_USE_BEDROCK": "your Amazon Bedrock account",
    "CLAUDE_CODE_USE_VERTEX": "your Google Vertex AI account",
    "CLAUDE_CODE_USE_FOUNDRY": "your Microsoft Foundry account",
    "ANTHROPIC_AUTH_TOKEN": "that token's account",
    "ANTHROPIC_API_KEY": "that key's account",
    "apiKeyHelper": "that key's account",
    "CLAUDE_CODE_OAUTH_TOKEN": "that token's subscription",
}


def diagnose(env: dict[str, str]) -> list[Check]:
    try:
        program = install.find()
        version = install.require_version(program, env, env.get("HOME"))
    except ThreadlineError as error:
        return [Check(name="claude", status="failed", message=error.message)]
    found = Check(name="claude", status="ok", message=f"{version} at {program}")
    try:
        installation = install.inspect(program, env, env.get("HOME"))
    except ThreadlineError as error:
        why = f"Sessions below full access can't start without Claude's settings: {error.message}"
        return [found, Check(name="settings", status="failed", message=why)]
    if installation.config_dir != Path(install.config_dir(env)):
        found.message += f", with its settings in {installation.config_dir}"
    if install.is_older(version, install.TESTED):
        found.status = "warning"
        found.message += (
            f". Threadline is tested on {install.TESTED}; yours may lack --restricted (for read "
            "and edit access) and the cost of each turn. Run: claude update"
        )
    user = settings.read(installation.config_dir / "settings.json")
    checks = [found, _account(env, installation, user)]
    if user.get("disableAllHooks"):
        why = "disableAllHooks is set, so interactive sessions can't confirm messages. Unset it."
        checks.append(Check(name="hooks", status="warning", message=why))
    if limits := " ".join(_managed_limits(installation)):
        why = f"{limits} Only your administrator can change that."
        checks.append(Check(name="managed", status="warning", message=why))
    return checks


def _account(env: dict[str, str], installation: Installation, user: dict[str, Any]) -> Check:
    remedy = "To use your Claude login instead, unset it and run: threadline daemon stop"
    places = {
        "Claude's settings": {**user, **settings.variables(user)},
        "the daemon's environment": env,
        "the wrapper that runs Claude": installation.env,
    }
    for name, account in _ACCOUNTS.items():
        for place, values in places.items():
            if values.get(name):
                why = f"{name} is set in {place}, so {account} pays."
                return Check(name="account", status="warning", message=f"{why} {remedy}")
    why = "the account that claude is logged in to pays"
    return Check(name="account", status="ok", message=why)


def _managed_limits(installation: Installation) -> Iterator[str]:
    if cause := settings.tools_obstacle(installation, installation.env):
        effect = "sessions run without Threadline's tools, and memory captures are skipped"
        yield f"Claude is managed with {cause}, so {effect}."
    elif installation.policy.get("allowManagedPermissionRulesOnly"):
        effect = "Threadline's tools need approval unless the policy allows mcp__threadline"
        yield f"Claude is managed with allowManagedPermissionRulesOnly, so {effect}."
    if cause := installation.forbids_hooks:
        yield f"Claude is managed with {cause}, so sessions run only headless."
