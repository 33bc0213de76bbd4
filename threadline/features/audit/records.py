"""Turns the journal's events into a trail's records."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from threadline.core.changes import Diff, FileChange
from threadline.core.models import Thread
from threadline.core.states import FINAL
from threadline.features.audit import files
from threadline.features.audit.models import Audit, Record
from threadline.features.review.models import Review
from threadline.harness.rows import first_text
from threadline.store.database import JournalEntry
from threadline.store.store import Store

ACTIONS = ("message", "outcome", "remark", "tool", "file", "approval", "review", "correction")


def of(store: Store, audit: Audit, thread: Thread, event: JournalEntry) -> Iterator[Record]:
    message = store.message(event.message) if event.message else None
    match event.kind, event.data:
        case "queued" | "held", {"sender": sender} if message:
            who = store.sender_words(sender)
            yield {"kind": "message", "id": message.id, "sender": who, "text": message.text}
        case state, _ if state in FINAL and message:
            text = message.error.message if message.error else message.reply or ""
            yield {"kind": "outcome", "id": message.id, "state": state, "text": text}
            # Each message of a turn lists the turn's refusals.
            last = message.denied and store.last_to_end(thread.id, message.turn) == message.id
            for denial in (one for one in message.denied if last and one.reason is None):
                yield {"kind": "refusal", "id": message.id, "tool": denial.tool}
        case "remark", {"text": text}:
            yield {"kind": "remark", "text": text}
        case "tool", {"tool": "printed", "whole": text}:  # A command agent's stray line.
            yield {"kind": "remark", "text": text}
        case "tool" | "typed_tool", {"tool": tool, "detail": detail}:
            text, typed = event.data.get("whole", detail), event.kind == "typed_tool"
            yield {"kind": "tool", "tool": tool, "text": text, "typed": typed}
        case "approval", {"id": approval, "state": state}:
            yield from _approval(store, approval, state, event.data["note"])
        case "touched", _:
            yield from _files(audit, thread.profile.folder, event)
        case "review", {"id": name, "state": "open"} if review := store.review(name):
            yield _opened(store, audit, thread.profile.folder, review)
        case "review", {"id": name, "state": "submitted", "round": number}:
            yield {"kind": "review", "id": name, "state": "submitted", "round": number}
            for one in (one for one in store.findings(thread.id) if one.round == number):
                text = f"{one.path}, {one.lines}: {one.comment}"
                yield {"kind": "correction", "source": "review", "id": one.id, "text": text}


def _approval(store: Store, name: str, state: str, note: str | None) -> Iterator[Record]:
    for asked in store.approvals_by_prefix(name)[:1]:
        # A detail that was cut short could end in half of a secret, which nothing would know.
        whole = first_text(asked.input, ("command", "file_path", "url", "text"))
        text = whole or re.sub(r"\S*…$", "…", asked.detail)
        yield {"kind": "approval", "id": name, "state": state, "tool": asked.tool, "text": text}
        if state == "denied":
            text = f"{note or 'Denied.'} ({asked.tool} {text})"
            yield {"kind": "correction", "source": "approval", "id": name, "text": text}


def _files(audit: Audit, folder: str, event: JournalEntry) -> Iterator[Record]:
    diff, since = Diff.model_validate(event.data["diff"]), event.data["since"]
    ends = {unquote(name, errors="backslashreplace"): pair for name, pair in diff.ends.items()}

    def written(path: str) -> bool:
        """In this run, and not since."""
        return bool(since <= _written_at(os.path.join(folder, path)) <= event.at)

    def steps(file: FileChange) -> Iterator[tuple[str, list[str]]]:
        if diff.overlap and file.path not in event.data["named"]:
            return  # It may have been another thread's work.
        for path in filter(None, (file.old_path, file.path)):
            whole = os.path.join(folder, path)
            if pair := ends.get(os.path.relpath(whole, event.data["top"])):
                old, new = (side.partition(" ")[2] if side else files.ABSENT for side in pair)
                yield path, [old if since >= audit.started_at else files.UNKNOWN, new]
            elif written(path):
                yield path, [files.UNKNOWN, files.fingerprint(whole)]

    listed = {file.path for file in diff.files}
    unseen = map(FileChange.model_validate, event.data["unseen"])
    for file in (*diff.files, *(f for f in unseen if f.path not in listed and written(f.path))):
        yield {
            "kind": "file",
            "folder": folder,
            **file.model_dump(include={"path", "old_path", "status", "additions", "deletions"}),
            "estimated": diff.estimated or file.path not in listed,
            "overlap": diff.overlap,
            "steps": {files.key(folder, path): step for path, step in steps(file)},
        }
    if diff.estimated:
        yield {"kind": "estimate"}


def _written_at(path: str) -> float:
    with suppress(OSError, ValueError):
        return os.lstat(path).st_ctime
    return -1


def _opened(store: Store, audit: Audit, folder: str, review: Review) -> Record:
    """With the versions of each prompt file that its patch leads from and to."""
    is_prompt, shown = files.matcher(audit.watched.prompts), []
    for number, file in enumerate(review.diff.files):
        old, new = file.old_path or file.path, file.path
        if not (is_prompt(old) or is_prompt(new)):
            continue
        patch = store.patch(review.id, number)
        if lines := re.findall(rb"(?m)^index (\w+)\.\.(\w+)", patch):
            ids = lines[0][0], lines[-1][1]
            before, after = (one.decode() if one.strip(b"0") else files.ABSENT for one in ids)
        elif patch:  # It has only moved.
            before = after = files.fingerprint(os.path.join(folder, new))
        else:
            continue
        if old != new:
            shown.append([files.key(folder, old), before, files.ABSENT])
        shown.append([files.key(folder, new), before, after])
    return {"kind": "review", "id": review.id, "state": "open", "shown": shown}
