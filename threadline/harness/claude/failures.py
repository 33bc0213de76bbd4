"""Classifies Claude's API errors by what is at fault: the message, the session or the account."""

from threadline.core.session_events import Outcome, UsageLimit
from threadline.harness.rows import Row

_ACCOUNT_KINDS = {
    *("authentication_failed", "billing_error", "oauth_org_not_allowed", "account_on_hold"),
    *("cloud_credential_error", "verification_required"),
}
_TRANSIENT_KINDS = {"rate_limit", "server_error", "overloaded"}
_REFUSAL_KINDS = {"invalid_request", "unknown"}

# Claude files these under a kind that would blame the request.
_ACCOUNT_DETAILS = ("credential", "gateway_signin", "gateway_session", "token_revoked", "oauth_")
_NETWORK_DETAILS = ("tls_", "ssl_", "network_", "connection_", "gateway_content", "stream_")
_SPEND_LIMIT = "API usage limits"
_LIMITS_OF_ALL_MODELS = ("five_hour", "seven_day", "overage")


def outcome_of(kind: str | None) -> Outcome:
    """Classifies an error by its kind alone, which is all that a hook or a retry notice gives."""
    if kind in _ACCOUNT_KINDS:
        return "login"
    if kind in _TRANSIENT_KINDS:
        return "transient"
    return "refused" if kind in _REFUSAL_KINDS else "api_error"


def failure_of(row: Row) -> tuple[Outcome, UsageLimit | None]:
    """Classifies the assistant row of an error. Output and transcript spell keys differently."""
    detail = str(row.get("api_error") or row.get("apiError"))
    status = row.get("api_error_status") or row.get("apiErrorStatus")
    params: Row = row.get("api_error_params") or row.get("apiErrorParams") or {}
    match params.get("rate_limit_info"):
        case {"status": "rejected", "resetsAt": int(at) | float(at)}:
            model_only = params["rate_limit_info"].get("rateLimitType") not in _LIMITS_OF_ALL_MODELS
            return "usage_limit", UsageLimit(at, model_only)
    spent = detail == "usage_limit_reached" or _SPEND_LIMIT in str(params.get("server_message"))
    if spent or status in (402, 407):
        return "login", None
    outcome = outcome_of(row.get("error"))
    if outcome in ("login", "transient"):
        return outcome, None
    if any(word in detail for word in _ACCOUNT_DETAILS):
        return "login", None
    if detail.startswith(_NETWORK_DETAILS) or status == 408:
        return "transient", None
    # When the API declines a request, the request isn't tried again in another session.
    declined = row.get("message", {}).get("stop_reason") == "refusal"
    return "api_error" if declined else outcome, None
