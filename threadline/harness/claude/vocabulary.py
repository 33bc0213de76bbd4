"""Claude's words for errors, tools and permissions, in the router's terms."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from threadline.core.changes import FileChange
from threadline.core.events import Outcome, ToolUsed
from threadline.core.models import Cost
from threadline.core.text import well_formed
from threadline.harness.rows import first_text

STREAM = ["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
WRITING_TOOLS = "^(?!(Read|Glob|Grep|WebFetch|WebSearch|ToolSearch|mcp__threadline__.*)$)"

_LOGIN = {"authentication_failed", "billing_error", "oauth_org_not_allowed", "account_on_hold"}
_TRANSIENT = {"rate_limit", "server_error", "overloaded"}


def error_outcome(kind: str | None) -> Outcome:
    return "login" if kind in _LOGIN else "transient" if kind in _TRANSIENT else "api_error"


def tool_detail(arguments: Any) -> str:
    """The one argument that says most about a tool call."""
    return first_text(
        arguments, ("command", "file_path", "pattern", "url", "query", "description", "to")
    )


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


def cost_of(result: dict[str, Any]) -> Cost | None:
    # Not total_cost_usd: whether that starts again on a resume depends on how the last run ended.
    models = result.get("model_usage_since_last_result")
    if models is None:
        return None
    parts = (
        Cost(
            usd=usage.get("costUSD"),
            input_tokens=usage.get("inputTokens", 0),
            output_tokens=usage.get("outputTokens", 0),
            cache_read_tokens=usage.get("cacheReadInputTokens", 0),
            cache_write_tokens=usage.get("cacheCreationInputTokens", 0),
        )
        for usage in models.values()
    )
    return sum(parts, Cost(usd=0))


def tool_used(name: str, arguments: Any, *, private: bool = False) -> ToolUsed:
    writes = bool(re.search(WRITING_TOOLS, name))
    return ToolUsed(name, tool_detail(arguments), writes, _edit(arguments), private)


def _edit(arguments: Any) -> FileChange | None:
    match arguments:
        case {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
            added, removed = (Counter(text.splitlines()) for text in (new, old))
            counts = {
                "additions": (added - removed).total(),
                "deletions": (removed - added).total(),
            }
            return FileChange.model_validate(
                {"path": well_formed(path), "status": "modified", **counts}
            )
        case {"file_path": str(path), "content": str(text)}:
            return FileChange(
                path=well_formed(path), status="added", additions=len(text.splitlines())
            )
    return None
