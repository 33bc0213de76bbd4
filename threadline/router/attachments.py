"""The files that come with a thread's messages and artifacts."""

import os
import shutil
from pathlib import Path

from threadline.core.models import Thread
from threadline.core.parts import Part, stored_name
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


def remove(hub: Hub, thread: str) -> None:
    shutil.rmtree(_folder(hub, thread), ignore_errors=True)
