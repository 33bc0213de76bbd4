"""Searches the names and lines of a review's files, whether or not the page has loaded them."""

from dataclasses import dataclass
from itertools import islice

from threadline.features.review import lines
from threadline.features.review.models import ReviewFile, Side

MAX_HITS = 200
_BEFORE, _AFTER = 16, 80  # The characters that are shown on either side of a hit.


@dataclass
class Hit:
    side: Side
    line: int
    sign: str
    parts: tuple[str, str, str]  # What was sought, between what is before and after it.


@dataclass
class Match:
    file: int
    hits: list[Hit]
    total: int  # Of its lines that match.


def search(files: list[tuple[ReviewFile, bytes]], query: str) -> list[Match]:
    """The files that have every word in a name, old or new, or all of the query in a line."""
    query, matches, left = query.strip().lower(), [], MAX_HITS
    for file, patch in files:
        hits = _hits(patch, query) if query in lines.decode(patch).lower() else []
        names = f"{file.change.path}\n{file.change.old_path or ''}".lower()
        if hits or all(word in names for word in query.split()):
            matches.append(Match(file.file, list(islice(hits, left)), len(hits)))
            left -= len(matches[-1].hits)
    return matches


def _hits(patch: bytes, query: str) -> list[Hit]:
    found = []
    for line in (line for hunk in lines.hunks(patch) for line in hunk):
        number = line.target_line_no or line.source_line_no
        if number and query in line.value.lower():
            text = lines.readable(line.value).strip().replace("\t", " ")
            start = max(text.lower().find(query), 0)
            end = start + len(query)
            before = "…" + text[start - _BEFORE : start] if start > _BEFORE else text[:start]
            parts = before, text[start:end], text[end : end + _AFTER]
            found.append(Hit("old" if line.is_removed else "new", number, line.line_type, parts))
    return found
