"""Translates Codex's errors, tools, costs and permission requests into the router's terms."""

import json
import re
from collections.abc import Iterator

from threadline.core.changes import FileChange
from threadline.core.models import Cost
from threadline.core.session_events import Outcome, PermissionRequested, ToolDone, ToolUsed
from threadline.core.text import one_line
from threadline.harness.rows import Row, first_text, main_argument, text_of_blocks

SHELL, PATCH = "exec_command", "apply_patch"

_DETAIL_KEYS = ("command", "pattern", "path", "query", "to", "reason", "prompt")
_TRANSIENT = {
    *("rateLimitExceeded", "serverOverloaded", "internalServerError"),
    *("flexUnavailable", "policyCapacityUnavailable"),
}
_REFUSED = {"badRequest", "contextWindowExceeded", "other"}


def error_outcome(error: Row) -> Outcome:
    kind, said = error.get("codexErrorInfo") or "other", error["message"]
    if isinstance(kind, dict):
        match list(kind.values()):
            case [{"httpStatusCode": 401 | 402 | 403 | 407}]:
                return "login"
            case [{"httpStatusCode": 400 | 413 | 422}]:
                return "refused"
            case [{"httpStatusCode": status}] if status in (None, 408, 429) or status >= 500:
                return "transient"
        return "api_error"
    # Three errors have no kind of their own, so they are known by their messages.
    no_key = said.startswith("Missing environment variable")
    if no_key or kind in ("unauthorized", "usageLimitExceeded") or "SpendLimit" in kind:
        return "login"
    if said.startswith("stream discon") or kind in _TRANSIENT:
        return "transient"
    if said.startswith("Incomplete response") and said.endswith("max_output_tokens"):
        return "cut_short"
    if kind in _REFUSED:
        return "refused"
    return "agent_limit" if kind == "sessionBudgetExceeded" else "api_error"


def reset_time(limits: Row) -> float | None:
    """When the last of the account's spent allowances starts again."""
    windows = (limits.get(name) or {} for name in ("primary", "secondary"))
    spent = (window for window in windows if window.get("usedPercent", 0) >= 100)
    return max((window.get("resetsAt") or 0 for window in spent), default=0) or None


def cost_of(usage: Row) -> Cost:
    """Converts a usage report. Codex counts cached tokens as input, and names no price."""
    read, written = usage["cachedInputTokens"], usage.get("cacheWriteInputTokens", 0)
    return Cost(
        input_tokens=max(usage["inputTokens"] - read - written, 0),
        output_tokens=usage["outputTokens"],
        cache_read_tokens=read,
        cache_write_tokens=written,
    )


def as_input(text: str, skills: list[str]) -> list[Row]:
    """Splits the text inside each mention of a skill, so that Codex won't load the skill."""
    names = "".join(rf"|(?<=\$)(?={re.escape(name)}(?![A-Za-z0-9_-]))" for name in skills)
    pieces = re.split(rf"(?<=\[[$@])(?=[\w:.@-]+\]\s*\(){names}", text)
    return [{"type": "text", "text": piece} for piece in pieces]


def paths_of(changes: list[Row]) -> list[str]:
    pairs = ((change["path"], change["kind"].get("move_path")) for change in changes)
    return [path for pair in pairs for path in pair if path]


def tools_used(item: Row) -> Iterator[ToolUsed]:
    call = item["id"]
    match item:
        case {"type": "commandExecution", "command": str(command)}:
            yield ToolUsed(SHELL, command, call=call)
        case {"type": "fileChange", "changes": list(changes)}:
            for index, change in enumerate(changes):
                yield ToolUsed(PATCH, change["path"], edit=_edit(change), call=f"{call}.{index}")
        case {"type": "mcpToolCall", "server": str(server), "tool": str(tool)}:
            ours = server in ("threadline", "threadline_files")
            detail = main_argument(item["arguments"], _DETAIL_KEYS)
            yield ToolUsed(f"mcp__{server}__{tool}", detail, writes=not ours, call=call)
        case {"type": "webSearch" | "imageView" | "collabAgentToolCall" as kind}:
            yield ToolUsed(item.get("tool") or kind, _detail(item), writes=False, call=call)


def tools_done(item: Row) -> Iterator[ToolDone]:
    call, ok = item["id"], item.get("status") not in ("failed", "declined")
    match item:
        case {"type": "commandExecution"}:
            output = item.get("aggregatedOutput") or ("" if ok else item["status"])
            yield ToolDone(call, output, ok, item.get("exitCode"), writes=True)
        case {"type": "fileChange", "changes": list(changes)}:
            for index, change in enumerate(changes):
                output = change["diff"] if ok else item["status"]
                yield ToolDone(f"{call}.{index}", output, ok, writes=True)
        case {"type": "mcpToolCall", "error": {"message": str(why)}}:
            yield ToolDone(call, why, ok=False)
        case {"type": "mcpToolCall" | "webSearch" | "imageView" | "collabAgentToolCall"}:
            yield ToolDone(call, text_of_blocks((item.get("result") or {}).get("content")), ok)


def permission_request(request: Row, changes: list[Row]) -> PermissionRequested | None:
    """Translates a request from Codex, if a yes or a no can answer that request."""
    key, params = json.dumps(request["id"]), request.get("params") or {}
    match request["method"], params:
        case "item/commandExecution/requestApproval", _:
            wider = ("networkApprovalContext", "additionalPermissions")
            shown = {k: params[k] for k in ("command", "cwd", "reason", *wider) if params.get(k)}
            plain = params.get("kind", "command") == "command" and not shown.keys() & wider
            rules = [f"{SHELL}({shown['command']})"] if plain and "command" in shown else []
            return PermissionRequested(key, SHELL, one_line(_detail(shown), 200), shown, rules)
        case "item/fileChange/requestApproval", _ if changes:
            detail = one_line(" ".join(paths_of(changes)), 200)
            return PermissionRequested(key, PATCH, detail, {"changes": changes}, [])
        case _, {"_meta": {"codex_approval_kind": "mcp_tool_call", "tool_name": str(name)} as meta}:
            tool, given = f"mcp__{params['serverName']}__{name}", meta.get("tool_params") or {}
            return PermissionRequested(key, tool, one_line(_detail(given), 200), given, [tool])
    return None


def verdict(tool: str, *, allowed: bool) -> Row:
    """A yes or no for this call only. Codex would write a lasting one into the owner's files."""
    return {"decision" if tool in (SHELL, PATCH) else "action": "accept" if allowed else "decline"}


def _detail(given: object) -> str:
    return first_text(given, _DETAIL_KEYS)


def _edit(change: Row) -> FileChange:
    path, lines = change["path"], change["diff"].splitlines()
    match change["kind"]["type"]:
        case "add":
            return FileChange(path=path, status="added", additions=len(lines))
        case "delete":
            return FileChange(path=path, status="deleted", deletions=len(lines))
    added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
    return FileChange(path=path, status="modified", additions=added, deletions=removed)
