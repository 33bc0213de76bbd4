"""A thread's requests for permission, from the agent's question to the owner's answer."""

import time

from threadline.core.durations import format_duration
from threadline.core.errors import ThreadlineError
from threadline.core.events import PermissionRequested
from threadline.core.models import Approval, Denial, Reason, Verdict, new_id
from threadline.core.text import one_line
from threadline.core.turn import Turn
from threadline.store.store import Store


def ask(
    store: Store, thread: str, turn: Turn | None, asked: PermissionRequested, timeout: float
) -> None:
    message = turn.messages[0] if turn and turn.handoff and turn.confirmed else None
    now = time.time()
    times = {"created_at": now, "expires_at": now + timeout}
    store.save_approval(
        Approval(id=new_id("a", 5), thread=thread, message=message, **vars(asked), **times)
    )


def withdraw(store: Store, thread: str, request: str | None = None) -> None:
    """The agent no longer waits for that answer, or for any."""
    for approval in store.open_approvals(thread):
        if request in (None, approval.request):
            approval.open = False
            approval.state = "withdrawn" if approval.state == "pending" else approval.state
            store.save_approval(approval)


def settle(store: Store, turn: Turn | None, approval: Approval, verdict: Verdict) -> None:
    if approval.state not in ("pending", verdict):  # The same again is no mistake.
        why = f"Too late: request {approval.id} is already {approval.state}."
        raise ThreadlineError("already_settled", why)
    was, approval.state = approval.state, verdict
    store.save_approval(approval)
    if verdict == "approved":
        store.add_rules(approval.thread, approval.rules if approval.always else [])
    elif turn and approval.message and was == "pending":
        turn.denied.append(
            Denial(tool=approval.tool, detail=approval.detail, reason=refusal(approval))
        )


def refusal(approval: Approval) -> Reason | None:
    if approval.state == "expired":
        waited = format_duration(round(approval.expires_at - approval.created_at, 3))
        return Reason(code="approval_timeout", message=f"Nobody answered within {waited}.")
    if approval.state == "denied":
        why = f"The owner denied it: {approval.note}" if approval.note else "The owner denied it."
        return Reason(code="owner_denied", message=why)
    return None


def waiting_on(approval: Approval) -> Reason:
    call = one_line(f"{approval.tool} {approval.detail}", 120)
    remedy = f"Answer with: threadline approve {approval.id}, or: threadline deny {approval.id}"
    return Reason(code="approval", message=f"The agent asks to use {call!r}. {remedy}")
