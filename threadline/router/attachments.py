"""The files that come with a thread's messages and artifacts."""

import os
import shutil
from datetime import date
from pathlib import Path

from threadline.core.errors import ThreadlineError
from threadline.core.events import Produced
from threadline.core.models import Thread
from threadline.core.parts import Part, stored_name, with_artifact
from threadline.router.hub import Hub


def _folder(hub: Hub, thread: str) -> Path:
    return Path(hub.home.join("files", thread))


def readable(hub: Hub, thread: Thread) -> Path | None:
    """The folder that its session is let into. Only an A2A client can send files."""
    # Where the home lies in its folder, all of the home has to be denied to it.
    inside = Path(hub.home.path).is_relative_to(thread.profile.folder)
    if not thread.opener.startswith("c-") or (inside and thread.profile.access != "full"):
        return None
    (folder := _folder(hub, thread.id)).mkdir(parents=True, exist_ok=True)
    return folder


def take_in(hub: Hub, thread: Thread, parts: list[Part]) -> list[Part]:
    """For a client's message, within its allowance."""
    if any(part.raw is not None for part in parts):
        if not readable(hub, thread):
            raise ThreadlineError("no_files", "This agent can't be given files. Send text.")
        scope, limit = f"files {thread.opener} {date.today()}", hub.config.a2a.day_mb
        # A file takes at least one block of the disk.
        hub.store.spend(scope, sum(len(one.raw) + 4096 for one in parts if one.raw is not None))
        if hub.store.budget(scope)[0] > limit * 10**6:
            raise ThreadlineError("rate_limit", f"You may send {limit} MB of files in a day.")
    return keep(hub, thread.id, parts)


def keep(hub: Hub, thread: str, parts: list[Part]) -> list[Part]:
    """The same parts, with each file on disk. Doing it again changes nothing."""
    return [part if part.raw is None else _store(_folder(hub, thread), part) for part in parts]


def _store(folder: Path, part: Part) -> Part:
    folder.mkdir(parents=True, exist_ok=True)
    with (draft := folder / ".draft").open("wb") as file:
        file.write(part.raw or b"")
        file.flush()
        os.fsync(file.fileno())
    path = draft.replace(folder / stored_name(part))
    return part.model_copy(update={"raw": None, "path": str(path)})


def add_artifact(hub: Hub, message_id: str, made: Produced) -> None:
    message = hub.store.message(message_id)
    assert message
    new = made.artifact.model_copy(update={"parts": keep(hub, message.thread, made.artifact.parts)})
    artifacts = with_artifact(message.artifacts, new, append=made.append)
    hub.store.update("messages", message.id, {"artifacts": artifacts})
    append = made.append and any(one.id == new.id for one in message.artifacts)
    told = {"artifact": new.shown(), "append": append, "last": made.last}
    hub.store.record(message.thread, "artifact", message.id, **told)


def remove(hub: Hub, thread: str) -> None:
    shutil.rmtree(_folder(hub, thread), ignore_errors=True)
