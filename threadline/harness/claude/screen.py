"""Reads Claude's input box off the screen."""

import re

from threadline.core.text import printable

_PROMPT = "❯"  # noqa: RUF001 - the character that Claude draws.
_STYLE = re.compile(r"\x1b\[([0-9;:]*)m")
_COLOUR = re.compile(r"[345]8;(?:5;\d+|2;\d+;\d+;\d+)")


def input_box(lines: list[str]) -> str | None:
    """The box's text without white space, or None if the screen shows no box to type in."""
    plain = [printable(line) for line in lines]
    # The box lies between two rules. The session's name may nearly fill the upper rule.
    rules = [n for n, line in enumerate(plain) if re.fullmatch(r"─.*─\s*| \S.* ─\s*", line)]
    if len(rules) < 2:
        return None
    top, bottom = rules[-2:]
    if not plain[top + 1].startswith((_PROMPT, "!")):
        return None
    typed = _typed("\n".join(lines[top + 1 : bottom]))
    return "".join(typed.removeprefix(_PROMPT).split())


def _typed(styled: str) -> str:
    """Drops Claude's suggestion, which is dim but for its first character, under the cursor."""
    typed = under_cursor = ""
    dim = inverse = False
    for index, part in enumerate(_STYLE.split(styled)):
        if index % 2:
            for code in _COLOUR.sub("39", part).split(";"):
                dim = code == "2" or (dim and code not in ("", "0", "22"))
                inverse = code == "7" or (inverse and code not in ("", "0", "27"))
        elif inverse:
            under_cursor += part
        elif part:
            typed += "" if dim else under_cursor + part
            under_cursor = ""
    return typed + under_cursor
