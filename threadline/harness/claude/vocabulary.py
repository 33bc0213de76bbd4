"""Claude's words for errors, tools and permissions, in the router's terms."""

import re
from collections.abc import Iterator
from typing import Any

from threadline.core.events import Outcome
from threadline.core.text import one_line

_LOGIN = {"authentication_failed", "billing_error", "oauth_org_not_allowed", "account_on_hold"}
_TRANSIENT = {"rate_limit", "server_error", "overloaded"}


def error_outcome(kind: str | None) -> Outcome:
    return "login" if kind in _LOGIN else "transient" if kind in _TRANSIENT else "api_error"


def tool_detail(arguments: Any) -> str:
    """The one argument that says most about a tool call."""
    for name in ("command", "file_path", "pattern", "url", "query", "description"):
        if isinstance(arguments, dict) and isinstance(value := arguments.get(name), str):
            return one_line(value, 200)
    return ""


def path_rule(tool: str, folder: str) -> str:
    literal = re.sub(r"([\\*?\[\]])", r"\\\1", folder.rstrip("/"))
    return f"{tool}(/{literal}/**)"


def suggested_rules(suggestions: list[Any], folder: str) -> Iterator[str]:
    """What Claude's own "don't ask again" would allow, all of it as rules."""
    for suggestion in suggestions:
        match suggestion:
            case {"type": "addRules", "behavior": "allow", "rules": list(rules)}:
                for rule in rules:
                    content = re.sub(r"([\\()])", r"\\\1", rule.get("ruleContent") or "")
                    yield f"{rule['toolName']}({content})" if content else rule["toolName"]
            case {"type": "addDirectories", "directories": list(folders)}:
                yield from (path_rule("Edit", other) for other in folders)
            case {"type": "setMode", "mode": "acceptEdits"}:
                yield path_rule("Edit", folder)
