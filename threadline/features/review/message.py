"""Writes a round of review as the Markdown message that the agent is sent."""

import itertools
import re
from collections.abc import Iterator

from threadline.core.text import escape_invisible, escape_name, printable
from threadline.features.review.models import Finding, Review

_PLAN = (
    "Before you edit anything, reply with a plan: for each point, say what you would change, or "
    "why you would leave it. Then wait for my go-ahead."
)


def compose(review: Review, new: list[Finding], earlier: list[Finding]) -> str:
    count = f"{len(new) or 'no'} {'new ' if earlier else ''}finding{'' if len(new) == 1 else 's'}"
    scope = _code(review.scope.description) if review.scope.base else review.scope.description
    only = f", in {', '.join(map(_code, review.scope.files))}" if review.scope.files else ""
    parts = [f"# Code review, round {review.round}", f"I reviewed {scope}{only}, and have {count}."]
    parts.append(_PLAN if new or earlier or review.notes else "There is nothing to change.")
    if review.notes:
        parts += ["## General notes", _quoted(review.notes)]
    numbers = itertools.count(1)
    for heading, findings in (("Findings", new), ("Still open from earlier rounds", earlier)):
        parts += [f"## {heading}"] if findings else []
        parts += [part for finding in findings for part in _finding(next(numbers), finding)]
    return "\n\n".join(parts)


def _finding(number: int, finding: Finding) -> Iterator[str]:
    where = f"{_code(finding.path)}, {finding.lines}"
    yield f"### {number}. {where} ({finding.category}, {finding.severity})"
    was, now = finding.quotes
    if finding.change:
        yield f"{finding.what_changed} I haven't resolved this. I wrote it about:"
    yield _block(was)
    if finding.now:
        yield f"Now, in {_code(finding.now.path)}, {finding.now.lines}:"
        yield _block(now)
    yield _quoted(finding.comment)


def _block(lines: list[str]) -> str:
    visible = "\t".join(map(escape_invisible, "\n".join(lines).split("\t")))
    fence = _fence(visible, 3)
    return f"{fence}\n{visible}\n{fence}"


def _fence(text: str, least: int) -> str:
    """More backticks than any run in the text, so code can't pass for the reviewer's words."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(name: str) -> str:
    fence, pad = _fence(name, 1), " " if "`" in name else ""
    return fence + pad + escape_name(name) + pad + fence


def _quoted(text: str) -> str:
    """A block quote, whose end also closes any code fence that the text leaves open."""
    return "\n".join(f"> {line}".rstrip() for line in printable(text).split("\n"))
