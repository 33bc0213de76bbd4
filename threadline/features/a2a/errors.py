"""The protocol's errors, in the form of each binding."""

from pydantic import ValidationError

from threadline.core.errors import ThreadlineError
from threadline.core.text import one_line
from threadline.features import peer_errors
from threadline.features.a2a.wire import Json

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
    "AGENT_UNAVAILABLE": (-32000, 503, "UNAVAILABLE"),  # It surely wasn't accepted.
}
_REFUSALS = {
    **dict.fromkeys(("not_shared", "not_allowed", "unenforceable"), "PERMISSION_DENIED"),
    **dict.fromkeys(("rate_limit", "queue_full", "cost_limit"), "RESOURCE_EXHAUSTED"),
    "no_files": "CONTENT_TYPE_NOT_SUPPORTED",
    "unavailable": "AGENT_UNAVAILABLE",
}


class A2AError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        self.reason, self.message = reason, message
        self.code, self.status, self._grpc = KINDS[reason]

    def for_rpc(self) -> Json:
        return {"code": self.code, "message": self.message, "data": self._details()}

    def for_rest(self) -> Json:
        shown = {"code": self.status, "status": self._grpc, "message": self.message}
        return {"error": {**shown, "details": self._details()}}

    def _details(self) -> list[Json]:
        info = {"reason": self.reason, "domain": "a2a-protocol.org"}
        return [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", **info}]


def describe_invalid(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    where = one_line(".".join(map(str, first["loc"])), 100) or "The whole"
    return f"{where}: {first['msg'].removeprefix('Value error, ')}."


def refusal(error: ThreadlineError) -> A2AError:
    reason = peer_errors.refusal(error)
    return A2AError(_REFUSALS.get(reason.code, "INVALID_PARAMS"), reason.message)
