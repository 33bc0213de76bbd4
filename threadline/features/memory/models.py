"""Facts, where they belong, and the captures that store them."""

import hashlib
import json
import re
import secrets
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from threadline import shapes
from threadline.core.errors import UsageError
from threadline.core.journal import JournalEvent
from threadline.core.models import Cost, Reason
from threadline.core.text import one_line, well_formed

MAX_FACT_LENGTH = 1000


class KnownFact(NamedTuple):
    content: str
    since: float  # When this content was first read.


Facts = dict[str, KnownFact]  # By path.


class Fact(BaseModel):
    """One thing that is remembered, under a dotted path."""

    path: str
    content: str

    def shown(self) -> shapes.Fact:
        return {"path": self.path, "content": self.content}


class Site(BaseModel):
    """Where a folder's facts are kept: its project's Memoir store, and a branch in that store."""

    project: str
    store: str
    branch: str
    folder: str  # The checkout that is on that branch.
    head: str = ""  # The git file that changes when the checkout changes branch.
    source: str | None = None  # For a thread's worktree, the checkout that it was made from.

    @property
    def is_in_a_worktree(self) -> bool:
        return self.branch.startswith(("threadline/t-", "threadline-t-"))


class Capture(BaseModel):
    """One run of a model that stores facts from a turn, or from a repository."""

    id: str
    thread: str | None = None  # None for `onboard`.
    site: Site
    token: str = Field(default_factory=secrets.token_urlsafe)
    state: Literal["waiting", "running", "done", "failed", "skipped"] = "waiting"
    error: Reason | None = None
    cost: Cost | None = None
    writing: Fact | None = None  # Sent to Memoir, but not yet read back.
    writes: list[Fact] = []
    asked_at: float  # When its turn's first message came.
    ended_at: float | None = None
    merged_from: str | None = None  # With this, no model runs: that branch's changes are copied.
    text: str  # What the model reads. Emptied when the capture ends.


class CaptureEnded(JournalEvent):
    kind: Literal["capture"] = "capture"
    id: str
    branch: str
    state: str
    error: Reason | None
    cost: Cost | None
    writes: list[Fact]
    ended_at: str | None


def checked_fact(path: str, content: str) -> Fact:
    path, content = path.strip().lower(), well_formed(content).strip()
    # Memoir keeps its own figures under metrics, and leaves them out of a recall.
    if not re.fullmatch(r"(?!metrics\.)[\w-]{1,60}(\.[\w-]{1,60}){2}", path):
        why = f"{one_line(path, 80)!r} isn't a path of three levels, such as workflow.tests.command"
        raise UsageError("bad_usage", why)
    if not 0 < len(content) <= MAX_FACT_LENGTH:
        raise UsageError("bad_usage", f"A fact has 1 to {MAX_FACT_LENGTH:,} characters.")
    return Fact(path=path, content=content)


def path_for(content: str) -> str:
    """A path for a fact that was given none. The same words get the same path."""
    digest = hashlib.sha256(well_formed(content).strip().encode()).hexdigest()
    return f"owner.notes.{digest[:8]}"


def ranked(facts: Facts, about: str, *, only_matching: bool = False) -> list[Fact]:
    """Sorts facts by the rarity of the words that they share with `about`, and then by recency."""
    texts = {path: f"{path} {known.content}".casefold() for path, known in facts.items()}
    scores = dict.fromkeys(facts, 0.0)
    for word in set(re.findall(r"[^\W_]+", about[:2000].casefold())):
        hits = [path for path, text in texts.items() if word in text]
        for path in hits:
            scores[path] += 1 / len(hits)
    paths = [path for path in facts if scores[path] or not only_matching]
    paths.sort(key=lambda path: (-scores[path], -facts[path].since, path))
    return [Fact(path=path, content=facts[path].content) for path in paths]


def search(facts: Facts, query: str) -> list[Fact]:
    return ranked(facts, query, only_matching=bool(query.strip()))


def listed(facts: list[Fact], limit: int) -> list[str]:
    """Lists facts for a model in about `limit` characters. Agents wrote them, so they're quoted."""
    lines = []
    for index, fact in enumerate(facts):
        content = json.dumps(fact.content[:MAX_FACT_LENGTH], ensure_ascii=False)
        lines.append(f"- {one_line(fact.path, 200)}: {content}")
        if (limit := limit - len(lines[-1])) < 0 and facts[index + 1 :]:
            return [*lines, f"- and {len(facts) - index - 1} more"]
    return lines
