"""Shows stored messages as A2A 1.0 tasks, and journal entries as the tasks' updates."""

import base64
from collections.abc import Iterator
from pathlib import Path

from threadline.api.views import changes, timestamp
from threadline.core.journal import ArtifactAdded, JournalEntry, MessageMoved, Said
from threadline.core.models import Message
from threadline.core.parts import Artifact, Part
from threadline.core.states import FINAL
from threadline.features import peer_errors
from threadline.features.a2a import wire
from threadline.features.a2a.models import Push, Task, TaskDismissed
from threadline.features.a2a.store import A2AStore
from threadline.features.a2a.wire import Json

_FINAL_STATES = {
    "failed": wire.FAILED,
    "cancelled": wire.CANCELED,
    "rejected": wire.REJECTED,
    "expired": wire.REJECTED,
}


def task(
    store: A2AStore,
    stored: Task,
    history: int | None = None,
    messages: list[Message] | None = None,
    *,
    artifacts: bool = True,
) -> Json:
    """`messages` are the task's, if the caller has them at hand."""
    messages = messages or store.chain(stored.latest)
    status: Json = {"state": stored.state, "timestamp": timestamp(stored.at)}
    said = _final_message(stored, messages[-1]) or _waiting_message(store, stored, messages[-1])
    if said and not stored.dismissed_at:
        status["message"] = said
    shown: Json = {"id": stored.id, "contextId": stored.context, "status": status}
    if artifacts:
        own = store.artifacts.so_far
        made = {one.id: one for m in messages for one in (*own(m), *_results(store, m))}
        shown["artifacts"] = [_artifact(one) for one in made.values()]
    if history != 0:
        pairs = ((_user_message(stored, one), _final_message(stored, one)) for one in messages)
        shown["history"] = [one for pair in pairs for one in pair if one][-(history or 0) :]
    return shown


def direct(stored: Task, message: Message) -> Json:
    said = _agent_message(stored, f"{message.id}-reply", message.reply or "")
    return {name: value for name, value in said.items() if name != "taskId"}


def updates(store: A2AStore, stored: Task, entry: JournalEntry) -> list[Json]:
    """The task's updates for one journal entry. They are the same for every stream and push."""
    if entry.kind not in (*FINAL, "queued", "delivered", "progress", "artifact", "dismissed"):
        return []
    chain = store.chain(entry.message or "")
    if not chain or chain[0].id != stored.id:
        return []
    ids = {"taskId": stored.id, "contextId": stored.context}

    def artifact_update(artifact: Artifact, *, append: bool = False, last: bool = True) -> Json:
        told = {"artifact": _artifact(artifact), "append": append, "lastChunk": last}
        return {"artifactUpdate": ids | told}

    def status_update(state: str, said: Json | None = None) -> Json:
        status = {"state": state, "timestamp": timestamp(entry.at)}
        return {"statusUpdate": {**ids, "status": status | ({"message": said} if said else {})}}

    message = chain[-1]
    match entry.event:
        case MessageMoved(kind="queued"):
            return [status_update(wire.WORKING)] if len(chain) > 1 else []
        case MessageMoved(kind="delivered"):
            return [status_update(wire.WORKING)]
        case Said(text=text):
            progress = _agent_message(stored, f"{message.id}-{entry.seq}", text)
            return [status_update(wire.WORKING, progress)]
        case ArtifactAdded(artifact=artifact, append=append, last=last):
            return [artifact_update(Artifact(**artifact), append=append, last=last)]
        case TaskDismissed():
            return [status_update(wire.CANCELED)]
    answered = wire.INPUT_REQUIRED if message.needs_input else wire.COMPLETED
    end = status_update(_FINAL_STATES.get(entry.kind, answered), _final_message(stored, message))
    return [*map(artifact_update, _results(store, message)), end]


def answer_chunk(stored: Task, message: str, text: str, *, append: bool) -> Json:
    """A piece of an answer that is still being written. Without `append`, it replaces the rest."""
    told = {"artifact": _artifact(_answer(message, text)), "append": append, "lastChunk": False}
    return {"artifactUpdate": {"taskId": stored.id, "contextId": stored.context, **told}}


def is_answer(update: Json) -> bool:
    return bool(
        update.get("artifactUpdate", {})
        .get("artifact", {})
        .get("artifactId", "")
        .endswith("-answer")
    )


def ends_stream(update: Json) -> bool:
    return state_in(update) not in (None, *wire.RUNNING)


def state_in(update: Json) -> str | None:
    return str(update["statusUpdate"]["status"]["state"]) if "statusUpdate" in update else None


def push(stored: Push) -> Json:
    shown: Json = {"id": stored.id, "taskId": stored.task, "url": stored.url}
    shown |= {"token": stored.token} if stored.token else {}
    login = stored.model_dump(include={"scheme", "credentials"})
    return shown | ({"authentication": login} if stored.scheme else {})


def _answer(message: str, text: str) -> Artifact:
    return Artifact(id=f"{message}-answer", name="answer", parts=[Part(text=text)])


def _results(store: A2AStore, message: Message) -> Iterator[Artifact]:
    answered = message.state == "answered" and not message.needs_input
    if answered and (message.reply or not message.artifacts):
        yield _answer(message.id, message.reply or "")
    if message.state in FINAL and message.own_turn:
        totals, files = store.changes.summary(message.thread, message.own_turn)
        if files or totals.estimated:
            parts = [Part(data=changes(totals, files), media_type="application/json")]
            yield Artifact(id=f"{message.id}-changes", name="changes", parts=parts)


def _artifact(artifact: Artifact) -> Json:
    shown = {"artifactId": artifact.id, "name": artifact.name or artifact.id}
    return {**shown, "parts": [part(one) for one in artifact.parts]}


def part(stored: Part) -> Json:
    shown = {"mediaType" if k == "media_type" else k: v for k, v in stored.shown().items()}
    if path := shown.pop("path", None):
        try:
            shown["raw"] = base64.b64encode(Path(path).read_bytes()).decode()
        except OSError:
            return {"text": "(A file, which has since been removed.)"}
    return shown


def _user_message(stored: Task, message: Message) -> Json:
    """The client's own message, with each of its files replaced by a note."""
    parts = [
        {"text": f"(The file {one.filename or 'that you sent'}.)"} if one.path else part(one)
        for one in message.parts or ()
    ]
    shown = {**_agent_message(stored, message.key or "", ""), "role": "ROLE_USER", "parts": parts}
    return shown | ({"metadata": message.metadata} if message.metadata else {})


def _final_message(stored: Task, message: Message) -> Json | None:
    """The question that the turn ended with, or why the message failed."""
    if message.error:
        reason = peer_errors.ending(message.error)
        said = _agent_message(stored, f"{message.id}-error", reason.message)
        return {**said, "metadata": {"code": reason.code}}
    if message.needs_input:
        return _agent_message(stored, f"{message.id}-question", message.reply or "")
    return None


def _waiting_message(store: A2AStore, stored: Task, latest: Message) -> Json | None:
    if stored.state not in wire.RUNNING:
        return None
    held = latest.state == "held"
    code = "hold" if held else peer_errors.wait_code(store.states.work(stored.thread).waiting_on)
    why = f"The agent waits for {peer_errors.waits_for(code or '')}."
    return _agent_message(stored, f"{stored.latest}-{code}", why) if code else None


def _agent_message(stored: Task, message_id: str, text: str) -> Json:
    ids = {"messageId": message_id, "taskId": stored.id, "contextId": stored.context}
    return {**ids, "role": "ROLE_AGENT", "parts": [{"text": text}]}
