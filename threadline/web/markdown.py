"""Renders Markdown as HTML, with no raw HTML, no images, and only http and https links."""

from functools import lru_cache

from markdown_it import MarkdownIt
from markupsafe import Markup

from threadline.core.text import is_url, printable
from threadline.system.budget import within_budget
from threadline.web import highlight


class _Markdown(MarkdownIt):
    """Parses Markdown, and keeps only links to the web."""

    def validateLink(self, url: str) -> bool:
        return is_url(url)


def _code(code: str, language: str, _: str) -> str:
    lexer = highlight.lexer_for(language, language=True) if language else None
    return "\n".join(map(highlight.html, highlight.tokenize(code.split("\n")[:-1], lexer)))


_markdown = _Markdown("js-default", {"html": False, "breaks": True, "highlight": _code})
_markdown.disable("image")


def _render(text: str) -> Markup:
    blocks = _markdown.parse(text)
    for token in (one for block in blocks for one in (block, *(block.children or ()))):
        if token.type == "link_open":
            token.attrs |= {"target": "_blank", "rel": "noreferrer", "title": token.attrs["href"]}
        elif style := token.attrs.pop("style", None):  # The content policy forbids inline styles.
            token.attrs["align"] = str(style).removeprefix("text-align:")
    return Markup(_markdown.renderer.render(blocks, _markdown.options, {}))


@lru_cache(maxsize=256)
def render_markdown(text: str) -> Markup:
    """Shows the text as it is if rendering takes too long."""
    text = printable(text)
    html = within_budget(lambda: _render(text))
    return Markup('<pre class="plain">{}</pre>').format(text) if html is None else html
