"""Writes summaries and reports as Markdown. Other people's words appear only in code spans."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from threadline.core.text import one_line
from threadline.phrases import dotted, plural, spent, tokens

Json = Mapping[str, Any]


def _code(text: str, width: int = 500) -> str:
    line = one_line(text, width) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def _section(title: str, lines: Iterable[str]) -> str:
    body = "\n".join(lines) or "None."
    return f"## {title}\n\n{body}\n"


def _name(count: str) -> str:
    return count.replace("_", " ").capitalize()


def _operations(counts: Json) -> Iterable[str]:
    for name, count in counts.items():
        if name != "tools":
            yield f"- {_name(name)}: {count}"
        if name == "tool_calls":
            yield from (f"  - {_code(tool)}: {n}" for tool, n in counts["tools"].items())


def _files(rows: Sequence[Json]) -> Iterable[str]:
    folder = None
    for row in rows:
        if row["folder"] != folder:
            yield f"- In {_code(folder := row['folder'])}"
        counts = f"{plural(row['changes'], 'change')}, +{row['additions']} -{row['deletions']}"
        yield f"  - {_code(row['path'])}: {counts}" + (" (estimated)" if row["estimated"] else "")


def _where(record: Json) -> str:
    return f" ({record['audit']})" if "audit" in record else ""


def _anomalies(records: Sequence[Json]) -> Iterable[str]:
    for one in records:
        path = f" in {_code(one['path'])}" if one.get("path") else ""
        yield f"- {_code(one['code'])}{path}{_where(one)}: {_code(one['text'])}"


def _corrections(records: Sequence[Json]) -> Iterable[str]:
    for one in records:
        yield f"- {_code(one['source'])}{_where(one)}: {_code(one['text'])}"


def _task(audit: Json) -> str:
    thread, status = audit["thread_name"] or audit["thread"], audit["status"].replace("_", " ")
    return f"{audit['id']}, thread {thread}, {status}: {_code(audit['task'])}"


def summary(audit: Json, operations: Json, files: Sequence[Json], stored: Json) -> str:
    parts = [
        f"# Audit {audit['id']}\n",
        f"{_task(audit)}\n\nFrom {audit['started_at']} to {audit['ended_at']}.\n",
        _section("Operations", _operations(operations)),
        _section("Files", _files(files)),
        _section("Corrections", _corrections(stored["corrections"])),
        _section("Anomalies", _anomalies(stored["anomalies"])),
    ]
    return "\n".join(parts)


def _backlog(backlog: Json) -> Iterable[str]:
    for one in backlog["open_findings"]:
        about = f"{one['id']} in thread {one['thread']}, {one['severity']}"
        yield f"- Open finding {about}, on {_code(one['path'])}: {_code(one['comment'])}"
    for audit in backlog["unfinished_audits"]:
        yield f"- Unfinished audit {_task(audit)}"


def _integrity(trails: Sequence[Json]) -> Iterable[str]:
    for one in trails:
        state = "intact" if one["intact"] else "ALTERED"
        line = f"- {one['id']}: {state}, with {one['found']} of its {one['written']} records"
        line += "".join(f"; {name} is missing or altered" for name in one["damaged"])
        if one["estimated_runs"]:
            line += f"; the changes of {plural(one['estimated_runs'], 'run')} are estimated"
        yield line


def _trends(review: Json) -> Iterable[str]:
    if not review["days"]:
        yield "Nothing was recorded in the seven days before."
        return
    yield f"Against the {plural(len(review['days']), 'day')} with records of the seven before.\n"
    yield "| | This day | Their mean |\n|---|---|---|"
    for name, trend in review["trends"].items():
        yield f"| {_name(name)} | {trend['count']} | {trend['mean']:g} |"


def _unusual(review: Json) -> Iterable[str]:
    for name, trend in review["trends"].items():
        if trend["unusual"]:
            yield f"- {_name(name)}: {trend['count']}, against a mean of {trend['mean']:g}"
    for one in review["recurring"]:
        path = f" in {_code(one['path'])}" if one["path"] else ""
        yield f"- {_code(one['code'])}{path} again, as on {', '.join(one['days'])}"


def _threads(day: Json) -> Iterable[str]:
    for one in day["threads"]:
        title = "deleted" if one["title"] is None else _code(one["title"])
        counts = f"{plural(one['messages'], 'message')}, {one['answered']} answered"
        counts += f", {one['unanswered']} unanswered" if one["unanswered"] else ""
        counts += f", {plural(one['timed_out'], 'request')} timed out" if one["timed_out"] else ""
        audits = f"audited in {', '.join(one['audits'])}" if one["audits"] else "no audit"
        yield f"- {dotted(one['name'] or one['id'], title, counts, spent(one['cost']), audits)}"
    if day["threads"]:
        yield f"\nIn all: {dotted(spent(day['cost']), tokens(day['cost']))}"


def report(day: Json) -> str:
    parts = [
        f"# Audit report for {day['date']}\n",
        _section("Threads", _threads(day)),
        _section("Tasks", (f"- {_task(audit)}" for audit in day["tasks"])),
        _section("Operation counts", _operations(day["operations"])),
        _section("File changes", _files(day["file_changes"])),
        _section("Anomalies", _anomalies(day["anomalies"])),
        _section("User feedback", _corrections(day["user_feedback"])),
        _section("Backlog", _backlog(day["backlog"])),
        _section("Data integrity", _integrity(day["data_integrity"])),
    ]
    if day.get("journal_pruned"):  # An earlier release's daemon doesn't say.
        why = "The journal of that time has been pruned (journal.keep)"
        parts.insert(1, f"{why}, so threads without an audit are counted too low.\n")
    if review := day["review"]:
        parts += [_section("Trends", _trends(review)), _section("Unusual", _unusual(review))]
    return "\n".join(parts)
