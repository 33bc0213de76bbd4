"""Renders Markdown as HTML, with no raw HTML, no images, and only http and https links."""

import re
from functools import lru_cache
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from threadline.core.text import is_url, printable
from threadline.system.budget import within_budget
from threadline.web import highlight

CACHED_TEXTS = 256

SENTENCE = 40  # A table's cell with more characters is kept wide enough to read.


class _Markdown(MarkdownIt):
    """Parses Markdown, and keeps only links to the web."""

    def validateLink(self, url: str) -> bool:
        return is_url(url)


def _code(code: str, language: str, _: str) -> str:
    lexer = highlight.lexer_for(language, language=True) if language else None
    return "\n".join(map(highlight.html, highlight.tokenize(code.split("\n")[:-1], lexer)))


_markdown = _Markdown("js-default", {"html": False, "breaks": True, "highlight": _code})
_markdown.disable("image")


def _keep_marks_of_code(tokens: list[Token]) -> None:
    """Shows `2*3*4`, `src/*.py` and `__init__.py` as written. Agents mean none as emphasis."""
    texts = ["", *(one.content if one.type == "text" else "" for one in tokens), ""]
    opened: list[bool] = []  # For each open emphasis: whether its marks are text.
    for before, token, after in zip(texts, tokens, texts[2:], strict=False):
        if token.type in ("em_open", "strong_open"):
            in_a_word = re.fullmatch(r"[A-Za-z0-9)\]].|/\W", f"{before[-1:]:1}{after[:1]}")
            opened.append(is_text := token.markup == "__" or bool(in_a_word))
        else:
            is_text = token.type in ("em_close", "strong_close") and opened.pop()
        if is_text:
            token.type, token.content = "text", token.markup


def _render(text: str) -> Markup:
    blocks = _markdown.parse(text)
    for before, block in pairwise(blocks):
        if before.type == "td_open" and len(block.content) > SENTENCE:
            before.attrs["class"] = "sentence"
        _keep_marks_of_code([one for one in block.children or () if one.content or one.tag])
    for token in (one for block in blocks for one in (block, *(block.children or ()))):
        if token.type == "link_open":
            token.attrs |= {"target": "_blank", "rel": "noreferrer", "title": token.attrs["href"]}
        elif style := token.attrs.pop("style", None):  # The content policy forbids inline styles.
            token.attrs["align"] = str(style).removeprefix("text-align:")
    return Markup(_markdown.renderer.render(blocks, _markdown.options, {}))


@lru_cache(maxsize=CACHED_TEXTS)
def render_markdown(text: str) -> Markup:
    """Shows the text as it is if rendering takes too long."""
    text = printable(text)
    html = within_budget(lambda: _render(text))
    return Markup('<pre class="plain">{}</pre>').format(text) if html is None else html
