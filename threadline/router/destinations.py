"""Finds the thread that a message is for, or opens that thread."""

import os
from dataclasses import dataclass
from pathlib import Path

from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.core.models import (
    OWNER,
    Agent,
    Profile,
    Thread,
    exceeds,
)
from threadline.core.text import check_name, is_folder
from threadline.harness.registry import Harnesses
from threadline.router.extensions import Extensions
from threadline.router.permissions import Caller
from threadline.router.send import Send
from threadline.router.targets import find_agent, find_folder, find_target
from threadline.router.threads import ThreadOpener
from threadline.store.store import Store

NewThread = tuple[str | None, Profile]  # The agent's name, and its profile.


@dataclass
class Destinations:
    """Resolves a send's target for its sender. Call it in the commit that stores the message."""

    _store: Store
    _harnesses: Harnesses
    _extensions: Extensions
    _opener: ThreadOpener

    def thread_for(self, caller: Caller, send: Send) -> Thread:
        name = None if send.thread is None else check_name(send.thread)
        if send.branch:
            return self._child_for(caller, send, name)
        if caller.origin != OWNER:
            found = self._resolve_for_peer(caller, send)
        else:
            found = self._remote(caller, send, name) or self._resolve(caller, send, name)
        if isinstance(found, Thread):
            if send.worktree and not found.worktree:
                raise _worktree_refusal(found)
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
                raise self.not_shared(Caller(parent))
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

    def not_shared(self, caller: Caller) -> ThreadlineError:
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
        raise self.not_shared(caller)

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
            profile = Profile(folder=_folder_for(caller, send))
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


def _folder_for(caller: Caller, send: Send) -> str:
    """Someone who has started their agent by hand may have no agent added for its folder."""
    if not (caller.user_started and caller.thread) or send.latest:
        caller.require_owner("send to a folder")
        return find_folder(send.target)
    own = caller.thread.profile.folder
    folder = Path(os.path.realpath(Path(own, send.target.replace("\0", ""))))
    if not folder.is_relative_to(own):
        raise ThreadlineError("not_allowed", f"You can start a thread only in your folder, {own}.")
    return find_folder(str(folder))


def _worktree_refusal(thread: Thread) -> UsageError:
    if thread.remote:
        why = f"--worktree works only on this machine, and {thread.agent} runs elsewhere."
        return UsageError("bad_usage", f"{why} Leave the option out.")
    why = f"Thread {thread.label} exists already, and --worktree applies only to a new thread."
    remedy = f"To continue in a worktree: threadline fork {thread.label} --worktree"
    return UsageError("bad_usage", f"{why} {remedy}")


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
