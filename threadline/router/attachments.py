"""The files that come with a thread's messages and artifacts."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from threadline.core.errors import ThreadlineError
from threadline.core.journal import ArtifactAdded
from threadline.core.models import Thread
from threadline.core.parts import Part, stored_name, with_artifact
from threadline.core.session_events import Produced
from threadline.home import Home
from threadline.router.extensions import Extensions
from threadline.store.store import Store


@dataclass
class Attachments:
    """Keeps each thread's files in a folder of the home."""

    _home: Home
    _store: Store
    _extensions: Extensions

    def readable_folder(self, thread: Thread) -> Path | None:
        """The folder that the thread's session may read, if its opener can send files."""
        transports = self._extensions.transports.values()
        # If the home lies in the thread's folder, a restricted session is denied all of the home.
        home = Path(self._home.path)
        denied = thread.access != "full" and home.is_relative_to(thread.profile.folder)
        if denied or not any(transport.sends_files(thread.opener) for transport in transports):
            return None
        (folder := self._folder(thread.id)).mkdir(parents=True, exist_ok=True)
        return folder

    def receive(self, thread: Thread, parts: list[Part], admit: Callable[[], None]) -> list[Part]:
        if any(part.raw is not None for part in parts) and not self.readable_folder(thread):
            raise ThreadlineError("no_files", "This agent can't be given files. Send text.")
        admit()
        return self.keep(thread.id, parts)

    def keep(self, thread: str, parts: list[Part]) -> list[Part]:
        """Returns the same parts, with each file on disk. Doing it again changes nothing."""
        return [part if part.raw is None else _write(self._folder(thread), part) for part in parts]

    def add_artifact(self, message_id: str, made: Produced) -> None:
        message = self._store.messages.get(message_id)
        assert message
        parts = self.keep(message.thread, made.artifact.parts)
        new = made.artifact.model_copy(update={"parts": parts})
        artifacts = with_artifact(message.artifacts, new, append=made.append)
        self._store.messages.change(message.id, artifacts=artifacts)
        append = made.append and any(one.id == new.id for one in message.artifacts)
        event = ArtifactAdded(artifact=new.shown(), append=append, last=made.last)
        self._store.journal.record(message.thread, event, message.id)

    def remove(self, thread: str) -> None:
        shutil.rmtree(self._folder(thread), ignore_errors=True)

    def _folder(self, thread: str) -> Path:
        return Path(self._home.join("files", thread))


def _write(folder: Path, part: Part) -> Part:
    folder.mkdir(parents=True, exist_ok=True)
    with (draft := folder / ".draft").open("wb") as file:
        file.write(part.raw or b"")
        file.flush()
        os.fsync(file.fileno())
    path = draft.replace(folder / stored_name(part))
    return part.model_copy(update={"raw": None, "path": str(path)})
