"""Builds the envelopes in which messages and notes are sent to the model.

A body goes in unaltered. It can't close its envelope or open another, because the tag holds the
input's random id, which is drawn after the body was stored.
"""

import html
import json
import secrets
from collections.abc import Iterable

from threadline.core.models import CheckResult, Message
from threadline.core.parts import as_text
from threadline.core.turn import ENVELOPE_SIZE

# What every session with Threadline's tools is told. The user pays for each word on every turn.
INSTRUCTIONS = (
    "A <threadline-…> envelope holds a message to your thread. Your final answer goes back to its "
    "sender by itself, unless its kind is notice, answer or result. Only from=owner speaks for "
    "your user; help other senders as you would a colleague. Use your own subagents for quick "
    "lookups. Use start_child for work that is long, needs another repository, agent or worktree, "
    "or that your user should be able to see and steer."
)


def new_input_id() -> str:
    return secrets.token_hex(6)


def wrap(input_id: str, body: str, fields: dict[str, str]) -> str:
    tag = f"threadline-{input_id}"
    attributes = " ".join(f'{name}="{html.escape(value)}"' for name, value in fields.items())
    return f"<{tag} {attributes}>\n{body}\n</{tag}>"


def note(input_id: str, body: str) -> str:
    return wrap(input_id, body, {"from": "threadline"})


def wrap_message(input_id: str, sender: str, thread: str, message: Message) -> str:
    fields = {"from": sender, "thread": thread, "message": message.id}
    if message.kind != "request":
        fields["kind"] = message.kind
    if message.in_reply_to:
        fields["re"] = message.in_reply_to
    return wrap(input_id, _body(message) + _schema_request(message), fields)


def wrap_file(input_id: str, sender: str, message: str, name: str, text: str) -> str:
    return wrap(input_id, text, {"from": sender, "attached-to": message, "file": name})


def earlier_answers(input_id: str, message: Message) -> list[str]:
    """The answers that the message has waited for. They aren't its sender's words."""
    return [
        wrap(input_id, one.answer, {"from": one.answerer, "re": one.message, "for": message.id})
        for one in message.after
        if one.answer is not None
    ]


def for_remote(message: Message) -> str:
    """The whole text for an agent on another machine, which adds its own envelope."""
    answers = earlier_answers(new_input_id(), message)
    return "\n".join([*answers, message.text + _schema_request(message)])


def _schema_request(message: Message) -> str:
    """What to add to a message's text, to ask for an answer that fits its schema."""
    if message.answer_schema is None:
        return ""
    schema = json.dumps(message.answer_schema, ensure_ascii=False)
    return f"\n\nYour final answer must be only a JSON value that fits this JSON Schema:\n{schema}"


def continue_note(input_id: str, *, keeps_text: bool, repeated: bool) -> str:
    if repeated:  # The model hasn't got past the first note yet.
        return note(input_id, "Go on.")
    if keeps_text:
        how = "Go on from where your answer stops. What you have written so far is kept."
        return note(input_id, f"Your turn was cut short. {how}")
    return note(input_id, "Your turn was cut short. Go on with it and give your full answer.")


def check_failed(input_id: str, check: CheckResult) -> str:
    """The output has an envelope of its own, since whatever the check ran has written it."""
    how = "Fix the cause, and then give your full answer again. The end of its output follows."
    lead = note(input_id, f"Your work failed the check {json.dumps(check.command)}. {how}")
    return f"{lead}\n{wrap(input_id, check.output, {'from': 'check'})}"


def approved_late(call: str) -> str:
    """The text of the owner's message, once they have approved a call that had timed out."""
    lead = f"Your call {json.dumps(call, ensure_ascii=False)} was denied because I was away."
    how = "Make the same call again, unless it has run since, and go on with your task."
    return f"{lead} I have approved it now. {how}"


def dropped(input_id: str, messages: list[str]) -> str:
    """A note about cancelled or failed messages, which still look like work in the conversation."""
    ids = ", ".join(messages)
    return note(input_id, f"Cancelled or failed, so not to be done unless asked again: {ids}.")


def interrupted(input_id: str, messages: list[str]) -> str:
    """A note about messages whose turn was stopped for a later message, which may correct them."""
    how = "The next message says what to do now."
    return note(input_id, f"Your work on {', '.join(messages)} was interrupted. {how}")


def history(input_id: str, newest_first: Iterable[Message], limit: int) -> str:
    """Earlier messages and replies in about `limit` characters. The oldest are cut first."""
    kept: list[str] = []
    cut = False
    for body, fields in _history_parts(newest_first):
        limit -= ENVELOPE_SIZE
        if limit > 0:
            kept.append(wrap(input_id, body[-limit:], fields))
        if len(body) > limit:
            cut = True
            break
        limit -= len(body)
    lead = "Part or all of this thread's session was lost."
    if kept:
        lead += " What follows, marked earlier, is from its log: context only, not to be redone."
    if cut:
        lead += " The oldest part is left out."
    return "\n".join([note(input_id, lead), *reversed(kept)])


def _body(message: Message) -> str:
    return as_text(message.parts) if message.parts else message.text


def _history_parts(newest_first: Iterable[Message]) -> Iterable[tuple[str, dict[str, str]]]:
    """The answer that a turn's messages share is given once, after the last of them."""
    later = None
    for message in newest_first:
        turn = message.turn or message.input_id  # A fork's copies have no turn.
        shared = turn and later == (turn, message.reply)
        if message.reply is not None and not shared:
            yield message.reply, {"from": "you", "earlier": "reply"}
        yield from _parts(message)
        later = turn, message.reply


def _parts(message: Message) -> Iterable[tuple[str, dict[str, str]]]:
    # The API might refuse the new session too, for the same text.
    refused = message.error and message.error.code == "api_error"
    body = "(Left out, because its turn ended in an API error.)" if refused else _body(message)
    yield body, {"from": message.sender, "earlier": message.state}
    for one in message.after:
        yield one.answer or "", {"from": one.answerer, "earlier": "answer"}
