"""Finds the files that an audit watches, and takes their fingerprints."""

import hashlib
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress

from pathspec import GitIgnoreSpec

from threadline.changes.git import git
from threadline.core.changes import MAX_FILE_BYTES
from threadline.core.errors import ThreadlineError
from threadline.features.audit.models import Watched

ABSENT, UNKNOWN = "absent", "unknown"


def matcher(patterns: list[str]) -> Callable[[str], bool]:
    """Matches paths as a .gitignore does, but ignores letter case, as macOS does."""
    try:
        spec = GitIgnoreSpec.from_lines(pattern.lower() for pattern in patterns)
    except (ValueError, re.error) as error:
        why = f"audit.critical or audit.prompts has an invalid .gitignore pattern: {error}"
        raise ThreadlineError("bad_config", why) from None
    return lambda path: spec.match_file(path.lower())


def key(folder: str, path: str) -> str:
    """Names a file in a trail, even if a secret had to be taken out of its path."""
    return hashlib.sha256(os.fsencode(os.path.join(folder, path))).hexdigest()[:16]


def fingerprint(path: str, *, as_committed: bool = False) -> str:
    """Git's id for the file's content, which can be compared with snapshots and patches."""
    try:
        found = os.lstat(path)
        if stat.S_ISLNK(found.st_mode):
            data = os.readlink(os.fsencode(path))
        elif not stat.S_ISREG(found.st_mode):
            return ABSENT
        elif found.st_size > MAX_FILE_BYTES or not os.access(path, os.R_OK):
            return f"{found.st_size}:{found.st_mtime_ns}"
        else:
            with open(path, "rb") as file:
                data = file.read()
    except (OSError, ValueError):
        return ABSENT
    data = data.replace(b"\r\n", b"\n") if as_committed else data
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


def fingerprints(folder: str, watched: Watched, home: str, limit: int) -> dict[str, str]:
    """Of all watched files, even those that git ignores, but not installed packages. May block."""
    critical, prompts = matcher(watched.critical), matcher(watched.prompts)
    found = {}
    for here, folders, names in os.walk(folder):
        if here != folder and (here == home or "pyvenv.cfg" in names):
            folders.clear()
            continue
        folders[:] = [name for name in folders if name not in (".git", "node_modules")]
        if (limit := limit - len(names)) < 0:
            why = f"{folder} has too many files to audit. Raise changes.max_files."
            raise ThreadlineError("too_many_files", why)
        prefix = os.path.relpath(here, folder) + "/" if here != folder else ""
        for path in (prefix + name for name in names):
            if critical(path) or prompts(path):
                shown = os.fsencode(path).decode(errors="backslashreplace")
                found[shown] = fingerprint(os.path.join(folder, path))
    return found


def follow_links(folder: str, watched: Watched) -> None:
    """Watches each watched link's target too, since reading the link reads the target."""
    for patterns in (watched.critical, watched.prompts):
        for path in filter(matcher(patterns), list(watched.before)):
            target = os.path.relpath(os.path.realpath(os.path.join(folder, path)), folder)
            if target != path and not target.startswith("../") and target.isprintable():
                patterns.append("/" + re.sub(r"([\\*?\[ ])", r"\\\1", target))
                watched.before[target] = fingerprint(os.path.join(folder, target))


async def committed_since(folder: str, moment: float) -> list[str]:
    """Git's ids for all file contents that were committed since that moment."""
    log = ("log", "--all", f"--max-age={int(moment)}", "--raw", "--no-abbrev", "--format=")
    with suppress(ThreadlineError):  # The folder may not be in a repository.
        listing = (await git(*log, "--no-renames", cwd=folder)).decode(errors="replace")
        return re.findall(r"(?m)^:\d+ \d+ \w+ (\w+)", listing)
    return []
