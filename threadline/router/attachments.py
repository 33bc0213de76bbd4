"""The files that come with a thread's messages and artifacts."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from threadline.core.attachments import image_format, inline_text
from threadline.core.errors import ThreadlineError
from threadline.core.journal import ArtifactAdded
from threadline.core.models import Message, Thread
from threadline.core.parts import Part, stored_name
from threadline.core.session_events import Produced
from threadline.harness.checkouts import in_our_worktree
from threadline.home import Home
from threadline.store.store import Store


@dataclass
class Attachments:
    """Keeps each thread's files in a folder of the home."""

    _home: Home
    _store: Store

    def readable_folder(self, thread: Thread) -> Path | None:
        """The folder of the thread's files, if its session can be allowed to read it."""
        if self._is_closed_to(thread):
            return None
        (folder := self._folder(thread.id)).mkdir(parents=True, exist_ok=True)
        return folder

    def check(self, thread: Thread, files: list[bytes]) -> None:
        """Raises if the agent could see neither a file's content in its prompt, nor the file."""
        for content in files if not thread.remote and self._is_closed_to(thread) else ():
            shown = image_format(content) and not thread.profile.interactive
            if not shown and inline_text(content) is None:
                why = "This agent can't open attached files, as Threadline's home is in its folder."
                raise ThreadlineError("no_files", f"{why} Send text of up to 32 KiB.")

    def keep(self, thread: str, parts: list[Part]) -> list[Part]:
        """Returns the same parts, with each file on disk. Doing it again changes nothing."""
        return [part if part.raw is None else _write(self._folder(thread), part) for part in parts]

    def copy(self, thread: str, parts: list[Part]) -> list[Part]:
        """Returns another thread's parts, with this thread's own copies of their files."""
        copies = [part.model_copy() for part in parts]
        for part in copies:
            if part.path and os.path.exists(part.path):
                self._folder(thread).mkdir(parents=True, exist_ok=True)
                part.path = str(shutil.copy(part.path, self._folder(thread)))
        return copies

    def add_artifact(self, thread: str, message: str, made: Produced) -> None:
        new = made.artifact.model_copy(update={"parts": self.keep(thread, made.artifact.parts)})
        append = made.append and self._store.artifacts.has(message, new.id)
        self._store.artifacts.add(message, new, append=append)
        event = ArtifactAdded(artifact=new.shown(), append=append, last=made.last)
        self._store.journal.record(thread, event, message)

    def remove(self, thread: str) -> None:
        shutil.rmtree(self._folder(thread), ignore_errors=True)

    def _is_closed_to(self, thread: Thread) -> bool:
        """A restricted session is denied the home, if that and the session's folder overlap."""
        home, folder = Path(self._home.path), Path(thread.profile.folder)
        inside = folder.is_relative_to(home) and not in_our_worktree(folder, home)
        return thread.access != "full" and (inside or home.is_relative_to(folder))

    def _folder(self, thread: str) -> Path:
        return Path(self._home.join("files", thread))


def read(message: Message) -> list[Part] | None:
    """The message's parts, with each file's content in place of its path."""
    try:
        return message.parts and [
            part.model_copy(update={"raw": Path(part.path).read_bytes(), "path": None})
            if part.path
            else part
            for part in message.parts
        ]
    except OSError:
        why = f"An attachment of message {message.id} has been removed. Send a new message."
        raise ThreadlineError("not_retryable", why) from None


def _write(folder: Path, part: Part) -> Part:
    folder.mkdir(parents=True, exist_ok=True)
    with (draft := folder / ".draft").open("wb") as file:
        file.write(part.raw or b"")
        file.flush()
        os.fsync(file.fileno())
    path = draft.replace(folder / stored_name(part))
    return part.model_copy(update={"raw": None, "path": str(path)})
