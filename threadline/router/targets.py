"""Finds what a word on the command line means."""

import os

from threadline.core.errors import NotFoundError, ThreadlineError, UsageError, did_you_mean
from threadline.core.models import Agent, Approval, Message, Thread
from threadline.core.text import one_line
from threadline.store.store import Store


def _ambiguous(word: str, ids: list[str]) -> ThreadlineError:
    shown = ", ".join(ids[:3]) + (", …" if len(ids) > 3 else "")
    return ThreadlineError("ambiguous", f"{word} is ambiguous: it starts {shown}. Type more of it.")


def _thread(store: Store, word: str) -> Thread | None:
    if thread := store.thread(word):
        return thread
    found = store.threads_by_prefix(word) if word else []
    if len(found) > 1:
        raise _ambiguous(word, [thread.id for thread in found])
    return found[0] if found else None


def find_thread(store: Store, word: str) -> Thread:
    if thread := _thread(store, word.lower()):
        return thread
    hint = did_you_mean(word, store.thread_names()) or " List them with: threadline threads"
    raise NotFoundError("unknown_thread", f"There is no thread {one_line(word, 70)}.{hint}")


def find_target(store: Store, word: str) -> Thread | Agent:
    if target := store.agent(word.lower()) or _thread(store, word.lower()):
        return target
    names = [*store.thread_names(), *(agent.name for agent in store.agents())]
    hint = did_you_mean(word, names) or " A folder is written . or with a /, as in ./api"
    raise NotFoundError(
        "unknown_target", f"There is no thread or agent {one_line(word, 70)}.{hint}"
    )


def find_message(store: Store, word: str) -> Message:
    found = store.messages_by_prefix(word.lower()) if word else []
    if len(found) > 1:
        raise _ambiguous(word, [message.id for message in found])
    if not found:
        hint = "Message ids are listed by: threadline show THREAD"
        raise NotFoundError("unknown_message", f"There is no message {one_line(word, 70)}. {hint}")
    return found[0]


def find_approval(store: Store, word: str) -> Approval:
    found = store.approvals_by_prefix(word.lower()) if word else []
    if len(found) > 1:
        raise _ambiguous(word, [approval.id for approval in found])
    if not found:
        why = f"There is no request {one_line(word, 70)}. List them with: threadline approvals"
        raise NotFoundError("unknown_approval", why)
    return found[0]


def find_folder(path: str) -> str:
    if not os.path.isabs(path):
        raise UsageError(
            "bad_request", f"The folder {one_line(path, 200)} must be an absolute path."
        )
    if not os.path.isdir(path):
        raise NotFoundError(
            "no_folder", f"There is no folder {one_line(path, 200)}. Check the path, or create it."
        )
    return os.path.realpath(path)
