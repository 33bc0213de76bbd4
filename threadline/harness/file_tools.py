"""An MCP server that reads and edits files for a session below `full`, which has no shell."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from threadline.core.text import well_formed
from threadline.harness.path_policy import OUT_OF_REACH, PathPolicy
from threadline.system.budget import within_budget
from threadline.system.imports import collector_paused

with collector_paused():  # The session waits for this import.
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

_MAX_PAGE = 30_000  # Characters. Codex would cut the middle out of a much longer result.
_MAX_LINE = 2000
_SEARCH_TIMEOUT = 5  # Seconds of CPU time.


class FileTools:
    """The server's tools. The docstrings of its methods are shown to the model."""

    def __init__(self, policy: PathPolicy) -> None:
        self._policy = policy

    def read(self, path: str, first_line: int = 1) -> str:
        """Read a text file, with line numbers."""
        try:
            lines = islice(_lines(self._allowed(path)), max(first_line - 1, 0), None)
            return _page(f"{number}\t{line[:_MAX_LINE]}" for number, line in lines)
        except OSError as error:
            raise ToolError(error.strerror) from None

    def find(self, path: str = ".", name: str = "*") -> str:
        """List the files under a folder whose names match a shell pattern."""
        return _page(map(self._shown, self._files(path, name)))

    async def grep(self, pattern: str, path: str = ".", name: str = "*") -> str:
        """Search those files for a Python regular expression."""
        try:
            matches = self._matches(re.compile(pattern), self._files(path, name))
        except re.error as error:
            raise ToolError(str(error)) from None
        # The budget works on the main thread, which is where a coroutine runs.
        if (page := within_budget(lambda: _page(matches), _SEARCH_TIMEOUT)) is None:
            raise ToolError("That takes too long. Narrow the search or the pattern.")
        return page

    def write(self, path: str, text: str) -> str:
        """Create a text file, or replace all of its content."""
        try:
            (file := self._writable(path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(well_formed(text).encode())
        except OSError as error:
            raise ToolError(error.strerror) from None
        return "Written."

    def edit(self, path: str, old: str, new: str) -> str:
        """Replace text that occurs exactly once in a file."""
        try:
            content = (file := self._writable(path)).read_bytes()
            ending = b"\r\n" if b"\r\n" in content else b"\n"  # `read` shows no line endings.
            was, now = (re.sub(rb"\r?\n", ending, well_formed(one).encode()) for one in (old, new))
            if (count := content.count(was)) != 1:
                raise ToolError(f"The old text occurs {count} times. Give text that occurs once.")
            file.write_bytes(content.replace(was, now))
        except OSError as error:
            raise ToolError(error.strerror) from None
        return "Edited."

    def _writable(self, path: str) -> Path:
        if not self._policy.may_write(path):
            raise ToolError(OUT_OF_REACH)
        if (file := self._policy.folder / path).exists() and not file.is_file():
            raise ToolError("It isn't a regular file.")
        return file.resolve()

    def _matches(self, pattern: re.Pattern[str], files: Iterable[Path]) -> Iterator[str]:
        for file in files:
            with suppress(OSError, ToolError):
                for number, line in _lines(file):
                    if pattern.search(line):
                        yield f"{self._shown(file)}:{number}:{line[:_MAX_LINE]}"

    def _files(self, path: str, name: str) -> Iterator[Path]:
        if not (top := self._allowed(path)).is_dir():
            yield from [top] if top.exists() else []
        for parent, folders, files in os.walk(top):
            folders[:] = sorted(set(folders) - {".git", "node_modules", ".venv"})
            found = (Path(parent, file) for file in sorted(files) if fnmatch(file, name))
            yield from filter(self._policy.may_read, found)

    def _allowed(self, path: str) -> Path:
        if not self._policy.may_read(path):
            raise ToolError(OUT_OF_REACH)
        return self._policy.folder / path

    def _shown(self, file: Path) -> str:
        return str(file).removeprefix(f"{self._policy.folder}/")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    if not path.is_file():  # A pipe would block.
        raise ToolError("There is no such file.")
    with path.open("rb") as file:
        if b"\0" in file.peek():
            raise ToolError("It isn't a text file.")
        for number, line in enumerate(file, 1):
            yield number, line.decode(errors="replace").rstrip("\r\n")


def _page(lines: Iterable[str]) -> str:
    text = ""
    for line in map(well_formed, lines):
        if len(text) + len(line) > _MAX_PAGE:
            return f"{text}[There is more. Start at a later line, or narrow the search.]"
        text += f"{line}\n"
    return text or "[Nothing.]"


if __name__ == "__main__":
    policy, server = PathPolicy.model_validate_json(sys.argv[1]), MCPServer("files")
    tools = FileTools(policy)
    for name in ("read", "find", "grep", *(("write", "edit") if policy.writable else ())):
        server.add_tool(getattr(tools, name), structured_output=False)
    server.run()
