"""An agent's questions with their options, and the text that carries them in a reply.

The text is all that a peer or a program sends, so the options are read back from the text.
"""

from dataclasses import dataclass

_SEVERAL = " (Choose any that apply.)"
_OPTION = "- "


@dataclass(frozen=True)
class Question:
    text: str
    options: list[str]  # Each is a label, with any description after ": ".
    several: bool = False  # More than one option may be chosen.


def as_text(questions: list[Question]) -> str:
    paragraphs = []
    for asked in questions:
        options = (_OPTION + " ".join(option.split()) for option in asked.options)
        head = asked.text.strip() + (_SEVERAL if asked.several else "")
        paragraphs.append("\n".join([head, *options]))
    return "\n\n".join(paragraphs)


def from_text(reply: str) -> tuple[str, list[Question]]:
    """The questions with which a reply ends, and first the words before them."""
    found: list[Question] = []
    paragraphs = reply.replace("\r\n", "\n").strip().split("\n\n")
    while paragraphs:
        lines, options = paragraphs[-1].split("\n"), []
        while lines and lines[-1].startswith(_OPTION):
            options.append(lines.pop().removeprefix(_OPTION).strip())
        head = "\n".join(lines).strip()
        if len(options) < 2 or not head or (found and not _asks(head)):
            break
        paragraphs.pop()
        found.append(Question(head.removesuffix(_SEVERAL), options[::-1], head.endswith(_SEVERAL)))
    return "\n\n".join(paragraphs), found[::-1]


def _asks(text: str) -> bool:
    """Tells an earlier question from a list among the words before the questions."""
    return text.endswith(_SEVERAL) or "?" in text or "\N{FULLWIDTH QUESTION MARK}" in text
