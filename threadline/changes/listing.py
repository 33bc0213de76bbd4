"""Lists the files of a folder that the user's own git sees.

Git is asked in the user's repository, so that all of their configuration applies. The commands here
only read, and none of them runs a filter or a hook.
"""

import asyncio
import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from threadline.changes.git import GitError, git, git_text, split_nul
from threadline.changes.state import StateFilter
from threadline.system.pacing import Paced

# A partial clone would fetch what it lacks, by a program that its configuration names.
OFFLINE = {"GIT_ALLOW_PROTOCOL": "none"}
CONCURRENT_CALLS = 4

_LS_FILES = ("--literal-pathspecs", "ls-files", "-z", "-v", "--stage", "-o", "--exclude-standard")
_NESTED = re.compile(rb"\0(?:\? ([^\0]*)/(?=\0)|[HM] 160000 [^\t]*\t([^\0]*))")


async def find_top(folder: str) -> str | None:
    """The root of the folder's repository. None if there is none, or if it ignores the folder."""
    with suppress(GitError):
        top = await git_text("rev-parse", "--show-toplevel", cwd=folder)
        if top and os.path.samefile(top, folder):
            return folder
        inside = top and Path(os.path.realpath(folder)).is_relative_to(top)
        if inside and not await git_text("check-ignore", ".", cwd=folder, env=OFFLINE):
            return top
    return None


async def tracks_file_mode(folder: str) -> bool:
    with suppress(GitError):
        return await git_text("config", "--type=bool", "core.fileMode", cwd=folder) != "false"
    return True


async def shows_untracked(folder: str) -> bool:
    command = ("config", "--type=bool-or-str", "status.showUntrackedFiles")
    return await git_text(*command, cwd=folder) not in ("no", "false")


async def lf_paths(root: str, paths: list[bytes]) -> list[bytes]:
    """The paths whose CRLF line ends git turns into LF before it compares."""
    autocrlf = await git_text("config", "--type=bool-or-str", "core.autocrlf", cwd=root)
    command = ("--literal-pathspecs", "ls-files", "-z", "-co", "--eol", "--")
    found = []
    for row in split_nul(await git(*command, *map(os.fsdecode, paths), cwd=root, env=OFFLINE)):
        info, _, path = row.partition(b"\t")
        index, _, attribute, *_ = info.split()
        by_setting = attribute == b"attr/" and autocrlf in ("true", "input")
        automatic = by_setting or attribute == b"attr/text=auto"
        if attribute == b"attr/text" or (automatic and index not in (b"i/crlf", b"i/mixed")):
            found.append(path)
    return found


@dataclass
class Listing:
    """A folder's files, with those of the repositories nested in it. Paths start at `top`."""

    top: str
    state: StateFilter
    # What git printed, by the root that it ran in. A root ends in a slash, or is empty for `top`.
    outputs: dict[bytes, bytes] = field(default_factory=dict)
    repositories: set[bytes] = field(default_factory=set)  # Other roots are plain folders.

    async def read(self, folder: str, store: Path, *, repository: bool) -> None:
        """Lists the files. `store` is our own git directory, which lets git list a plain folder."""
        slots = asyncio.Semaphore(CONCURRENT_CALLS)

        async def enter(root: bytes) -> None:
            async with slots:
                location = self.location(root)
                with suppress(GitError):  # A repository that git refuses counts as a plain folder.
                    if os.path.lexists(f"{location}/.git"):
                        await self._list_files(root, {"GIT_DIR": ".git", "GIT_WORK_TREE": "."}, ".")
                        self.repositories.add(root)
                        return
                await self._list_files(root, plain, ".")

        plain = {"GIT_DIR": str(store), "GIT_WORK_TREE": ".", "GIT_INDEX_FILE": f"{store}/none"}
        await self._list_files(b"", {} if repository else plain, os.path.relpath(folder, self.top))
        self.repositories.update([b""] if repository else [])
        roots = [b""]
        while roots := [nested for root in roots for nested in self._nested_in(root)]:
            await asyncio.gather(*map(enter, roots))

    def location(self, root: bytes) -> str:
        return os.path.normpath(os.path.join(self.top, os.fsdecode(root)))

    def digest(self) -> bytes:
        """Equal for two listings that have the same files."""
        digest = hashlib.sha1(self.state.always.pattern + self.state.unless_tracked.pattern)
        for root, output in sorted(self.outputs.items()):
            digest.update(b"%s\0%d\0%s" % (root, len(output), output))
        return digest.digest()

    async def files(self) -> tuple[set[bytes], list[bytes]]:
        """The files that git checks, and those flagged skip-worktree or assume-unchanged."""
        visible, flagged = set(), []
        for root, output in self.outputs.items():
            async for row in Paced(split_nul(output)):
                tag = row[:1]
                path = root + (row[2:] if tag == b"?" else row.partition(b"\t")[2])
                if tag not in b"?HM":
                    flagged.append(path)
                elif not (path.endswith(b"/") or self.state.hides(path, tracked=tag != b"?")):
                    visible.add(path)
        return visible, sorted(flagged)

    async def _list_files(self, root: bytes, env: dict[str, str], inside: str) -> None:
        location = self.location(root)
        self.outputs[root] = await git(*_LS_FILES, "--", inside, cwd=location, env=env | OFFLINE)

    def _nested_in(self, root: bytes) -> list[bytes]:
        found = []
        for untracked, submodule in dict.fromkeys(_NESTED.findall(b"\0" + self.outputs[root])):
            nested = root + (untracked or submodule) + b"/"
            path = self.location(nested)
            usable = os.path.realpath(path) == path and os.access(f"{path}/", os.R_OK | os.X_OK)
            if usable and not self.state.hides(nested, tracked=bool(submodule)):
                found.append(nested)
        return found


def by_repository(repositories: set[bytes], paths: list[bytes]) -> dict[bytes, list[bytes]]:
    """Groups paths by the innermost repository that holds each. The top's root is empty."""
    if repositories <= {b""}:
        return {b"": paths} if paths else {}
    groups: dict[bytes, list[bytes]] = {}
    for path in paths:
        root = path[: path.rfind(b"/") + 1]
        while root and root not in repositories:
            root = root[: root.rfind(b"/", 0, -1) + 1]
        groups.setdefault(root, []).append(path)
    return groups
