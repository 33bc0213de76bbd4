"""Markdown as HTML, with no raw HTML, no images, and no links but to the web."""

from collections.abc import Sequence
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict
from markupsafe import Markup

from threadline.core.text import is_url, printable
from threadline.system.budget import within_budget
from threadline.web import highlight


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return is_url(url)


class _Renderer(RendererHTML):
    def link_open(
        self, tokens: Sequence[Token], at: int, options: OptionsDict, env: EnvType
    ) -> str:
        tokens[at].attrs |= {
            "target": "_blank",
            "rel": "noreferrer",
            "title": tokens[at].attrs.get("href", ""),
        }
        return self.renderToken(tokens, at, options, env)

    def td_open(self, tokens: Sequence[Token], at: int, options: OptionsDict, env: EnvType) -> str:
        if style := tokens[at].attrs.pop("style", None):  # The content policy forbids it.
            tokens[at].attrs["align"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, at, options, env)

    th_open = td_open


def _code(code: str, language: str, _: str) -> str:
    lexer = highlight.lexer_for(language, language=True) if language else None
    return "\n".join(map(highlight.html, highlight.tokenize(code.split("\n")[:-1], lexer)))


_markdown = _Markdown(
    "js-default", {"html": False, "breaks": True, "highlight": _code}, renderer_cls=_Renderer
).disable("image")


@lru_cache(maxsize=256)
def render_markdown(text: str) -> Markup:
    text = printable(text)
    rendered = within_budget(lambda: _markdown.render(text))
    return (
        Markup('<pre class="plain">{}</pre>').format(text) if rendered is None else Markup(rendered)
    )
