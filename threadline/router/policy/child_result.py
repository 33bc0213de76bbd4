"""Writes the result that a parent gets from its child."""

import json
from collections.abc import Iterator

from threadline.core import changes
from threadline.core.durations import format_duration
from threadline.core.models import OWNER, Thread
from threadline.core.parts import describe_artifacts
from threadline.core.text import one_line
from threadline.core.work import WorkState
from threadline.harness.base import Harness
from threadline.router.controller import ThreadController
from threadline.router.replies import describe_check, describe_timeouts
from threadline.store.store import Store


def describe(
    store: Store, controller: ThreadController, harness: Harness, branch: str | None, now: float
) -> str:
    thread, entry, work = controller.thread, controller.entry, controller.work
    if thread.delegated:
        verdict, said = _outcome_of_task(store, thread, work)
    else:  # A person who finishes the child may have had its last answer on screen.
        shown = harness.last_answer(entry) if entry.trusted else None
        last = store.messages.last_answered(thread.id)
        verdict, said = "is complete", shown or (last and last.reply) or "It gave no answer."
    count, took = store.messages.count(thread.id), format_duration(now - thread.created_at)
    name = f"{thread.id} ({thread.name})" if thread.name else thread.id
    head = f"Child {name} {verdict}, after {count} message{'' if count == 1 else 's'} and {took}."
    changed = changes.describe(*store.changes.summary(thread.id, None))
    lines = [*filter(None, [head, changed, branch]), *_caveats(store, thread, work)]
    return "\n".join([*lines, "", said])


def _outcome_of_task(store: Store, thread: Thread, work: WorkState) -> tuple[str, str]:
    """The child's latest word on its task. What it told other threads is left out."""
    found = store.questions
    last = found.last_failed_work(thread.id) or found.last_work(thread.id, work.waited_in)
    assert last
    last = found.last_answered_after(last, OWNER) or last  # The owner has corrected the child.
    if last.reply is None:
        return f"ended as {last.state}", last.error.message if last.error else ""
    follow_up = found.last_answered_after(last, thread.parent)
    if follow_up and last.needs_input:  # The parent has had the question, and answered by a notice.
        last = follow_up
    notes = describe_artifacts(last.artifacts) + describe_check(last) + describe_timeouts(last)
    said = [(last.reply or "") + notes]
    # A message that joined the turn shares its answer.
    if follow_up and follow_up.turn != last.turn:
        said.append(f"Its answer to your later message {follow_up.id}:\n{follow_up.reply}")
    said += [one.text for one in store.messages.remarks(thread.id) if one.at >= last.updated_at]
    return "is complete", "\n\n".join(said)


def _caveats(store: Store, thread: Thread, work: WorkState) -> Iterator[str]:
    """What a parent can't tell from the answer of a child that it started."""
    if thread.delegated and (stepped_in := store.questions.last_read_from_owner(thread.id)):
        yield f"The owner stepped in, with: {json.dumps(one_line(stepped_in.text, 300))}"
        if stepped_in.reply is None:
            yield f"That message ended as {stepped_in.state}, so it may not have been done."
    if work.unfinished:
        yield f"It ended with unfinished work: {work.unfinished}."
    if thread.delegated and work.follow_up_error:
        yield f"Its last run failed, after this answer: {work.follow_up_error}"
