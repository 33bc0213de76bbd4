"""The API's conventions: one JSON value a line, and errors as `{error: {code, message}}`."""

import json
import logging
import os

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError
from pydantic_core import to_json

from threadline.core import attachments
from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.core.text import MAX_MESSAGE_BYTES, one_line
from threadline.home import build

log = logging.getLogger(__name__)

# JSON may need six bytes to escape one of the text, and base64 needs four for three of a file.
MAX_BODY = 6 * MAX_MESSAGE_BYTES + attachments.MAX_BYTES * 4 // 3 + 256 * 1024

_TOO_LARGE = "A message may have 1 MiB of text and 10 MiB of attachments. Send less."
_BUILD = build()  # Describes the loaded code, whatever is installed later.
_STATUS = {UsageError: 400, NotFoundError: 404}
_FOR_ANY_BUILD = {"/v1/daemon", "/v1/daemon/stop", "/v1/daemon/restart", "/v1/doctor", "/v1/names"}


def line(value: object) -> bytes:
    return to_json(value) + b"\n"


def reply(value: object, status: int = 200) -> web.Response:
    return web.Response(body=line(value), status=status, content_type="application/json")


def invalid(error: ValidationError) -> UsageError:
    first = error.errors()[0]
    field = one_line(".".join(map(str, first["loc"])) or "request", 80)
    return UsageError("bad_request", f"Bad {field}: {first['msg']}.")


def _failure(error: ThreadlineError, status: int | None = None) -> web.Response:
    status = status or _STATUS.get(type(error), 409)
    return reply({"error": {"code": error.code, "message": error.message}}, status)


def _should_take_over(theirs: list[int]) -> bool:
    """A newer installation replaces the daemon. So does any other, once the daemon's is deleted."""
    return theirs > _BUILD or (theirs not in ([], _BUILD) and not os.path.exists(__file__))


@web.middleware
async def conventions(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        theirs = json.loads(request.headers.get("Threadline-Build", "[]"))
        if _should_take_over(theirs) and request.path not in _FOR_ANY_BUILD:
            return _failure(ThreadlineError("daemon_outdated", "Restart the daemon."), 426)
        return await handler(request)
    except ThreadlineError as error:
        return _failure(error)
    except ValidationError as error:
        return _failure(invalid(error))
    except web.HTTPRequestEntityTooLarge:
        return _failure(UsageError("message_too_large", _TOO_LARGE))
    except web.HTTPException as error:
        return _failure(ThreadlineError("bad_request", f"{error.reason}."), error.status)
    except ConnectionError:
        return web.Response(status=499)  # The client left, so nobody reads this.
    except Exception as error:
        log.exception("request failed")
        why = f"Threadline failed with {type(error).__name__}. Please report it, with daemon.log."
        return _failure(ThreadlineError("internal", why), 500)
