"""Turns the journal's events into a trail's records."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from threadline.core.changes import FileChange
from threadline.core.journal import (
    ApprovalChanged,
    FilesTouched,
    JournalEntry,
    MessageMoved,
    Said,
    ToolCalled,
)
from threadline.core.models import Thread
from threadline.core.states import FINAL
from threadline.features.audit import files
from threadline.features.audit.models import Audit, Record
from threadline.features.audit.store import AuditStore
from threadline.features.review.models import ReviewChanged
from threadline.harness.rows import first_text


def from_entry(
    store: AuditStore, audit: Audit, thread: Thread, entry: JournalEntry
) -> Iterator[Record]:
    message = store.messages.get(entry.message) if entry.message else None
    match entry.event:
        case MessageMoved(kind="queued" | "held", sender=str(sender)) if message:
            who = store.sender_words(sender)
            yield {"kind": "message", "id": message.id, "sender": who, "text": message.text}
        case MessageMoved(kind=state) if state in FINAL and message:
            text = message.error.message if message.error else message.reply or ""
            yield {"kind": "outcome", "id": message.id, "state": state, "text": text}
            # Each message of a turn lists the turn's refusals, and they are to be recorded once.
            if message.denied and store.is_last_to_end(thread.id, message.turn, message.id):
                for denial in (one for one in message.denied if one.reason is None):
                    yield {"kind": "refusal", "id": message.id, "tool": denial.tool}
        # The tool "printed" stands for a stray line of a command agent.
        case (
            Said(kind="remark", text=text)
            | ToolCalled(kind="tool", tool="printed", whole=str(text))
        ):
            yield {"kind": "remark", "text": text}
        case ToolCalled(kind=kind, tool=tool) as step:
            record = {"kind": "tool", "tool": tool, "text": step.whole or step.detail}
            yield record | {"typed": kind == "typed_tool"} | ({"cut": True} if step.cut else {})
        case ApprovalChanged(id=name, state=verdict, note=note):
            yield from _approval(store, name, verdict, note)
        case FilesTouched() as run:
            yield from _files(audit, thread.profile.folder, run, entry.at)
        case ReviewChanged() as event:
            yield from _review(store, audit, thread, event)


def _approval(store: AuditStore, name: str, state: str, note: str | None) -> Iterator[Record]:
    for asked in store.approvals.by_prefix(name)[:1]:
        # A shortened detail could end in half of a secret, which the scrubber would miss.
        whole = first_text(asked.input, ("command", "file_path", "url", "text"))
        text = whole or re.sub(r"\S*…$", "…", asked.detail)
        yield {"kind": "approval", "id": name, "state": state, "tool": asked.tool, "text": text}
        if state == "denied":
            text = f"{note or 'Denied.'} ({asked.tool} {text})"
            yield {"kind": "correction", "source": "approval", "id": name, "text": text}


def _files(audit: Audit, folder: str, run: FilesTouched, until: float) -> Iterator[Record]:
    diff, since = run.diff, run.since
    ends = {unquote(name, errors="backslashreplace"): pair for name, pair in diff.ends.items()}

    def written(path: str) -> bool:
        """Whether the file was last written during this run."""
        with suppress(OSError, ValueError):
            return since <= os.lstat(os.path.join(folder, path)).st_ctime <= until
        return False

    def steps(file: FileChange) -> Iterator[tuple[str, list[str]]]:
        if diff.overlap and file.path not in run.named:
            return  # The change may be another thread's work.
        for path in filter(None, (file.old_path, file.path)):
            whole = os.path.join(folder, path)
            if pair := ends.get(os.path.relpath(whole, run.top)):
                old, new = (side.partition(" ")[2] if side else files.ABSENT for side in pair)
                yield path, [old if since >= audit.started_at else files.UNKNOWN, new]
            elif written(path):
                yield path, [files.UNKNOWN, files.fingerprint(whole)]

    listed = {file.path for file in diff.files}
    unseen = (file for file in run.unseen if file.path not in listed and written(file.path))
    for file in (*diff.files, *unseen):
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


def _review(
    store: AuditStore, audit: Audit, thread: Thread, event: ReviewChanged
) -> Iterator[Record]:
    record = {"kind": "review", "id": event.id, "state": event.state}
    if event.state == "open" and (review := store.review(event.id)):
        patches = [(file, store.patch(review.id, n)) for n, file in enumerate(review.diff.files)]
        yield {**record, "shown": list(_prompts_shown(audit, thread.profile.folder, patches))}
    elif event.state == "submitted":
        yield {**record, "round": event.round}
        for one in (one for one in store.findings(thread.id) if one.round == event.round):
            text = f"{one.path}, {one.lines}: {one.comment}"
            yield {"kind": "correction", "source": "review", "id": one.id, "text": text}


def _prompts_shown(
    audit: Audit, folder: str, patches: list[tuple[FileChange, bytes]]
) -> Iterator[list[str]]:
    """For each prompt file in a review: its key, and the versions before and after its patch."""
    is_prompt = files.matcher(audit.watched.prompts)
    for file, patch in patches:
        old, new = file.old_path or file.path, file.path
        if not (patch and (is_prompt(old) or is_prompt(new))):
            continue
        if lines := re.findall(rb"(?m)^index (\w+)\.\.(\w+)", patch):
            ids = lines[0][0], lines[-1][1]
            before, after = (one.decode() if one.strip(b"0") else files.ABSENT for one in ids)
        else:  # The file has only moved.
            before = after = files.fingerprint(os.path.join(folder, new))
        if old != new:
            yield [files.key(folder, old), before, files.ABSENT]
        yield [files.key(folder, new), before, after]
