"""Decides which paths a Codex session below `full` may read and write."""

import os
from pathlib import Path

from pydantic import BaseModel

from threadline.harness.codex.limits import Limits
from threadline.harness.protected_paths import FILES, FOLDERS


class PathPolicy(BaseModel):
    """Judges each patch that Codex asks to apply, and each read by the tools in `reader`."""

    folder: Path
    attachments: Path | None
    hidden: list[Path]
    writable: bool
    limits: Limits | None = None  # From the owner's own configuration.

    def may_read(self, path: str | Path) -> bool:
        real = self._real(path)
        if self.attachments and real.is_relative_to(self.attachments):
            return True
        return real.is_relative_to(self.folder) and not (
            any(name.startswith(".env") for name in self._names(path))
            or "deny" in self._owners_access(path)
            or any(f"{real}/".casefold().startswith(f"{top}/".casefold()) for top in self.hidden)
        )

    def may_write(self, path: str, also_protected: list[str]) -> bool:
        inside = self._real(path).is_relative_to(self.folder) and self.may_read(path)
        protected = {name.casefold() for name in (*FILES, *FOLDERS, *also_protected)}
        granted = self.writable and inside and self._owners_access(path) <= {"write"}
        return granted and not self._names(path) & protected

    def _owners_access(self, path: str | Path) -> set[str]:
        """The access that the limits give the path, both as written and with links followed."""
        if self.limits is None:
            return set()
        ways = (Path(os.path.normpath(self.folder / path)), self._real(path))
        inside = (way for way in ways if way.is_relative_to(self.folder))
        return {self.limits.access(way.relative_to(self.folder)) for way in inside}

    def _real(self, path: str | Path) -> Path:
        return Path(os.path.realpath(self.folder / path))

    def _names(self, path: str | Path) -> set[str]:
        """The path's components below the folder, both as written and with links followed."""
        ways = (os.path.relpath(way, self.folder) for way in (self.folder / path, self._real(path)))
        return {name.casefold() for way in ways for name in way.split("/")}
