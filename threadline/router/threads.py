"""Makes threads: top-level ones, children, and those with a worktree."""

import os
import time
from pathlib import Path

from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.models import OWNER, Profile, Thread, Worktree, new_id
from threadline.core.text import one_line
from threadline.router.hub import Hub
from threadline.router.permissions import THE_OWNER, Caller
from threadline.store.store import Store


def check_name_is_free(store: Store, name: str) -> None:
    agent = store.agent(name) or store.outsider(name)
    if owner := "an agent" if agent else "a thread" if store.thread(name) else None:
        raise ThreadlineError("name_taken", f"{name} already names {owner}. Choose another name.")


def check_local(thread: Thread) -> None:
    if thread.remote:
        raise UsageError("bad_usage", f"Thread {thread.label} runs elsewhere, on {thread.agent}.")


def open_thread(
    store: Store, name: str | None, agent: str | None, profile: Profile, opener: Caller = THE_OWNER
) -> Thread:
    if name:
        if opener.origin != OWNER:  # Names are the owner's, and a clash would show what exists.
            raise ThreadlineError("not_allowed", "This session can't name threads.")
        check_name_is_free(store, name)
    now, thread_id = time.time(), new_id("t", 6)
    thread = Thread(
        id=thread_id,
        name=name,
        agent=agent,
        profile=profile,
        opener=opener.id,
        origin=opener.origin,
        root=opener.thread.root if opener.thread else thread_id,
        created_at=now,
        updated_at=now,
    )
    store.add_thread(thread)
    return thread


def open_child(hub: Hub, caller: Caller, parent: Thread, name: str | None) -> Thread:
    store, limits = hub.store, hub.config.limits
    if caller.id not in (OWNER, parent.id):
        raise ThreadlineError("not_allowed", "A session can start children of its own thread only.")
    check_local(parent)
    if len(store.ancestors(parent.id)) >= limits.depth:
        why = (
            f"Children may be {limits.depth} deep (limits.depth), and {parent.label} is that deep."
        )
        raise ThreadlineError("depth_limit", f"{why} Do the work there, or promote it.")
    if len(store.awaited_by(parent.id)) >= hub.config.threads.max_queued:
        raise ThreadlineError("queue_full", f"{parent.label} has too many children that wait.")
    profile = parent.profile.model_copy(update={"interactive": False})
    child = open_thread(store, name, parent.agent, profile, caller)
    fields = {
        "parent": parent.id,
        "root": parent.root,
        "origin": parent.origin,
        "delegated": caller.thread is not None,
    }
    store.change_thread(child.id, brief=_brief(store, parent, caller), **fields)
    # A child of a person's own session has that session's permission mode.
    inherited = store.entry(parent.id).model_dump(include={"trusted", "mode", "mode_sure"})
    store.save_entry(child.id, store.entry(child.id).model_copy(update=inherited))
    return child.model_copy(update=fields)


def _brief(store: Store, parent: Thread, caller: Caller) -> str:
    lines = [f"You are a child of thread {parent.label}, and don't share its conversation."]
    if caller.thread:
        lines.append("Your final answer goes back to it, so make that answer stand alone.")
    if parent.title:
        lines.append(f"Its subject: {parent.title}")
    if (last := store.latest(parent.id, "reply NOT NULL")) and last.reply:
        lines.append(f"It last said: {one_line(last.reply, 400)}")
    return "\n".join(lines)


def _is_checkout(folder: Path) -> bool:
    """A sandbox can leave an empty .git behind."""
    return os.path.isfile(folder / ".git") or os.path.exists(folder / ".git/HEAD")


def plan_worktree(hub: Hub, thread: Thread) -> Thread:
    """Its worker makes it, so that a crash can't leave a worktree without a thread."""
    check_local(thread)
    if thread.profile.access == "read":
        raise UsageError("bad_usage", "A thread with read access has no use for a worktree.")
    folder = Path(thread.profile.folder)
    top = next(filter(_is_checkout, (folder, *folder.parents)), None)
    if top is None:
        why = f"A worktree needs a git repository, and {one_line(str(folder), 200)} isn't in one."
        raise UsageError("no_repository", f"{why} Run git init there, or do without.")
    path = hub.home.join("worktrees", thread.id)
    thread.worktree = Worktree(source=str(folder), path=path, branch=f"threadline/{thread.id}")
    thread.profile.folder = str(path / folder.relative_to(top))
    hub.store.change_thread(thread.id, worktree=thread.worktree, profile=thread.profile)
    return thread
