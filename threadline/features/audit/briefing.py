"""Describes earlier work to an agent or its owner. Other people's words are always quoted."""

import json

from threadline.api.views import timestamp
from threadline.core.text import one_line
from threadline.features.audit.models import Audit, Record

BRIEF_AUDITS, BRIEF_CORRECTIONS = 5, 20
FULL_WIDTH = 20_000


def _quoted(text: str, width: int = 250) -> str:
    return json.dumps(one_line(text, width), ensure_ascii=False)


def _status(audit: Audit) -> str:
    return f"completed: {audit.summary}" if audit.ended_at else "in progress"


def index(audits: list[Audit]) -> list[str]:
    return [f"- {audit.id}, {_quoted(audit.task)}, {_status(audit)}" for audit in audits]


def action(record: Record, width: int = 250) -> str:
    match record:
        case {"kind": "file", "status": status, "additions": added, "deletions": deleted}:
            what = f"{status} {_quoted(record['path'])} +{added} -{deleted}"
        case _:
            words = [record[key] for key in ("sender", "source", "state", "code") if key in record]
            words += [_quoted(str(record[key])) for key in ("tool", "path") if record.get(key)]
            words += [_quoted(str(record["text"]), width)] if record.get("text") else []
            what = " ".join(map(str, words))
    return f"- {record['at'][:19]}Z {record['kind']} {what}".rstrip()


def corrections(records: list[Record], width: int = 250) -> list[str]:
    return [f"- {_quoted(one['text'], width)} ({one['source']})" for one in records]


def brief(exchange: list[str], earlier: list[Audit], corrected: list[Record]) -> list[str]:
    """The briefing at an audit's start. `exchange` is the thread's last message and its reply."""
    lines = ["Earlier work:", *index(earlier[:BRIEF_AUDITS])]
    if exchange:
        lines.append("- this thread was last asked {}, and said {}".format(*map(_quoted, exchange)))
    lines = lines if lines[1:] else ["There is no earlier work."]
    if not corrected:
        return [*lines, "There are no earlier corrections."]
    lines += ["The owner's earlier corrections:", *corrections(corrected[:BRIEF_CORRECTIONS])]
    if (more := len(corrected) - BRIEF_CORRECTIONS) > 0:
        lines.append(f"- and {more} older ones, at level 2 of audit recover")
    return lines


def state(audit: Audit, actions: list[Record], *, whole: bool) -> list[str]:
    began, task = timestamp(audit.started_at)[:19], _quoted(audit.task, FULL_WIDTH)
    lines = [f"Audit {audit.id}, begun at {began}Z, is {_status(audit)}.", f"Its task: {task}"]
    lines += ["Its trail:" if whole else "Its last actions:" if actions else "It has no actions."]
    return lines + [action(one, FULL_WIDTH if whole else 250) for one in actions]
