"""Finds where a folder lies in its git checkout, which decides the settings that apply there.

Git isn't run for this: the folder may be a stranger's, and a launch must stay quick.
"""

import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path


def root(folder: Path) -> Path | None:
    places = chain([folder], folder.parents)
    return next((path for path in places if os.path.exists(f"{path}/.git")), None)


def in_our_worktree(folder: Path, home: Path) -> bool:
    """Whether the folder is in a thread's worktree, the one part of the home that is no secret."""
    return folder.parent.is_relative_to(home / "worktrees")


def up_to_root(folder: Path) -> list[Path]:
    """The folder, then each folder above it in the same checkout."""
    top = root(folder) or folder
    return [folder, *folder.parents[: len(folder.parts) - len(top.parts)]]


def main_root(folder: Path) -> Path | None:
    """The root of the main checkout, even from a linked worktree."""
    if (top := root(folder)) is None:
        return None
    with suppress(OSError, ValueError, RuntimeError):
        private = _named_in(top / ".git", top)
        # Anyone can write a .git file, so the repository must name this worktree in return.
        if _named_in(private / "gitdir", private) == (top / ".git").resolve():
            common = _named_in(private / "commondir", private)
            if private.parent.parent == common and common.name == ".git":
                return common.parent
    return top


def _named_in(file: Path, base: Path) -> Path:
    """Resolves the path that one of git's pointer files holds."""
    if not file.is_file():
        raise FileNotFoundError(file)
    with file.open("rb") as opened:
        name = os.fsdecode(opened.read(8192)).removeprefix("gitdir:").strip()
    return (base / name).resolve()


def as_glob(path: Path | str) -> str:
    """A glob that matches only this path."""
    return re.sub(r"([\\*?\[\]])", r"\\\1", str(path).rstrip("/"))


def within(glob: str, folder: Path) -> list[str]:
    """What an absolute glob matches under `folder`, as globs relative to that folder."""
    tails = [tuple(part for part in glob.split("/") if part)]
    for name in folder.parts[1:]:
        tails = list(dict.fromkeys(rest for tail in tails for rest in _after(tail, name)))
    return list(dict.fromkeys("/".join(tail) or "**" for tail in tails))


def _after(parts: tuple[str, ...], name: str) -> list[tuple[str, ...]]:
    """What may be left of a glob's parts once they have matched one more name."""
    if not parts:  # A match of a folder covers all that is in it.
        return [()]
    stars = next((n for n, part in enumerate(parts) if part != "**"), len(parts))
    if stars:
        return [parts[stars - 1 :], *_after(parts[stars:], name)]
    pattern = re.sub(r"\\(.)", lambda m: f"[{m[1]}]" if m[1] in "*?[" else m[1], parts[0])
    return [parts[1:]] if fnmatchcase(name.casefold(), pattern.casefold()) else []


def in_worktree(glob: str, source: Path, folder: Path) -> list[str]:
    """The globs for a worktree's copies of what an absolute glob matches in its source."""
    if source == folder:
        return []
    copy = as_glob(root(folder) or folder)
    return [f"{copy}/{tail}" for tail in within(glob, root(source) or source)]
