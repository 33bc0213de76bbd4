"""The MCP server that sessions call over HTTP, checked with the official SDK's client."""

import asyncio
import json

import httpx
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

from threadline.core.envelope import INSTRUCTIONS


@pytest.fixture
def server(world):
    world.ask("hello")
    [file] = world.home.glob("run/*/mcp.json")
    return json.loads(file.read_text())["mcpServers"]["threadline"]


def test_a_client_of_either_protocol_generation_lists_and_calls_the_tools(server):
    async def use(mode):
        async with create_mcp_http_client(server["headers"]) as http:
            transport = streamable_http_client(server["url"], http_client=http)
            async with Client(transport, mode=mode) as client:
                assert client.instructions == INSTRUCTIONS
                assert "send" in {tool.name for tool in (await client.list_tools()).tools}
                listed = await client.call_tool("list_agents", {})
                assert not listed.is_error and "start a child" in listed.content[0].text
                refused = await client.call_tool("send", {"to": 1})
                assert refused.is_error and "bad_request" in refused.content[0].text
                return client.protocol_version

    assert [asyncio.run(use(mode)) for mode in ("legacy", "auto")] == ["2025-11-25", "2026-07-28"]

    def post(version="2025-06-18", **message):
        headers = server["headers"] | {"MCP-Protocol-Version": version}
        response = httpx.post(server["url"], headers=headers, json={"jsonrpc": "2.0", **message})
        return response.status_code, response.content and response.json()["error"]["code"]

    assert post(method="notifications/initialized") == (202, b"")
    assert post(id=1, method="resources/list") == (200, -32601)
    assert post("2026-07-28", id=1, method="resources/list") == (404, -32601)
    assert post("2099-01-01", id=1, method="tools/list") == (400, -32022)
    assert post(id=1, method="tools/call", params={"name": ["send"]}) == (200, -32602)
    assert post(id=1, method="tools/call", params=[1]) == (400, -32600)
