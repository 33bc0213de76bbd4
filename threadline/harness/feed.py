"""Our side of `feed.sh`, for a program that can't tell when it is given a line twice."""

import json
import os
from importlib import resources

from threadline.harness.base import Files
from threadline.system.fifo import write_fifo


class Feed:
    def __init__(self, files: Files) -> None:
        self._files, self._folder = files, files.folder
        self._named: set[str] = set()

    def wrap(self, argv: list[str]) -> list[str]:
        script = self._folder / "feed.sh"  # A copy, so that an upgrade can't change it.
        script.write_text(resources.files(__package__).joinpath(script.name).read_text())
        return ["/bin/sh", str(script), str(self._folder), *argv]

    async def give(self, name: str, value: object) -> None:
        """As a line of JSON, unless something of that name has been given."""
        if name in self._named or os.path.lexists(self._folder / f"claim.{name}"):
            return
        draft = self._folder / "draft"
        draft.write_text(json.dumps(value) + "\n")
        draft.replace(self._folder / f"line.{name}")
        await write_fifo(self._files.input, f"{name}\n".encode())
        self._named.add(name)

    def withdraw(self, name: str) -> bool:
        """True only if it hasn't been given, and now won't be."""
        claim = self._folder / f"claim.{name}"
        try:
            claim.symlink_to(".")  # The script's claim is a file, so a new daemon can tell.
        except FileExistsError:
            return claim.is_symlink()
        return True
