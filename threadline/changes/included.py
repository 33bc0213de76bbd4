"""Copies into a new worktree the untracked files that `.worktreeinclude` names."""

import asyncio
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from threadline.changes.generated import Generated
from threadline.changes.git import git, split_nul
from threadline.changes.state import StateFolders
from threadline.core.errors import ThreadlineError
from threadline.core.text import listed

NAME = ".worktreeinclude"


async def copy_included(top: str, worktree: str) -> None:
    """Copies those that the worktree lacks. The rules have the syntax of .gitignore."""
    if not (rules := Path(top, NAME)).is_file():
        return
    if b"\0" in rules.read_bytes():
        raise ThreadlineError("not_text", f"{NAME} isn't UTF-8 text. Save it as UTF-8.")
    command = ("ls-files", "-z", "--others", "--ignored", f"--exclude-from={rules}")
    state = StateFolders.of(Path(worktree).parent.parent, os.environ).within(top, top)
    found = split_nul(await git(*command, cwd=top, slow=True))
    names = [os.fsdecode(path) for path in found if not state.hides(path)]
    copied = await asyncio.to_thread(lambda: [*_copy(Path(top), Path(worktree), names)])
    (await Generated.of(worktree)).add(map(os.fsencode, copied))


def _copy(top: Path, worktree: Path, names: list[str]) -> Iterator[str]:
    for name in names:
        source, copy = top / name, worktree / name
        if os.path.lexists(copy) or not copy.resolve().is_relative_to(worktree.resolve()):
            continue
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            if name.endswith("/"):  # Git lists a nested repository as a whole.
                shutil.copytree(source, copy, symlinks=True)
            else:
                shutil.copy2(source, copy, follow_symlinks=False)
        except OSError as error:
            why = (
                f"{NAME} names {listed([name])}, which can't be copied: {error.strerror or error}."
            )
            raise ThreadlineError("git_failed", why) from None
        yield name
