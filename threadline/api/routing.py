"""How a route is declared, and what its handler is given."""

import hashlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MethodType
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field
from pydantic_core import to_json

from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.models import Thread
from threadline.router.permissions import Caller
from threadline.store.store import Store

MAX_KEY_LENGTH = 200

M = TypeVar("M", bound=BaseModel)
Number = Annotated[int, Field(ge=0, lt=2**63)]

# A stream yields its JSON lines in batches. It must yield after every wait, if only an empty batch,
# because that is when the server ends it for a daemon that is stopping.
Stream = AsyncIterator[Sequence[object]]
Handler = Callable[..., Awaitable[object] | Stream]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Handler  # Takes a `Call`.
    sessions: bool  # A session may call the route too.
    page: bool  # So may the web page.


def route(
    method: str, path: str, *, sessions: bool = False, page: bool = False
) -> Callable[[H], H]:
    """Marks a method as a route's handler, which returns a JSON value or is a `Stream`."""

    def mark(handler: H) -> H:
        declared = Route(method, f"/v1{path}", handler, sessions, page)
        vars(handler).setdefault("routes", []).append(declared)
        return handler

    return mark


def routes_of(owner: object) -> list[Route]:
    declared = (one for value in vars(type(owner)).values() for one in getattr(value, "routes", ()))
    return [replace(one, handler=MethodType(one.handler, owner)) for one in declared]


@dataclass(frozen=True)
class Call:
    """One request to a route."""

    _store: Store
    caller: Caller
    words: Mapping[str, str]  # The variable parts of the path.
    _query: Mapping[str, str]
    _body: bytes
    _key: str
    _request_line: str

    def thread(self) -> Thread:
        return self.caller.own_thread(self._store, self.words["thread"])

    def body(self, model: type[M]) -> M:
        return model.model_validate_json(self._body or b"{}")

    def query(self, model: type[M]) -> M:
        return model.model_validate(dict(self._query))

    @property
    def key(self) -> str | None:
        """The request's Idempotency-Key, if it has one."""
        if len(self._key) > MAX_KEY_LENGTH or not self._key.isascii():
            why = f"Bad Idempotency-Key: use up to {MAX_KEY_LENGTH} ASCII characters."
            raise UsageError("bad_request", why)
        return self._key or None

    def once(self, change: Callable[[], object], *, erased: Collection[str] = ()) -> Any:
        """Makes the change, unless this request has made it before. Returns its result as JSON.

        A client that loses its daemon can't tell whether its request has acted, so it sends the
        request again with the same key. The change and its result are stored in one commit.

        A handler calls this once, and what it does afterwards must be safe to do again. The result
        must hold no secret. `erased` names the fields whose text the change deletes, which are
        empty for a repeat.
        """
        with self._store.transaction():
            if (earlier := self._earlier_result()) is not None:
                return json.loads(earlier)
            result = json.loads(to_json(change()))
            if self.key:
                kept = to_json(_without_text(result, erased)).decode()
                self._store.requests.add(self.caller.id, self.key, self._digest(), kept)
        return result

    def is_repeat(self) -> bool:
        """Whether `once` has already made this request's change."""
        return self._earlier_result() is not None

    def _digest(self) -> str:
        head = f"{self._request_line}\n".encode(errors="replace")
        return hashlib.sha256(head + self._body).hexdigest()

    def _earlier_result(self) -> str | None:
        if not (self.key and (earlier := self._store.requests.get(self.caller.id, self.key))):
            return None
        if earlier[0] != self._digest():
            why = "That Idempotency-Key was used for another request. Use a new key."
            raise ThreadlineError("id_conflict", why)
        return earlier[1]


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
