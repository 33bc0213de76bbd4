"""Highlights code as HTML, a line at a time."""

import re
from contextlib import suppress
from functools import lru_cache
from html import escape

from markupsafe import Markup
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Generic, Name, Token, _TokenType
from pygments.util import ClassNotFound

from threadline.core.text import escape_invisible

Spans = list[tuple[str, str]]  # One line, as pairs of a CSS class and text.

_NAMED_VALUES = (Token.Keyword.Constant, Name.Attribute, Name.Builtin, Name.Constant)
_TOKENS = {  # By CSS class. A token that isn't listed has its parent's class.
    "c": [Token.Comment],
    "k": [Token.Keyword, Token.Comment.Preproc, Token.Operator.Word, Generic.Deleted],
    "s": [Token.Literal],
    "n": [*_NAMED_VALUES, Token.Number, Generic.Heading, Generic.Subheading],
    "t": [Name.Class, Name.Exception],
    "f": [Name.Decorator, Name.Function],
    "g": [Name.Tag, Generic.Inserted],
}
_CLASSES = {token: name for name, tokens in _TOKENS.items() for token in tokens}


@lru_cache(maxsize=256)
def lexer_for(name: str, *, language: bool = False) -> Lexer | None:
    with suppress(ClassNotFound):
        return (get_lexer_by_name if language else get_lexer_for_filename)(name, startinline=True)
    return None


@lru_cache
def _class(token: _TokenType) -> str:
    return _CLASSES.get(token) or (_class(token.parent) if token.parent else "")


def tokenize(lines: list[str], lexer: Lexer | None) -> list[Spans]:
    """Splits each line into spans. Call this in `within_budget`, as a lexer can run away."""
    plain = [[("", line)] for line in lines]
    if lexer is None or not lines:
        return plain
    found: list[Spans] = [[]]
    for _, token, text in lexer.get_tokens_unprocessed("\n".join(lines) + "\n"):
        first, *others = text.split("\n")
        found[-1].append((_class(token), first))
        found += [[(_class(token), other)] for other in others]
    # Some lexers drop or add text, and a reviewer must see what is there.
    same = ["".join(text for _, text in line) for line in found[:-1]] == lines
    return found[:-1] if same else plain


def html(spans: Spans, marked: range = range(0)) -> Markup:
    """Renders one line, with the characters in `marked` shown as changed."""
    if not marked:
        return Markup(_render(spans))
    before, rest = _cut(spans, marked.start)
    inside, after = _cut(rest, len(marked))
    return Markup(f"{_render(before)}<mark>{_render(inside)}</mark>{_render(after)}")


def _cut(spans: Spans, at: int) -> tuple[Spans, Spans]:
    head, tail = [], []
    for kind, text in spans:
        head.append((kind, text[:at]))
        tail.append((kind, text[at:]))
        at = max(at - len(text), 0)
    return head, tail


def _render(spans: Spans) -> str:
    return "".join(
        f'<span class="{kind}">{_text(text)}</span>' if kind else _text(text)
        for kind, text in spans
        if text
    )


def _text(text: str) -> str:
    """Escapes the text, and spells out characters that are invisible or would reorder the line."""
    return re.sub(r"[^\t -~]", _character, escape(text))


def _character(found: re.Match[str]) -> str:
    is_byte = "\udc80" <= found[0] <= "\udcff"  # One that isn't UTF-8.
    shown = f"\\x{ord(found[0]) & 0xFF:02x}" if is_byte else escape_invisible(found[0])
    return shown if shown == found[0] else f'<span class="odd">{shown}</span>'
