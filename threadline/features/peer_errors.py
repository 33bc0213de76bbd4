"""Chooses what a peer is told of a failure or a wait, as our errors may quote paths or settings."""

from threadline.core.errors import ThreadlineError
from threadline.core.models import Reason

# The codes whose messages are safe to pass on.
_REFUSALS = {"not_shared", "not_allowed", "thread_gone", "rate_limit", "queue_full", "cost_limit"}
_REFUSALS |= {"id_conflict", "empty_message", "message_too_large", "not_text", "no_files"}
_REFUSALS |= {"unenforceable"}
_ENDINGS = {"cancelled", "stopped", "interrupted", "unshared", "owner_denied", "approval_timeout"}
_ENDINGS |= {"taken_over", "agent_failed"}
_ROUTINE = {"starting", "restarting", "answer", "child", "pacing", "confirmation"}  # Not reported.
_ROUTINE |= {"setup", "check", "merge"}
_WAITS = {
    "approval": "its owner to allow a tool",
    "hold": "its owner to approve the message",
    "capacity": "a free session",
    "backoff": "its API to recover",
    "usage_limit": "its account's usage limit to reset",
    "cost_limit": "its owner to allow more spending",
}


def refusal(error: Exception) -> Reason:
    if isinstance(error, ThreadlineError) and error.code in _REFUSALS:
        return Reason.of(error)
    return Reason(code="unavailable", message="That agent can't be run just now.")


def ending(error: Reason) -> Reason:
    vague = Reason(code=error.code, message="Its turn failed. Its owner can see why.")
    return error if error.code in _ENDINGS else vague


def wait_code(reason: Reason | None) -> str | None:
    if reason and reason.code == "max_running":  # Earlier releases don't know this code.
        return "capacity"
    return reason.code if reason and reason.code not in _ROUTINE else None


def waits_for(code: str) -> str:
    return _WAITS.get(code, "its owner")
