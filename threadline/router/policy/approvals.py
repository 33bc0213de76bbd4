"""A thread's requests for permission, from the agent's question to the owner's answer."""

from dataclasses import dataclass

from threadline.core.durations import format_duration
from threadline.core.errors import ThreadlineError
from threadline.core.models import Approval, Denial, Reason, Verdict, new_id
from threadline.core.session_events import PermissionRequested
from threadline.core.text import quoted
from threadline.core.turn import Turn, cancelled
from threadline.harness.base import Session
from threadline.router.config_file import CurrentConfig
from threadline.router.controller import ThreadController
from threadline.router.replies import Replies
from threadline.store.database import Clock
from threadline.store.store import Store

_NOT_NEEDED = cancelled("cancelled", "The agent has made the approved call in an earlier turn.")


@dataclass
class Approvals:
    """Stores an agent's requests and the owner's verdicts, and passes the verdicts on."""

    _store: Store
    _config: CurrentConfig
    _clock: Clock
    _replies: Replies

    def ask(self, thread: str, turn: Turn | None, request: PermissionRequested) -> None:
        now, message = self._clock(), turn.messages[0] if turn else None
        times = {"created_at": now, "expires_at": now + self._config().approvals.timeout}
        new = Approval(id=new_id("a", 5), thread=thread, message=message, **vars(request), **times)
        approvals = self._store.approvals
        for earlier in filter(new.is_same_call, approvals.timed_out(thread)):
            self._store.inbox.remove(earlier.id)  # The new request replaces the item.
        if grant := next(filter(new.is_same_call, approvals.grants(thread)), None):
            follow_up = self._store.messages.get(grant.granted_for or "")
            if follow_up and follow_up.state == "queued":  # The follow-up would repeat the call.
                self._replies.end_messages(thread, {follow_up.id: _NOT_NEEDED})
            new.state, grant.granted_for = "approved", None
            approvals.save(grant)
        approvals.save(new)

    def withdraw(self, thread: str, request: str | None = None) -> None:
        """Notes that the agent no longer waits for that answer, or for any."""
        for approval in self._store.approvals.open(thread):
            if request in (None, approval.request):
                approval.open = False
                approval.state = "withdrawn" if approval.state == "pending" else approval.state
                self._store.approvals.save(approval)

    def settle(self, controller: ThreadController, approval: Approval, verdict: Verdict) -> None:
        # The same verdict again is no mistake.
        if approval.state not in ("pending", verdict) and not approval.timed_out:
            why = f"Too late: request {approval.id} is already {approval.state}."
            raise ThreadlineError("already_settled", why)
        was, approval.state = approval.state, verdict
        self._store.approvals.save(approval)
        if verdict == "approved" and approval.always:
            self._store.approvals.add_rules(approval.thread, approval.rules)
        in_a_turn = approval.kind == "tool" and approval.message
        if in_a_turn and was == "pending" and (reason := refusal(approval)):
            controller.note_denial(
                Denial(tool=approval.tool, detail=approval.detail, reason=reason)
            )

    async def pass_on(self, controller: ThreadController, session: Session) -> Approval | None:
        """Expires old requests, and answers the settled ones. Returns the oldest that is left."""
        thread = controller.thread.id
        for approval in (waiting := self._store.approvals.open(thread)):
            if approval.state == "pending" and approval.expires_at <= self._clock():
                with controller.commit():
                    self.settle(controller, approval, "expired")
        await session.allow(self._store.approvals.rules(thread))
        for approval in waiting:
            if approval.state != "pending":
                await session.answer_request(approval, refusal(approval))
                self.withdraw(thread, approval.request)
        return next((approval for approval in waiting if approval.state == "pending"), None)


def refusal(approval: Approval) -> Reason | None:
    if approval.state == "expired":
        waited = format_duration(round(approval.expires_at - approval.created_at, 3))
        return Reason(code="approval_timeout", message=f"Nobody answered within {waited}.")
    if approval.state == "denied":
        why = f"The owner denied it: {approval.note}" if approval.note else "The owner denied it."
        return Reason(code="owner_denied", message=why)
    return None


def waiting_on(approval: Approval) -> Reason:
    call = quoted(approval.call, 120)
    remedy = f"Answer with: threadline approve {approval.id}, or: threadline deny {approval.id}"
    return Reason(code="approval", message=f"The agent asks to use {call}. {remedy}")
