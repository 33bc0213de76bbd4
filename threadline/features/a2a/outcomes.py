"""Turns an outside agent's task or reply into the ending and artifacts of our message."""

import hashlib

from threadline.core.parts import Artifact, as_text
from threadline.core.text import one_line
from threadline.core.turn import Ending, cancelled, failed
from threadline.features.a2a import wire

_STATUS = "status "

Outcome = tuple[Ending, list[Artifact]]


def digests(task: wire.Task) -> list[str]:
    """Identifies the status and artifacts, which a task still shows after it gets its input."""
    return [f"{_STATUS}{_digest(task.status)}", *map(_digest, task.artifacts)]


def without_status(seen: list[str]) -> list[str]:
    """Once the task has been working again, even the same question is a new question."""
    return [one for one in seen if not one.startswith(_STATUS)]


def text_of(message: wire.Message | None) -> str:
    parts = (part for part in (message.parts if message else ()) if part.raw is None)
    return as_text(part.to_core() for part in parts)


def of_message(message: wire.Message) -> Outcome:
    return Ending(state="answered", reply=text_of(message)), _files(message)


def of_task(task: wire.Task, seen: list[str]) -> Outcome | None:
    """Returns None while the task is running. Skips whatever has its digest in `seen`."""
    state, said = task.status.state, task.status.message
    if state in ("", *wire.RUNNING) or f"{_STATUS}{_digest(task.status)}" in seen:
        return None
    new = [one for one in task.artifacts if _digest(one) not in seen]
    prose = [] if state in (wire.CANCELED, wire.FAILED, wire.REJECTED) else _answer_among(new)
    texts = [_text(one, titled=len(prose) > 1) for one in prose]
    in_answer = set(map(id, prose))
    artifacts = [
        Artifact(id=one.artifact_id, name=one.name, parts=[part.to_core() for part in one.parts])
        for one in new
        if id(one) not in in_answer
    ]
    if not (said or texts) and task.history and task.history[-1].role == "ROLE_AGENT":
        said = task.history[-1]
    reply = "\n\n".join(filter(None, [*texts, "" if text_of(said) in texts else text_of(said)]))
    why = f": {one_line(text_of(said), 400)}" if text_of(said) else "."
    ending = {
        wire.CANCELED: cancelled("cancelled", f"The task was cancelled{why}"),
        wire.FAILED: failed("agent_failed", f"The task failed{why}"),
        wire.REJECTED: failed("agent_failed", f"The agent rejected the task{why}"),
    }.get(state, Ending(state="answered", reply=reply, needs_input=state != wire.COMPLETED))
    return ending, artifacts + _files(said)


def _answer_among(artifacts: list[wire.Artifact]) -> list[wire.Artifact]:
    prose = [one for one in artifacts if all(part.text is not None for part in one.parts)]
    return [one for one in prose if one.name == "answer"] or prose


def _text(artifact: wire.Artifact, *, titled: bool) -> str:
    title = f"{artifact.name}:\n" if titled and artifact.name else ""
    return title + "".join(part.text or "" for part in artifact.parts)  # Parts may be chunks.


def _files(message: wire.Message | None) -> list[Artifact]:
    parts = [part.to_core() for part in (message.parts if message else ()) if part.raw is not None]
    return [Artifact(id="files", parts=parts)] if parts else []


def _digest(said: wire.Wire) -> str:
    """Digests are stored, so renaming a model or a field that `repr` shows would void them."""
    return hashlib.sha256(repr(said).encode()).hexdigest()[:32]
