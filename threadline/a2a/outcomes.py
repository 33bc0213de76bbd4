"""What an outside agent's task means for the message that started it."""

import hashlib
from dataclasses import dataclass, field

from threadline.a2a import wire
from threadline.core.parts import Artifact, as_text
from threadline.core.text import one_line
from threadline.core.turn import Ending, cancelled, failed


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    artifacts: list[Artifact] = field(default_factory=list)


def digests(task: wire.Task) -> list[str]:
    """A task that asks for input goes on showing all this for a while after it has had it."""
    return [_digest(one) for one in (task.status, *task.artifacts)]


def words(message: wire.Message | None) -> str:
    parts = (part for part in (message.parts if message else ()) if part.raw is None)
    return as_text(part.ours() for part in parts)


def of_message(message: wire.Message) -> Outcome:
    return Outcome(Ending(state="answered", reply=words(message)), _files(message))


def of_task(task: wire.Task, seen: list[str]) -> Outcome | None:
    """None while it is at work."""
    state, said = task.status.state, task.status.message
    if state in ("", *wire.RUNNING) or _digest(task.status) in seen:
        return None
    new = [one for one in task.artifacts if _digest(one) not in seen]
    prose = [one for one in new if all(part.text is not None for part in one.parts)]
    if state in (wire.CANCELED, wire.FAILED, wire.REJECTED):
        prose = []  # There is no answer for them to be.
    prose = [one for one in prose if one.name == "answer"] or prose
    texts = ["".join(part.text or "" for part in one.parts) for one in prose]  # Perhaps chunks.
    if len(prose) > 1:
        titles = (f"{one.name}:\n" if one.name else "" for one in prose)
        texts = [title + text for title, text in zip(titles, texts, strict=True)]
    artifacts = [
        Artifact(id=one.artifact_id, name=one.name, parts=[part.ours() for part in one.parts])
        for one in new
        if one not in prose
    ]
    if not (said or texts) and task.history and task.history[-1].role == "ROLE_AGENT":
        said = task.history[-1]
    reply = "\n\n".join(filter(None, [*texts, "" if words(said) in texts else words(said)]))
    why = f": {one_line(words(said), 400)}" if words(said) else "."
    ending = {
        wire.CANCELED: cancelled("cancelled", f"The task was cancelled{why}"),
        wire.FAILED: failed("agent_failed", f"The task failed{why}"),
        wire.REJECTED: failed("agent_failed", f"The agent rejected the task{why}"),
    }.get(state, Ending(state="answered", reply=reply, needs_input=state != wire.COMPLETED))
    return Outcome(ending, artifacts + _files(said))


def _files(message: wire.Message | None) -> list[Artifact]:
    parts = [part.ours() for part in (message.parts if message else ()) if part.raw is not None]
    return [Artifact(id="files", parts=parts)] if parts else []


def _digest(said: wire.Wire) -> str:
    return hashlib.sha256(repr(said).encode()).hexdigest()[:32]
