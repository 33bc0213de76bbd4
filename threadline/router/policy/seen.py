"""Finds the queued answers that a session has already seen by waiting for them.

Only the transcript proves that. An answer that was handed to a wait can still be lost on its way to
the model: to a redirection, to the harness's limit on output, or to a kill.
"""

import asyncio

from threadline.core.models import Message
from threadline.core.text import printable
from threadline.core.work import ResumeEntry
from threadline.harness import tool_outputs
from threadline.harness.base import Harness
from threadline.store.store import Store


async def find_seen(store: Store, harness: Harness, thread: str, entry: ResumeEntry) -> list[str]:
    """The queued answers that were given to a wait, and that the transcript shows."""
    if not (answers := store.questions.returned_by_waits(thread)):
        return []
    asked = {one.id: store.messages.get(one.in_reply_to or "") for one in answers}

    def read() -> list[str]:
        if (transcript := harness.transcript(entry)) is None:
            return []
        tags = harness.remembered(transcript) if any(one.offered for one in answers) else set()
        return [
            one.id
            for one in answers
            if one.offered in tags or _was_printed(transcript, one, asked[one.id])
        ]

    return await asyncio.to_thread(read)


def _was_printed(transcript: str, answer: Message, asked: Message | None) -> bool:
    if answer.printed_from is None or asked is None:
        return False
    if asked.kind == "task":
        said = answer.text
    else:
        said = asked.error.message if asked.error else asked.reply or ""
    parts = (part.text for artifact in asked.artifacts for part in artifact.parts if part.text)
    return shows(transcript, answer.printed_from, asked.id, [said, *parts])


def shows(transcript: str, offset: int, message: str, expected: list[str]) -> bool:
    """Whether one tool output past the offset holds all that the wait for that message printed."""
    for index, texts in enumerate(tool_outputs.since(transcript, offset)):
        # A short answer may turn up by chance. So the output must be the waiting command's own,
        # which is the first, or name the message.
        if index == 0 or any(message in text for text in texts):
            shown = [_printed_by_wait(text, message, expected[0]) for text in texts]
            if all(any(_lines(wanted) in text for text in shown) for wanted in expected):
                return True
    return False


def _printed_by_wait(text: str, message: str, answer: str) -> str:
    """The lines up to the receipt's, which the wait prints last, to standard error.

    Codex may put standard error first, so the answer alone may follow that line too.
    """
    before, receipt, after = text.rpartition(f"{message} in thread ")
    reordered = _lines(after.partition("\n")[2]) == _lines(answer)
    return _lines(before if receipt and not reordered else text)


def _lines(text: str) -> str:
    """Whole lines, without the escape codes and the white space that printing may change."""
    lines = filter(None, (line.strip() for line in printable(text).split("\n")))
    return "".join(f"\n{line}" for line in lines) + "\n"
