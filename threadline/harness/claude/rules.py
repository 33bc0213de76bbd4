"""Parses Claude's permission rules, makes them independent of their file, and matches paths.

A path in a rule is a gitignore pattern. It starts at the root after `//`, at the user's home after
`~/`, at a folder that depends on the settings file after `/`, and else at the session's folder.
"""

import glob
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

from pathspec import PathSpec

from threadline.harness import checkouts

_RULE = re.compile(r"([\w*.:-]+)(?:\((.*)\))?", re.DOTALL)
_SEPARATORS = r"[\s;&|()`'\"]+"
_PATH_TOOLS = ("Read", "Edit")


@dataclass(frozen=True)
class Rule:
    """A tool, or those of its calls that match a pattern."""

    tool: str
    pattern: str = ""

    def __str__(self) -> str:
        return f"{self.tool}({self.pattern})" if self.pattern else self.tool

    @property
    def path(self) -> str:
        return self.pattern if self.tool in _PATH_TOOLS else ""

    @property
    def is_exception(self) -> bool:
        """Whether the rule is like `Read(!x)`, which takes x out of its list's earlier rules."""
        return self.path.removeprefix("./").lstrip().startswith("!")

    def argument(self, option: str = "--disallowedTools") -> str:
        """The rule as an argument, with a wildcard for each character that would split it."""
        wildcard = "?" if self.path else "*"
        splitting = " ," if ")" in self.pattern else ""  # After `)`, these start another rule.
        safe = (c if c.isprintable() and c not in splitting else wildcard for c in self.pattern)
        return f"{option}={replace(self, pattern=''.join(safe))}"


def parse(listed: object) -> list[Rule]:
    """Parses a list of rules, and skips malformed entries, as Claude does."""
    texts = [item for item in listed if isinstance(item, str)] if isinstance(listed, list) else []
    found = (_RULE.fullmatch(text.strip()) for text in texts)
    return [Rule(match[1], match[2] or "") for match in found if match]


def split(text: str) -> list[str]:
    """The rules or tool names in one word of a command line."""
    return re.findall(r"[^\s,(]+(?:\(.*?\)(?=[\s,]|$))?", text)


def for_path(tool: str, path: Path | str, suffix: str = "") -> Rule:
    return Rule(tool, f"/{checkouts.as_glob(path)}{suffix}")


def anchored(rule: Rule, anchor: Path) -> Rule:
    """The rule with a `/x` made absolute, so that it means the same in any settings file."""
    if rule.path.startswith("/") and not rule.path.startswith("//"):
        return for_path(rule.tool, anchor, rule.path)
    return rule


def from_above(rule: Rule, written_in: Path, folder: Path) -> Rule:
    """Restates, for the session's folder, a rule that was written in a folder above."""
    if not rule.path or rule.path.startswith(("/", "~/")) or rule.is_exception:
        return anchored(rule, written_in)
    line = _gitignore_line(rule.path)
    if "/" in line.removeprefix("**/").rstrip("/"):
        return for_path(rule.tool, written_in, f"/{line}")
    covers_folder = _matches([line], f"{os.path.relpath(folder, written_in)}/")
    return replace(rule, pattern="**") if covers_folder else rule


def in_worktree(rule: Rule, home: Path, source: Path, folder: Path) -> list[Rule]:
    """The rules for a worktree's copies of the files that a rule names in its source."""
    glob = _absolute(rule.path, home)
    copies = checkouts.in_worktree(glob, source, folder) if glob else []
    return [replace(rule, pattern=f"/{copy}") for copy in copies]


def joined(lists: Iterable[list[Rule]]) -> list[Rule]:
    """One list that denies all that any of the lists denies.

    An exception must not reach into another list's rules. So one list that has exceptions goes
    first, and the other lists lose theirs.
    """
    lists = list(lists)
    first = next((group for group in lists if any(rule.is_exception for rule in group)), [])
    rest = (rule for group in lists if group != first for rule in group if not rule.is_exception)
    return [*first, *dict.fromkeys(rest)]


def forbid_reading(rules: list[Rule], path: Path, folder: Path, home: Path) -> bool:
    """Whether anchored rules keep a session in `folder` from a file, by its name or its target."""
    reading = [rule for rule in rules if rule.tool in ("Read", "*")]
    if any(rule.pattern in ("", "*") for rule in reading):
        return True
    absolute = [line for rule in reading if (line := _absolute(rule.path, home))]
    relative = [_gitignore_line(rule.path) for rule in reading if not _absolute(rule.path, home)]
    return any(
        _matches(absolute, str(file).lstrip("/"))
        or (file.is_relative_to(folder) and _matches(relative, str(file.relative_to(folder))))
        for file in (path, Path(os.path.realpath(path)))
    )


def forbid_running(rules: list[Rule], command: str) -> bool:
    """Whether a rule matches from any word of a shell command on. This errs toward forbidding."""
    words = f" {' '.join(re.split(_SEPARATORS, command))} "
    for rule in (rule for rule in rules if rule.tool in ("Bash", "*")):
        pieces = (" ".join(re.split(_SEPARATORS, one)).strip() for one in rule.pattern.split("*"))
        pattern = "*".join(glob.escape(piece.removesuffix(":")) for piece in pieces)
        ending = "*" if "*" in rule.pattern else " *"  # With no wildcard, the last word is whole.
        if not pattern or fnmatchcase(words, f"*[ /]{pattern}{ending}"):
            return True
    return False


def _absolute(path: str, home: Path) -> str | None:
    if path.startswith("~/"):
        return checkouts.as_glob(home) + path[1:]
    return path[1:] if path.startswith("//") else None


def _gitignore_line(path: str) -> str:
    # For Claude, ./x and x/** match at any depth, as a bare name does.
    return path.removeprefix("./").removesuffix("/**")


def _matches(lines: list[str], path: str) -> bool:
    # As in git, no exception opens a file whose folder is denied.
    folders = (path[: slash.end()] for slash in re.finditer("/", path))
    return any(_spec(tuple(lines)).match_file(part.casefold()) for part in (*folders, path))


@lru_cache(maxsize=16)
def _spec(lines: tuple[str, ...]) -> PathSpec[Any]:
    patterns: list[Any] = []
    for line in lines:
        with suppress(ValueError, re.error):  # A malformed pattern matches nothing.
            patterns += PathSpec.from_lines("gitignore", [line.casefold()]).patterns
    return PathSpec(patterns)
