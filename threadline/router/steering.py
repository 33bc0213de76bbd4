"""Who may steer a running turn, and who may then still get its answer."""

from threadline.core.errors import ThreadlineError
from threadline.core.models import OWNER, Message, Thread
from threadline.core.turn import Turn
from threadline.store.store import Store

LOOKAHEAD = 20  # Of the queued steering messages, a worker considers this many at a time.


def check(store: Store, sender: str, thread: Thread, turn: Turn | None) -> None:
    if not is_allowed(store, sender, thread, turn):
        why = "Only the owner, a turn's own sender or the thread's parent may steer that turn."
        raise ThreadlineError("not_allowed", f"{why} Send it as an ordinary message.")


def is_allowed(store: Store, sender: str, thread: Thread, turn: Turn | None) -> bool:
    """Whether the sender may steer the turn or, until that has begun, the next turn."""
    if thread.remote:  # Any of these may be running by the time that the message arrives.
        ahead = store.messages.under_way(thread.id)
    else:
        begun = turn.messages[0] if turn and turn.begun else None
        first = store.messages.get(begun) if begun else next(store.messages.queue(thread.id), None)
        ahead = [first] if first else []
    return all(_may_steer(sender, thread, message.sender) for message in ahead)


def waiting(store: Store, thread: Thread, turn: Turn, max_hops: int) -> list[Message]:
    """The queued messages that may steer the turn. The others wait for a turn of their own."""
    if not (turn.begun and turn.messages):
        return []
    permitted: list[Message] = []
    first = None  # Read only if a message is queued, since a worker asks at every step.
    for message in store.messages.steering(thread.id):
        first = first or store.messages.get(turn.messages[0])
        if first and message.hops <= max_hops and _may_steer(message.sender, thread, first.sender):
            permitted.append(message)
        if len(permitted) == LOOKAHEAD:
            break
    return permitted


def taken_over(store: Store, turn: Turn) -> list[str]:
    """The messages from a peer's side, if the owner's side has steered the turn too.

    The answer may repeat what the owner wrote. A child's task stays, since its parent can read the
    whole thread anyway.
    """
    messages = store.messages.get_all(turn.messages)
    theirs = [one for one in messages if _origin(store, one.sender) != OWNER]
    mixed = any(one.steer and one not in theirs for one in messages)
    return [one.id for one in theirs if mixed and one.kind in ("request", "notice")]


def _may_steer(sender: str, thread: Thread, turns_sender: str) -> bool:
    # A parent that works for a peer mustn't share an answer to the owner.
    as_parent = sender == thread.parent and (thread.origin == OWNER or turns_sender != OWNER)
    return as_parent or sender in (OWNER, turns_sender)


def _origin(store: Store, sender: str) -> str:
    thread = None if sender == OWNER else store.threads.get(sender)
    return thread.origin if thread else sender
