"""Claude's words for tools, permissions and cost, in the router's terms."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from threadline.core.changes import FileChange
from threadline.core.models import Cost
from threadline.core.session_events import ToolUsed
from threadline.core.text import one_line, well_formed
from threadline.harness.rows import first_text

STREAM = ["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
WRITING_TOOLS = "^(?!(Read|Glob|Grep|WebFetch|WebSearch|ToolSearch|mcp__threadline__.*)$)"

_DETAIL_KEYS = ("command", "file_path", "pattern", "url", "query", "description", "to", "path")


def tool_detail(arguments: Any) -> str:
    return one_line(first_text(arguments, _DETAIL_KEYS), 200)


def our_tools(folder: Path, url: str, token: str) -> list[str]:
    """By file, because arguments are public and the token isn't."""
    server: dict[str, object] = {"type": "http", "url": f"{url}/mcp", "alwaysLoad": True}
    server["headers"] = {"Authorization": f"Bearer {token}"}
    server["timeout"] = 24 * 3600 * 1000  # The daemon puts its own limit on a wait.
    path = folder / "mcp.json"
    path.write_text(json.dumps({"mcpServers": {"threadline": server}}))
    return ["--mcp-config", str(path), "--allowedTools", "mcp__threadline"]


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


def tokens_of(rows: list[dict[str, Any]]) -> Cost:
    """Where there is no result to go by. One reply may span several rows."""
    replies = (row["message"] for row in rows if isinstance(row.get("message"), dict))
    usages = {reply.get("id"): reply["usage"] for reply in replies if "usage" in reply}
    costs = (
        Cost(
            input_tokens=usage.get("input_tokens") or 0,
            output_tokens=usage.get("output_tokens") or 0,
            cache_read_tokens=usage.get("cache_read_input_tokens") or 0,
            cache_write_tokens=usage.get("cache_creation_input_tokens") or 0,
        )
        for usage in usages.values()
    )
    return sum(costs, Cost())


def tool_used(name: str, arguments: Any, *, private: bool = False) -> ToolUsed:
    writes = bool(re.search(WRITING_TOOLS, name))
    return ToolUsed(name, first_text(arguments, _DETAIL_KEYS), writes, _edit(arguments), private)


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
