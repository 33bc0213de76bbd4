"""Which paths a session below `full` may read and write."""

import os
from pathlib import Path

from pydantic import BaseModel

from threadline.harness.obeyed import FILES, FOLDERS


class Fence(BaseModel):
    folder: Path
    attachments: Path | None
    hidden: list[Path]
    writable: bool

    def may_read(self, path: str | Path) -> bool:
        real = self._real(path)
        if self.attachments and real.is_relative_to(self.attachments):
            return True
        return real.is_relative_to(self.folder) and not (
            any(name.startswith(".env") for name in self._names(path))
            or any(f"{real}/".casefold().startswith(f"{one}/".casefold()) for one in self.hidden)
        )

    def may_write(self, path: str, also_obeyed: list[str]) -> bool:
        inside = self._real(path).is_relative_to(self.folder) and self.may_read(path)
        obeyed = {name.casefold() for name in (*FILES, *FOLDERS, *also_obeyed)}
        return self.writable and inside and not self._names(path) & obeyed

    def _real(self, path: str | Path) -> Path:
        return Path(os.path.realpath(self.folder / path))

    def _names(self, path: str | Path) -> set[str]:
        """On the way from the folder, both as it is written and with its links followed."""
        ways = (os.path.relpath(one, self.folder) for one in (self.folder / path, self._real(path)))
        return {name.casefold() for way in ways for name in way.split("/")}
