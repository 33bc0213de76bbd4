"""Gives each line to a program exactly once, however often a restarted daemon sends it.

The daemon writes the line to a file, and sends the file's name to `feed.sh`, which runs in front
of the program. The script passes the line on only if it is the first to create `claim.NAME`.
"""

import json
import os
from importlib import resources

from threadline.harness.base import Files
from threadline.system.fifo import write_fifo


class Feed:
    """The daemon's side of `feed.sh`, for a program that can't ignore a repeated input."""

    def __init__(self, files: Files) -> None:
        self._files, self._folder = files, files.folder
        self._sent: set[str] = set()

    def wrap(self, argv: list[str]) -> list[str]:
        """The command that runs the program behind the script."""
        script = self._folder / "feed.sh"  # A copy, so that an upgrade can't change it.
        script.write_text(resources.files(__package__).joinpath(script.name).read_text())
        return ["/bin/sh", str(script), str(self._folder), *argv]

    def has_sent(self, name: str) -> bool:
        return name in self._sent or os.path.lexists(self._files.claim(name))

    async def give(self, name: str, value: object) -> None:
        """Sends the value as a line of JSON, unless a line of that name has been sent."""
        if not self.has_sent(name):
            self._files.write(f"line.{name}", json.dumps(value) + "\n")
            await write_fifo(self._files.input, f"{name}\n".encode())
            self._sent.add(name)
