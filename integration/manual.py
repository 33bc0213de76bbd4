"""Reads the manual's examples, so that a test runs what the page says."""

import re

from integration.sandbox import PROJECT


def blocks(page, language="sh"):
    """The page's code blocks in that language. `page` is a path from the project's root."""
    return re.findall(
        rf"^```{language}\n(.*?)^```", (PROJECT / page).read_text("utf-8"), re.S | re.M
    )
