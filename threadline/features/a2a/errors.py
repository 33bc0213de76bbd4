"""The A2A server's errors, and the form that they take in each binding."""

import logging

from pydantic import ValidationError

from threadline.core.errors import ThreadlineError
from threadline.core.text import one_line
from threadline.features import peer_errors
from threadline.features.a2a.wire import Json

log = logging.getLogger(__name__)

# By reason: the JSON-RPC code, the HTTP status and the gRPC status. A2A leaves -32000 to us.
KINDS = {
    "PARSE_ERROR": (-32700, 400, "INVALID_ARGUMENT"),
    "INVALID_REQUEST": (-32600, 400, "INVALID_ARGUMENT"),
    "METHOD_NOT_FOUND": (-32601, 404, "NOT_FOUND"),
    "INVALID_PARAMS": (-32602, 400, "INVALID_ARGUMENT"),
    "TASK_NOT_FOUND": (-32001, 404, "NOT_FOUND"),
    "TASK_NOT_CANCELABLE": (-32002, 400, "FAILED_PRECONDITION"),
    "UNSUPPORTED_OPERATION": (-32004, 400, "FAILED_PRECONDITION"),
    "CONTENT_TYPE_NOT_SUPPORTED": (-32005, 415, "INVALID_ARGUMENT"),
    "VERSION_NOT_SUPPORTED": (-32009, 400, "FAILED_PRECONDITION"),
    "UNAUTHENTICATED": (-32000, 401, "UNAUTHENTICATED"),
    "PERMISSION_DENIED": (-32000, 403, "PERMISSION_DENIED"),
    "TOO_LARGE": (-32000, 413, "INVALID_ARGUMENT"),
    "RESOURCE_EXHAUSTED": (-32000, 429, "RESOURCE_EXHAUSTED"),
    "UNAVAILABLE": (-32000, 503, "UNAVAILABLE"),
    "AGENT_UNAVAILABLE": (-32000, 503, "UNAVAILABLE"),  # The message surely wasn't accepted.
}
_REFUSALS = {
    **dict.fromkeys(("not_shared", "not_allowed", "unenforceable"), "PERMISSION_DENIED"),
    **dict.fromkeys(("rate_limit", "queue_full", "cost_limit"), "RESOURCE_EXHAUSTED"),
    "no_files": "CONTENT_TYPE_NOT_SUPPORTED",
    "unavailable": "AGENT_UNAVAILABLE",
}


class A2AError(Exception):
    """An error to send to a client. `reason` is a key of KINDS."""

    def __init__(self, reason: str, message: str) -> None:
        self.reason, self.message = reason, message
        self.code, self.status, self._grpc = KINDS[reason]

    def shown(self, *, rpc: bool) -> Json:
        info = {"reason": self.reason, "domain": "a2a-protocol.org"}
        details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", **info}]
        if rpc:
            return {"code": self.code, "message": self.message, "data": details}
        shown = {"code": self.status, "status": self._grpc, "message": self.message}
        return {"error": {**shown, "details": details}}


def describe_invalid(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    where = one_line(".".join(map(str, first["loc"])), 100) or "The body"
    return f"{where}: {first['msg'].removeprefix('Value error, ')}."


def for_client(error: Exception) -> A2AError:
    """What a client may be told of an error. A cause that is kept from the client is logged."""
    if isinstance(error, A2AError):
        return error
    if isinstance(error, ThreadlineError):
        reason = peer_errors.refusal(error)
        if reason.code == "unavailable":
            log.info("an A2A request was refused: %s", error.code)
        return A2AError(_REFUSALS.get(reason.code, "INVALID_PARAMS"), reason.message)
    if not isinstance(error, ConnectionError):
        log.error("an A2A request failed", exc_info=error)
    return A2AError("UNAVAILABLE", "The request failed. Send it again with the same messageId.")
