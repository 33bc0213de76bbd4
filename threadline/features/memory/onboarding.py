"""Reads a repository to seed its memory."""

import asyncio
import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from threadline.changes.git import GitError, git, split_nul
from threadline.core import envelope
from threadline.core.errors import UsageError
from threadline.core.text import one_line
from threadline.features.memory.models import MAX_FACT_LENGTH, Fact
from threadline.harness.base import Harness
from threadline.phrases import plural
from threadline.router.secrets import Scrubber

EXCERPT_LENGTH, MAX_FILES = 6000, 10

_KEY_FILES = re.compile(
    r"readme(\.\w+)?|(claude|agents|contributing)\.md|makefile|justfile|pyproject\.toml"
    r"|package\.json|cargo\.toml|go\.mod|gemfile|pom\.xml|cmakelists\.txt"
)


async def read_repository(
    folder: str, scrub: Scrubber, harness: Harness, env: dict[str, str]
) -> tuple[list[Fact], str]:
    """Returns facts, and excerpts for a model. Skips ignored files, and any the harness denies."""
    try:
        top = Path(os.fsdecode((await git("rev-parse", "--show-toplevel", cwd=folder))[:-1]))
    except GitError:
        why = f"Onboarding reads a git repository, and {one_line(folder, 200)} isn't in one."
        raise UsageError("no_repository", f"{why} Run git init there.") from None
    listing = await git("ls-files", "-z", "-co", "--exclude-standard", cwd=str(top))
    paths = sorted({path.decode(errors="replace") for path in split_nul(listing)})
    if not paths:
        raise UsageError("bad_usage", "The repository has no files to read yet.")
    texts = {}
    key_files = [top / path for path in paths if _KEY_FILES.fullmatch(path.lower())]
    allowed = await asyncio.to_thread(harness.readable, env, str(top), key_files)
    for name in [path.name for path in allowed[:MAX_FILES]]:
        with suppress(OSError):
            if (file := (top / name).resolve()).is_relative_to(top) and file.is_file():
                with file.open(encoding="utf-8-sig", errors="replace") as source:
                    texts[name] = scrub(source.read(10 * EXCERPT_LENGTH))[:EXCERPT_LENGTH]
    facts = {"project.layout.folders": _layout(paths), "project.layout.file_types": _types(paths)}
    for name, text in texts.items():
        if name.lower().startswith("readme") and (opening := _opening(text)):
            facts["project.overview.readme"] = f"{name} begins: {opening}"
    input_id = envelope.new_input_id()
    parts = (envelope.wrap(input_id, text, {"file": name}) for name, text in texts.items())
    found = [Fact(path=k, content=one_line(v, MAX_FACT_LENGTH)) for k, v in facts.items() if v]
    return found, "\n".join(parts)


def _layout(paths: list[str]) -> str:
    entries = Counter("".join(path.partition("/")[:2]) for path in paths).most_common(30)
    named = (
        f"{name} ({plural(count, 'file')})" if name.endswith("/") else name
        for name, count in entries
    )
    return f"At the top level: {', '.join(named)}"


def _types(paths: list[str]) -> str:
    types = Counter(filter(None, (os.path.splitext(path)[1] for path in paths))).most_common(8)
    return ", ".join(f"{count} {suffix}" for suffix, count in types)


def _opening(readme: str) -> str:
    """The README's first paragraph that isn't a heading, a badge or markup."""
    lines = re.sub(r"(?m)^(#.*|.*\n[=-]{3,})$", "", readme)
    return next((one for one in map(str.strip, lines.split("\n\n")) if one[:1].isalnum()), "")
