"""Every state that a message can be in, and every way between them."""

from typing import Literal

State = Literal[
    "held", "queued", "sent", "delivered", "answered", "failed", "cancelled", "rejected", "expired"
]
# How a message got into its session: a living process, a resumed session, or a new session.
Route = Literal["inject", "resume", "spawn"]

# sent -> queued: the agent provably never took the message, so it may go in again.
# queued -> held: the message is for a peer, whose owner must approve it.
# Nothing leads back from delivered: after that the agent is asked to go on instead.
# answered follows only delivered: an answer belongs to a message that the agent confirmed.
# expired and rejected mean that the message never ran, so they come only before sent.
TRANSITIONS: dict[State, tuple[State, ...]] = {
    "held": ("queued", "cancelled", "rejected", "expired"),
    "queued": ("sent", "held", "failed", "cancelled", "rejected", "expired"),
    "sent": ("delivered", "queued", "failed", "cancelled"),
    "delivered": ("answered", "failed", "cancelled"),
    "answered": (),
    "failed": (),
    "cancelled": (),
    "rejected": (),
    "expired": (),
}

FINAL = frozenset(state for state, onward in TRANSITIONS.items() if not onward)
MERGE_ENDINGS = ("merged", "failed", "cancelled")  # The final states of a merge.


class TransitionError(Exception):
    """A message was moved in a way that the table forbids. This is always a bug."""


def check_transition(old: State, new: State) -> None:
    if new not in TRANSITIONS[old]:
        raise TransitionError(f"a message can't go from {old} to {new}")


def way_to(old: State, new: State) -> list[State]:
    """The steps by which a remote thread's message catches up with its receipt. None goes back."""
    order: list[State] = ["held", "queued", "sent", "delivered", "answered"]
    if new in TRANSITIONS[old]:
        return [new]
    if new not in order:
        return ["queued", new] if old == "held" else [new]
    return order[order.index(old) + 1 : order.index(new) + 1]
