"""Translates between Claude's formats for input, tools, rules and cost, and the router's."""

import base64
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from threadline.core import questions
from threadline.core.changes import FileChange
from threadline.core.models import Cost
from threadline.core.session_events import ToolUsed
from threadline.core.text import one_line, well_formed
from threadline.harness.base import Image
from threadline.harness.claude.rules import for_path
from threadline.harness.rows import Row, first_text, main_argument

STREAM = ["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
ASKING_TOOL = "AskUserQuestion"
WRITING_TOOLS = (
    f"^(?!(Read|Glob|Grep|WebFetch|WebSearch|ToolSearch|{ASKING_TOOL}|mcp__threadline__.*)$)"
)

_DETAIL_KEYS = ("command", "file_path", "pattern", "url", "query", "description", "to", "path")
_TOKEN_KEYS = {  # Each field of `Cost`, as a result line spells it and as a reply does.
    "input_tokens": ("inputTokens", "input_tokens"),
    "output_tokens": ("outputTokens", "output_tokens"),
    "cache_read_tokens": ("cacheReadInputTokens", "cache_read_input_tokens"),
    "cache_write_tokens": ("cacheCreationInputTokens", "cache_creation_input_tokens"),
}


def tool_detail(arguments: Any) -> str:
    return one_line(first_text(arguments, _DETAIL_KEYS), 200)


def user_message(text: str, images: Sequence[Image] = ()) -> Row:
    """A line of stream-json input. `client_composed` makes /commands and @ mentions plain text."""
    blocks: list[Row] = [{"type": "text", "text": text}]
    for image in images:
        data = base64.b64encode(image.path.read_bytes()).decode()
        source = {"type": "base64", "media_type": image.media_type, "data": data}
        blocks.append({"type": "image", "source": source})
    message = {"role": "user", "content": blocks if images else text}
    return {"type": "user", "client_composed": True, "message": message}


def question_text(arguments: Row) -> str:
    """The questions of an AskUserQuestion call, each with its options."""
    found = []
    for asked in arguments["questions"]:
        words = (filter(None, (one["label"], one.get("description"))) for one in asked["options"])
        options = [": ".join(option) for option in words]
        found.append(questions.Question(asked["question"], options, bool(asked.get("multiSelect"))))
    return well_formed(questions.as_text(found))


def our_tools(folder: Path, url: str, token: str) -> list[str]:
    """The arguments that add Threadline's tools. The token is in a file: arguments are public."""
    server: dict[str, object] = {"type": "http", "url": f"{url}/mcp", "alwaysLoad": True}
    server["headers"] = {"Authorization": f"Bearer {token}"}
    server["timeout"] = 24 * 3600 * 1000  # The daemon puts its own limit on a wait.
    path = folder / "mcp.json"
    path.write_text(json.dumps({"mcpServers": {"threadline": server}}))
    return ["--mcp-config", str(path), "--allowedTools", "mcp__threadline"]


def suggested_rules(suggestions: list[Any], folder: str) -> Iterator[str]:
    """Yields, as rules, what Claude's own "don't ask again" would allow."""
    for suggestion in suggestions:
        match suggestion:
            case {"type": "addRules", "behavior": "allow", "rules": list(rules)}:
                for rule in rules:
                    content = re.sub(r"([\\()])", r"\\\1", rule.get("ruleContent") or "")
                    yield f"{rule['toolName']}({content})" if content else rule["toolName"]
            case {"type": "addDirectories", "directories": list(folders)}:
                yield from (str(for_path("Edit", other, "/**")) for other in folders)
            case {"type": "setMode", "mode": "acceptEdits"}:
                yield str(for_path("Edit", folder, "/**"))


def cost_of(result: Row) -> Cost | None:
    # Not total_cost_usd: whether that starts again on a resume depends on how the last run ended.
    models = result.get("model_usage_since_last_result")
    if models is None:
        return None
    costs = (_cost(usage, usage.get("costUSD")) for usage in models.values())
    return sum(costs, Cost(usd=0))


def tokens_of(rows: list[Row]) -> Cost:
    """Adds up a run's tokens when there is no result line. One reply may span several rows."""
    replies = (row["message"] for row in rows if isinstance(row.get("message"), dict))
    usages = {reply.get("id"): reply["usage"] for reply in replies if "usage" in reply}
    return sum((_cost(usage) for usage in usages.values()), Cost())


def _cost(usage: Row, usd: float | None = None) -> Cost:
    counts = {name: usage.get(a) or usage.get(b) or 0 for name, (a, b) in _TOKEN_KEYS.items()}
    return Cost(usd=usd, **counts)


def tool_used(name: str, arguments: Any, *, private: bool = False) -> ToolUsed:
    writes = bool(re.search(WRITING_TOOLS, name))
    return ToolUsed(name, main_argument(arguments, _DETAIL_KEYS), writes, _edit(arguments), private)


def _edit(arguments: Any) -> FileChange | None:
    match arguments:
        case {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
            after, before = Counter(new.splitlines()), Counter(old.splitlines())
            counts = {"additions": (after - before).total(), "deletions": (before - after).total()}
            return FileChange(path=well_formed(path), status="modified", **counts)
        case {"file_path": str(path), "content": str(text)}:
            added = len(text.splitlines())
            return FileChange(path=well_formed(path), status="added", additions=added)
    return None
