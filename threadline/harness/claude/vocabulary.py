"""Claude's words for errors and tools, in the router's terms."""

from typing import Any

from threadline.core.events import Outcome
from threadline.core.text import one_line

_LOGIN = {"authentication_failed", "billing_error", "oauth_org_not_allowed", "account_on_hold"}
_TRANSIENT = {"rate_limit", "server_error", "overloaded"}


def error_outcome(kind: str | None) -> Outcome:
    return "login" if kind in _LOGIN else "transient" if kind in _TRANSIENT else "failed"


def tool_detail(arguments: Any) -> str:
    """The one argument that says most about a tool call."""
    for name in ("command", "file_path", "pattern", "url", "query", "description"):
        if isinstance(arguments, dict) and isinstance(value := arguments.get(name), str):
            return one_line(value, 200)
    return ""
