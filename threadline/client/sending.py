"""Builds the request that sends a message, for both clients."""

import binascii
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from threadline.client.base import absolute, random_id
from threadline.core.attachments import MAX_BYTES, check_sizes
from threadline.core.errors import UsageError
from threadline.core.text import check_message, is_folder, one_line

Attachment = str | os.PathLike[str] | tuple[str, bytes]  # A path, or a name and its content.
Moment = float | str  # Unix time, or text as for --at.


class MessageOptions(TypedDict, total=False):
    """What `send` and `branch` both take. Each is as the flag of that name."""

    attach: Sequence[Attachment]
    schema: Mapping[str, Any] | None
    model: str | None
    access: str | None
    check: str | None
    after: Sequence[str]
    at: Moment | None


def send_body(
    target: str,
    text: str,
    *,
    thread: str | None = None,
    id: str | None = None,
    latest: bool = False,
    worktree: bool = False,
    no_reply: bool = False,
    branch: bool = False,
    now: bool = False,
    interrupt: bool = False,
    attach: Sequence[Attachment] = (),
    schema: Mapping[str, Any] | None = None,
    model: str | None = None,
    access: str | None = None,
    check: str | None = None,
    agent: str | None = None,
    after: Sequence[str] = (),
    at: Moment | None = None,
) -> dict[str, object]:
    check_message(text)
    target = absolute(target) if latest or (is_folder(target) and not branch) else target
    key = random_id(16) if id is None else id  # So that our own retries are safe.
    body: dict[str, object] = {"target": target, "text": text, "thread": thread, "id": key}
    flags = {"latest": latest, "worktree": worktree, "no_reply": no_reply, "branch": branch}
    flags |= {"now": now, "interrupt": interrupt}
    values: dict[str, object] = {"schema": schema, "model": model, "access": access, "check": check}
    values |= {"attachments": _files(attach), "agent": agent, "at": _unix_time(at)}
    values["after"] = [after] if isinstance(after, str) else list(after) or None
    # Only what is given, since a session may be calling a daemon of an earlier release.
    body |= {name: True for name, given in flags.items() if given}
    return body | {name: value for name, value in values.items() if value is not None}


def _unix_time(at: Moment | None) -> float | None:
    if not isinstance(at, str):
        return at
    from threadline.core.days import parse_moment  # Importing datetime would slow every send.

    return parse_moment(at, time.time())


def _files(attach: Sequence[Attachment]) -> list[dict[str, str]] | None:
    if isinstance(attach, str | os.PathLike):
        raise UsageError("bad_usage", 'Give attach a list, as in: attach=["build.log"]')
    files: list[tuple[str, bytes]] = []
    for given in attach:
        files.append(given if isinstance(given, tuple) else _read(given))
        check_sizes([len(content) for _, content in files])
    return [
        {"name": name, "content": binascii.b2a_base64(content, newline=False).decode()}
        for name, content in files
    ] or None


def _read(path: str | os.PathLike[str]) -> tuple[str, bytes]:
    """Stops just past the limit, because the source may be endless."""
    name = os.fsencode(path).decode(errors="replace")
    try:
        with open(path, "rb") as file:
            return os.path.basename(name), file.read(MAX_BYTES + 1)
    except OSError as error:
        why = f"{one_line(name, 200)} can't be attached: {error.strerror}."
        raise UsageError("bad_attachment", f"{why} Give the path of a file.") from None
