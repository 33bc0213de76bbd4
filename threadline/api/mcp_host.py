"""Serves the tools as an MCP server over HTTP, with one JSON response to each request.

The server keeps no state, so a session doesn't notice a new daemon. The official SDK isn't used
here, because its import would add a second to the daemon's start. The tests use the SDK's client.
"""

import logging
from typing import Any

from aiohttp import web
from pydantic_core import from_json

import threadline
from threadline.api import tools
from threadline.api.http import reply
from threadline.api.toolsets import Toolsets
from threadline.core.envelope import INSTRUCTIONS

log = logging.getLogger(__name__)

# A client of these versions begins with `initialize`. A later client begins with `server/discover`,
# and names its version in each request.
HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
VERSION = "2026-07-28"

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR, UNSUPPORTED_VERSION = -32602, -32603, -32022

_SERVER = {"name": "threadline", "version": threadline.__version__}
_ABOUT = {"capabilities": {"tools": {"listChanged": False}}, "instructions": INSTRUCTIONS}
_COMPLETE = {"resultType": "complete", "_meta": {"io.modelcontextprotocol/serverInfo": _SERVER}}
_NOT_CACHED = {"cacheScope": "private", "ttlMs": 0}

Json = dict[str, Any]


class RpcError(Exception):
    """A JSON-RPC error to answer with."""

    def __init__(self, code: int, message: str, **more: object) -> None:
        self.code, self.shown = code, {"code": code, "message": message, **more}


async def serve(request: web.Request, toolsets: Toolsets, allowed: tools.Toolset) -> web.Response:
    version = request.headers.get("MCP-Protocol-Version", HANDSHAKE_VERSIONS[-1])
    modern, request_id = version not in HANDSHAKE_VERSIONS, None
    try:
        message = _parse(await request.read())
        if "id" not in message:
            return web.Response(status=202)  # A client cancels a call by closing its connection.
        request_id, method, params = message["id"], message["method"], message["params"]
        if method == "initialize":
            result = _initialize(params)
        elif modern and version != VERSION:
            data = {"supported": [VERSION], "requested": version}
            raise RpcError(UNSUPPORTED_VERSION, "Unsupported protocol version.", data=data)
        elif method == "tools/call":
            result = await _call(toolsets, allowed, params) | (_COMPLETE if modern else {})
        else:
            result = _describe(method, allowed) | (_COMPLETE | _NOT_CACHED if modern else {})
    except RpcError as error:
        # A client of the earlier versions reads an error only from a response with status 200.
        status = 404 if error.code == METHOD_NOT_FOUND else 400
        if request_id is not None and (not modern or error.code == INTERNAL_ERROR):
            status = 200
        return reply({"jsonrpc": "2.0", "id": request_id, "error": error.shown}, status)
    return reply({"jsonrpc": "2.0", "id": request_id, "result": result})


def _parse(body: bytes) -> Json:
    try:
        message = from_json(body)
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"The body isn't JSON: {error}.") from None
    match message:
        case {"jsonrpc": "2.0", "method": str()} if isinstance(message.get("params") or {}, dict):
            return {**message, "params": message.get("params") or {}}
    raise RpcError(INVALID_REQUEST, "Send one JSON-RPC request.")


def _initialize(params: Json) -> Json:
    asked = params.get("protocolVersion")
    version = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
    return {"protocolVersion": version, "serverInfo": _SERVER, **_ABOUT}


def _describe(method: str, allowed: tools.Toolset) -> Json:
    match method:
        case "server/discover":
            return {"supportedVersions": [VERSION], **_ABOUT}
        case "tools/list":
            return {"tools": [tools.described(name, tool) for name, (tool, _) in allowed.items()]}
        case "ping":
            return {}
    raise RpcError(METHOD_NOT_FOUND, "Method not found.")


async def _call(toolsets: Toolsets, allowed: tools.Toolset, params: Json) -> Json:
    name, arguments = params.get("name"), params.get("arguments") or {}
    if not (isinstance(name, str) and isinstance(arguments, dict)):
        raise RpcError(INVALID_PARAMS, "A call has a name, and an object of arguments.")
    try:
        text, failed = await toolsets.call(allowed, name, arguments)
    except Exception as error:
        log.exception("a tool failed")
        raise RpcError(INTERNAL_ERROR, f"Threadline failed with {type(error).__name__}.") from None
    return {"content": [{"type": "text", "text": text}], "isError": failed}
