"""Makes a request safe to repeat.

A client that loses its daemon can't tell whether its request has acted, so it sends the request
again with the same Idempotency-Key. A change and its result are stored under that key in one
commit. A repeat finds the result, and changes nothing.
"""

import hashlib
import json
import time
from collections.abc import Callable, Collection
from typing import Any

from pydantic_core import to_json

from threadline.api.routing import Call
from threadline.core.errors import ThreadlineError, UsageError
from threadline.store.requests import Request

MAX_KEY_LENGTH = 200


async def once(call: Call, change: Callable[[], object], *, erased: Collection[str] = ()) -> Any:
    """Makes the change, unless this request has made it before. Returns its result as JSON.

    A route calls this once, and what the route does afterwards must be safe to do again.
    The result is stored, so it must hold no secret. `erased` names the fields whose text the
    change deletes, which are empty for a repeat.
    """
    key, digest = request_key(call), await _digest(call)
    with call.store.transaction():
        if earlier := _earlier(call, digest):
            return json.loads(earlier.result)
        result = json.loads(to_json(change()))
        if key:
            kept = to_json(_without_text(result, erased)).decode()
            call.store.add_request(
                Request(caller=call.caller.id, key=key, digest=digest, result=kept, at=time.time())
            )
    return result


def _without_text(value: Any, fields: Collection[str], *, erase: bool = False) -> Any:
    """Empties all text in the named fields, at any depth, and keeps the value's shape."""
    if isinstance(value, dict):
        return {
            name: _without_text(one, fields, erase=erase or name in fields)
            for name, one in value.items()
        }
    if isinstance(value, list):
        return [_without_text(one, fields, erase=erase) for one in value]
    return "" if erase and isinstance(value, str) else value


async def is_repeat(call: Call) -> bool:
    """Whether `once` has already made this request's change."""
    return _earlier(call, await _digest(call)) is not None


def request_key(call: Call) -> str | None:
    """The request's Idempotency-Key, if it has one."""
    key = call.request.headers.get("Idempotency-Key", "")
    if len(key) > MAX_KEY_LENGTH or not key.isascii():
        why = f"Bad Idempotency-Key: use up to {MAX_KEY_LENGTH} ASCII characters."
        raise UsageError("bad_request", why)
    return key or None


async def _digest(call: Call) -> str:
    head = f"{call.request.method} {call.request.raw_path}\n".encode(errors="replace")
    return hashlib.sha256(head + await call.request.read()).hexdigest()


def _earlier(call: Call, digest: str) -> Request | None:
    key = request_key(call)
    earlier = call.store.request(call.caller.id, key) if key else None
    if earlier and earlier.digest != digest:
        why = "That Idempotency-Key was used for another request. Use a new key."
        raise ThreadlineError("id_conflict", why)
    return earlier
