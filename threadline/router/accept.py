"""The one way in for a message: check it, then commit it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from threadline.core.attachments import check_sizes, image_format
from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.core.models import (
    OWNER,
    Access,
    Agent,
    Approval,
    CheckResult,
    Dependency,
    Kind,
    Message,
    Profile,
    Steer,
    Thread,
    exceeds,
    new_id,
)
from threadline.core.parts import Part, stored_name
from threadline.core.text import check_message, check_name, is_folder, one_line
from threadline.harness.registry import Harnesses
from threadline.router import schemas, steering
from threadline.router.attachments import Attachments
from threadline.router.config_file import ConfigFile
from threadline.router.controllers import Controllers
from threadline.router.extensions import Extensions
from threadline.router.permissions import Caller
from threadline.router.policy.trust import Sharing
from threadline.router.schedule import Schedule
from threadline.router.targets import find_agent, find_folder, find_target, find_thread
from threadline.router.threads import ThreadOpener
from threadline.store.database import Clock
from threadline.store.journal import OUTCOMES
from threadline.store.store import Store


def _command(text: str) -> str:
    if "\0" in text or not text.strip():
        raise UsageError("bad_usage", 'A check is a shell command, as in: --check "make test"')
    return text


Command = Annotated[str, Field(max_length=10_000), AfterValidator(_command)]
NewThread = tuple[str | None, Profile]  # The agent's name, and its profile.


class Attachment(BaseModel):
    """A file that comes with a message. In JSON, its content is base64."""

    model_config = ConfigDict(extra="forbid", val_json_bytes="base64", ser_json_bytes="base64")

    name: str = Field(min_length=1, max_length=1000)
    content: bytes

    def as_part(self) -> Part:
        image = image_format(self.content)
        return Part(raw=self.content, filename=self.name, media_type=image and f"image/{image}")


class Send(BaseModel):
    """A request to send a message."""

    model_config = ConfigDict(extra="forbid", validate_by_name=True, val_json_bytes="base64")

    target: str = Field(max_length=4096)
    text: str
    thread: str | None = None
    id: str | None = Field(None, min_length=1, max_length=200)  # The sender's own, for repeats.
    latest: bool = False  # The target is a folder; continue its latest thread.
    branch: bool = False  # The target is a thread; start a child of it.
    worktree: bool = False
    no_reply: bool = False
    now: bool = False
    interrupt: bool = False
    attachments: list[Attachment] = []
    answer_schema: dict[str, Any] | None = Field(None, validation_alias="schema")
    model: str | None = Field(None, min_length=1, max_length=200)  # For a new thread, as is access.
    access: Access | None = None
    check: Command | None = None
    agent: str | None = Field(None, max_length=200)  # For a child, in place of its parent's.
    after: list[Annotated[str, Field(max_length=200)]] = Field([], max_length=100)
    at: float | None = Field(None, gt=0, lt=2**35)  # Unix time.

    @property
    def steer(self) -> Steer | None:
        return "interrupt" if self.interrupt else "now" if self.now else None

    @property
    def deferred(self) -> bool:
        return bool(self.after or self.at)

    def validate_all(self) -> None:
        check_message(self.text)
        check_sizes([len(one.content) for one in self.attachments])
        if self.agent is not None and not self.branch:
            raise UsageError("bad_usage", "agent goes with branch. Give the agent as the target.")
        if self.now and self.interrupt:
            raise UsageError("bad_usage", "Give --now or --interrupt, not both.")
        if self.now and (self.answer_schema is not None or self.check):
            option = "--check" if self.answer_schema is None else "--schema"
            why = f"With --now, a message shares its turn's answer, so it can't have a {option}."
            raise UsageError("bad_usage", f"{why} Use --interrupt, or leave one out.")
        if self.answer_schema is not None:
            schemas.check(self.answer_schema)


@dataclass(frozen=True)
class Content:
    """What a message in parts has besides its text."""

    parts: list[Part]
    metadata: dict[str, Any] | None = None
    follows: str | None = None


@dataclass
class Intake:
    """Finds or opens a message's thread, checks the sender's rights, and stores the message."""

    _store: Store
    _config: ConfigFile
    _clock: Clock
    _harnesses: Harnesses
    _controllers: Controllers
    _extensions: Extensions
    _opener: ThreadOpener
    _sharing: Sharing
    _attachments: Attachments
    _schedule: Schedule

    def accept(
        self,
        caller: Caller,
        send: Send,
        retry_of: str | None = None,
        *,
        handle: str | None = None,
        content: Content | None = None,
        hops: int | None = None,
        late: Approval | None = None,
    ) -> Message:
        """Once this returns, the message is on disk. If this raises, nothing is stored.

        `handle` is a peer's own id for the thread. `hops` is for a message that the sender's
        present turn didn't write. `late` is the approval for which the agent is to go on.
        """
        store = self._store
        send.validate_all()
        if send.attachments:
            content = Content([Part(text=send.text), *(one.as_part() for one in send.attachments)])
        files = [part for part in content.parts if part.raw is not None] if content else []
        self._config.reload()
        with store.transaction():
            if caller.thread:  # The session's access may have been lowered since the request began.
                caller = replace(caller, thread=find_thread(store, caller.id))
            if send.id and (first := store.messages.by_key(caller.id, send.id)):
                stored = [Path(part.path).name for part in first.parts or () if part.path]
                same = stored == list(map(stored_name, files)) and first.text == send.text
                if not (same and first.answer_schema == send.answer_schema):
                    why = f"That id was used for other text, in message {first.id}. Use a new id."
                    raise ThreadlineError("id_conflict", why)
                return first
            if not (thread := store.threads.by_handle(caller.id, handle) if handle else None):
                thread = self._thread_for(caller, send)
                if handle:
                    store.threads.change(thread.id, handle=handle)
            deferred = send.deferred
            self._admit(caller, thread, [part.raw or b"" for part in files], deferred)
            if send.check:
                _check_may_run(caller, thread)
            if thread.access == "edit" and not (thread.worktree or thread.remote):
                store.worktrees.distrust(thread.profile.folder)
            kind, turn = self._kind(caller, send, thread), None
            after = dict.fromkeys(caller.sent_message(store, word).id for word in send.after)
            if send.steer and not deferred:
                steering.check(store, caller.id, thread, turn := store.states.work(thread.id).turn)
            message = Message(
                id=new_id("m"),
                thread=thread.id,
                sender=caller.id,
                state="held" if caller.peer and caller.peer.trust.hold else "queued",
                kind=kind,
                hops=self._hops(caller) if hops is None else hops,
                awaited=caller.thread is not None and kind != "notice",
                key=send.id,
                retry_of=retry_of,
                steer=send.steer,
                ahead=bool(turn and turn.begun),
                after=[Dependency(message=earlier) for earlier in after],
                due_at=send.at,
                deferred=deferred,
                approval=late.id if late else None,
                answer_schema=send.answer_schema,
                check_result=CheckResult(command=send.check) if send.check else None,
                text=send.text,
                created_at=(now := self._clock()),
                updated_at=now,
            )
            if content:
                message.parts = None if files else content.parts
                message.metadata, message.in_reply_to = content.metadata, content.follows
            self._take_up(thread, message, late)
            store.messages.add(message)
            if thread.remote:
                whole = message.model_copy(update={"parts": content and content.parts})
                transport = self._extensions.transports[thread.remote.via]
                (transport.check if deferred else transport.post)(thread, whole)
            if content and files:  # Last, so that a refused message leaves no file behind.
                message.parts = self._attachments.keep(thread.id, content.parts)
                store.messages.change(message.id, parts=message.parts)
            if caller.peer and message.state == "held":
                self._sharing.hold(caller.peer, message)
            if not thread.title:
                title = one_line(send.text.strip().partition("\n")[0], self._config().titles.length)
                store.threads.change(thread.id, title=title)
        if deferred:
            self._schedule.review(message.id)
        else:
            self._controllers.message_added(thread.id)
        return message

    def _take_up(self, thread: Thread, message: Message, late: Approval | None) -> None:
        """Settles what the message retries or answers, and gives it that work's check."""
        store = self._store
        resumed = store.messages.get(late.message or "") if late else None
        store.touch(OUTCOMES)
        if message.retry_of:
            store.inbox.remove(message.retry_of)
        may_answer = message.is_response and message.sender in (OWNER, thread.parent)
        if may_answer and store.inbox.has_question(thread.id):
            store.inbox.settle(thread.id, ["question"])
            resumed = store.messages.last_question(thread.id)
        if resumed and resumed.check_result and not message.check_result:
            message.check_result = CheckResult(command=resumed.check_result.command, carried=True)

    def _kind(self, caller: Caller, send: Send, thread: Thread) -> Kind:
        if send.branch and caller.thread:
            return "task"
        if send.no_reply or (send.deferred and caller.id == thread.id):
            return "notice"
        if send.deferred:
            return "request"
        if caller.id == thread.parent and thread.delegated and thread.state == "active":
            # A child's question has settled its task. The parent's answer then gets the result.
            awaited = self._store.questions.asked_of(thread.id)
            if not any(one.kind == "task" for one in awaited):
                return "task"
        return "request"

    def _admit(self, caller: Caller, thread: Thread, files: list[bytes], deferred: bool) -> None:
        if not caller.access_to(self._store, thread.agent):
            raise self._not_shared(caller)
        if not caller.may_write_to(self._store, thread):
            why = "That thread has more access than its sender, so it can't be messaged."
            hint = " If it asked you something, your final answer goes back to it by itself."
            raise ThreadlineError("not_allowed", why if caller.peer else why + hint)
        if thread.remote and not deferred:  # Its transport has limits of its own.
            return
        if not thread.remote:
            self._opener.check_runnable(thread.profile, thread.present_folder)
            self._attachments.check(thread, files)
        limit = self._config().threads.max_queued
        if caller.peer:
            self._sharing.admit(caller.peer)
            self._sharing.charge_for_files(caller.peer, files)
        elif self._store.messages.queued_count(thread.id) >= limit:
            why = f"The queue of thread {thread.label} is full ({limit} messages)."
            raise ThreadlineError("queue_full", f"{why} Wait for it, or raise threads.max_queued.")

    def _hops(self, caller: Caller) -> int:
        if caller.thread is None:
            return caller.hops
        work = self._store.states.work(caller.thread.id)
        typed = work.launch and work.launch.interactive and not work.running_turn
        return 1 if typed else work.hops + 1

    def _thread_for(self, caller: Caller, send: Send) -> Thread:
        name = None if send.thread is None else check_name(send.thread)
        if send.branch:
            return self._child_for(caller, send, name)
        if caller.origin != OWNER:
            found = self._resolve_for_peer(caller, send)
        else:
            found = self._remote(caller, send, name) or self._resolve(caller, send, name)
        if isinstance(found, Thread):
            if send.worktree and not found.worktree:
                why = f"Thread {found.label} can't have a worktree. --worktree goes with a new"
                raise UsageError("bad_usage", f"{why} thread on this machine.")
            _check_settings(found, send)
            return found
        agent, profile = found
        access = caller.access_to(self._store, agent) or "read"
        profile = self._as_asked(
            caller, send, self._harnesses[profile.harness].limit(profile, access)
        )
        thread = self._opener.open(name, agent, profile, caller)
        apart = send.worktree or self._must_work_apart(thread)
        return self._opener.plan_worktree(thread) if apart else thread

    def _child_for(self, caller: Caller, send: Send, name: str | None) -> Thread:
        store, parent = self._store, caller.own_thread(self._store, send.target)
        agent = parent.agent
        profile = parent.profile.model_copy(update={"folder": parent.present_folder})
        if send.agent is not None:
            # A child reports to its parent, so the parent's rights count, whoever starts it.
            if (access := Caller(parent).access_to(store, agent := send.agent.lower())) is None:
                raise self._not_shared(Caller(parent))
            remedy = " A child runs on an agent of this machine."
            profile = find_agent(store, agent, remedy).profile
            profile = self._harnesses[profile.harness].limit(profile, access)
        profile = self._as_asked(caller, send, profile)
        thread = self._opener.open_child(caller, parent, name, agent, profile)
        apart = send.worktree or (send.agent and self._must_work_apart(thread))
        return self._opener.plan_worktree(thread) if apart else thread

    def _must_work_apart(self, thread: Thread) -> bool:
        peer = self._store.peers.get(thread.origin)
        apart = peer and peer.trust.worktrees.get(thread.agent or "")
        return bool(apart and thread.access != "read")

    def _as_asked(self, caller: Caller, send: Send, profile: Profile) -> Profile:
        """A new thread's profile, with the model and the access that the sender asks for."""
        harness = self._harnesses[profile.harness]
        if send.access and exceeds(send.access, profile.access):
            why = f"--access can only lower access, and this thread may have {profile.access}."
            raise UsageError("bad_usage", f"{why} For more, use: threadline agent add")
        if send.model and caller.origin != OWNER:
            raise ThreadlineError("not_allowed", "This session can't choose a model.")
        if send.model:
            if not harness.capabilities.models:
                raise UsageError(
                    "bad_usage", "That agent has no model to choose. Leave --model out."
                )
            profile = profile.model_copy(update={"model": send.model})
        return harness.limit(profile, send.access) if send.access else profile

    def _not_shared(self, caller: Caller) -> ThreadlineError:
        names = (agent.name for agent in self._store.agents.all())
        shared = [name for name in names if caller.access_to(self._store, name)]
        others = f"You can reach: {', '.join(shared)}." if shared else "Nothing is."
        return ThreadlineError("not_shared", f"That isn't shared with you. {others}")

    def _resolve_for_peer(self, caller: Caller, send: Send) -> Thread | NewThread:
        """For a peer, or a session that works for one. The refusal doesn't show what exists."""
        store, word = self._store, send.target.lower()
        if (agent := store.agents.get(word)) and caller.access_to(store, word):
            return agent.name, agent.profile
        if caller.thread and (thread := store.threads.get(word)) and caller.sees(thread):
            return thread
        raise self._not_shared(caller)

    def _remote(self, caller: Caller, send: Send, name: str | None) -> Thread | None:
        addresses = (one.address(send.target) for one in self._extensions.transports.values())
        if send.latest or (found := next(filter(None, addresses), None)) is None:
            return None
        agent, remote = found
        thread = self._store.threads.get(name) if name else None
        if thread and thread.remote == remote.model_copy(update={"access": thread.access}):
            return thread
        lower = send.access and exceeds(caller.access, send.access)
        remote.access = send.access if send.access and lower else caller.access
        return self._opener.open(name, agent, remote, caller)

    def _resolve(self, caller: Caller, send: Send, name: str | None) -> Thread | NewThread:
        store, agent = self._store, None
        if send.latest or is_folder(send.target):
            caller.require_owner("send to a folder")
            profile = Profile(folder=find_folder(send.target))
            if send.latest:
                return self._latest(profile.folder)
        elif isinstance(target := find_target(store, send.target, self._extensions), Agent):
            agent, profile = target.name, target.profile
        elif name in (None, target.name):
            return target
        else:
            why = f"{target.label} is a thread already. --thread goes with an agent or a folder."
            raise UsageError("bad_usage", why)
        if not (name and (thread := store.threads.get(name))):
            return agent, profile
        if thread.remote or (thread.agent, thread.source) != (agent, profile.folder):
            raise ThreadlineError(
                "name_taken",
                f"Thread {name} belongs to {thread.agent or thread.source}. "
                f"Choose another name, or continue it with: threadline send {name} TEXT",
            )
        return thread

    def _latest(self, folder: str) -> Thread:
        for thread in self._store.threads.latest(1, archived=True, folder=folder, owners=True):
            return thread
        why = f"{folder} has no thread yet. Start one with: threadline send . TEXT"
        raise NotFoundError("unknown_thread", why)


def _check_may_run(caller: Caller, thread: Thread) -> None:
    """A check is a shell command, so only a sender who has a shell here may give one."""
    if caller.peer or caller.access != "full":
        raise ThreadlineError("not_allowed", "Only a sender with full access can give a check.")
    if thread.remote:
        raise UsageError("bad_usage", "--check goes with a thread on this machine. Leave it out.")


def _check_settings(thread: Thread, send: Send) -> None:
    """A send that names the settings that its thread has may be repeated."""
    if send.model and thread.remote:
        why = "--model goes with a thread on this machine."
    elif send.model and send.model != thread.profile.model:
        why = f"Thread {thread.label} has another model, and --model sets up only a new thread."
    elif send.access not in (None, thread.access):
        why = f"Thread {thread.label} has {thread.access} access, which --access can't change."
    else:
        return
    raise UsageError("bad_usage", f"{why} Leave it out, or start a new thread.")
