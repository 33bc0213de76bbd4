"""Renders the templates, and lists what they may call. All that they print is escaped."""

import json
from typing import get_args

from jinja2 import Environment, PackageLoader, StrictUndefined

from threadline import phrases
from threadline.api.views import timestamp
from threadline.core.states import FINAL, MERGE_ENDINGS
from threadline.core.text import escape_invisible, escape_name, printable
from threadline.features.review.models import Category, Severity
from threadline.system.pacing import Paced
from threadline.web.edits import split_edits
from threadline.web.markdown import render_markdown
from threadline.web.remedies import for_page


def _escape_invisible(value: object) -> str:
    return escape_invisible(
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    )


_templates = Environment(
    loader=PackageLoader("threadline.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_templates.filters |= {
    "markdown": render_markdown,
    "escape_invisible": _escape_invisible,
    "for_page": for_page,
    "path": escape_name,
    "timestamp": timestamp,
}
_templates.globals |= {
    "say": phrases,
    "split_edits": split_edits,
    "FINAL": FINAL,
    "MERGE_ENDINGS": MERGE_ENDINGS,
    "CATEGORIES": get_args(Category),
    "SEVERITIES": get_args(Severity),
}


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)


async def render_paced(template: str, **values: object) -> str:
    """For a whole page. Other tasks run between its pieces, and a macro's output is one piece."""
    pieces = _templates.get_template(template).generate(values)
    return "".join([piece async for piece in Paced(pieces)])
