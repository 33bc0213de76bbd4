"""Malformed requests get the protocol's errors, and never a 500."""

import json
import socket

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from integration.a2a_kit import Holder, message, serve
from threadline.features.a2a import legacy
from threadline.features.a2a.methods import METHODS


@pytest.fixture
def ci(world):
    world.agent("command")
    serve(world)
    return Holder(world, hold=True)  # So that what happens to be valid starts nothing.


def rpc(method="SendMessage", **params):
    return json.dumps({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}).encode()


def sending(*parts, **fields):
    return rpc(message=message(*parts, **fields))


def test_each_mistake_has_its_code(world, ci):
    cases = {
        -32700: [b"", b"{", b"\xff", b"[" * 5000, b'{"id": NaN}', sending("\ud800")],
        -32600: [
            *(b"[]", b"1", b"{}", b'{"jsonrpc": "1.0", "id": 1, "method": "GetTask"}'),
            b'{"jsonrpc": "2.0", "id": {}, "method": "GetTask"}',
        ],
        -32601: [rpc("Nothing"), rpc("message/send")],
        -32602: [
            *(rpc(), rpc("GetTask"), rpc("GetTask", id="x", historyLength=-1)),
            *(rpc("ListTasks", pageSize=101), rpc("ListTasks", pageToken="x")),
            *(rpc("ListTasks", status="DONE"), rpc("ListTasks", statusTimestampAfter="noon")),
            *(sending(), sending(" "), sending("a\0"), sending("x" * (2**20 + 1))),
            *(sending({}), sending({"text": "a", "url": "b"}), sending({"raw": "%"})),
            *(sending("a", role="ROLE_AGENT"), sending("a", messageId=""), sending(*"a" * 257)),
            sending("a", metadata={"a": "a" * 70_000}),
        ],
        -32001: [rpc("GetTask", id="x"), sending("a", taskId="x")],
        -32004: [rpc("GetExtendedAgentCard")],
    }
    for code, bodies in cases.items():
        for body in bodies:
            assert ci.http("POST", content=body).json()["error"]["code"] == code, body[:200]
    assert ci.http("POST", content=rpc("Nothing")).json()["id"] == 7
    assert world.client.threads() == []


def test_http_json_has_its_statuses(ci):
    body = {"message": message("a")}
    for status, reason, response in [
        (404, "TASK_NOT_FOUND", ci.http("GET", "/tasks/x")),
        (404, "METHOD_NOT_FOUND", ci.http("PUT", "/tasks")),
        (400, "INVALID_PARAMS", ci.http("GET", "/tasks?pageSize=many")),
        (400, "INVALID_PARAMS", ci.http("GET", "/tasks/%00%ff")),
        (400, "PARSE_ERROR", ci.http("POST", "/message:send", content=b"{")),
        (400, "VERSION_NOT_SUPPORTED", ci.http("GET", "/tasks", {"A2A-Version": "2.0"})),
        (415, "CONTENT_TYPE_NOT_SUPPORTED", ci.http("POST", "/message:send", data=body)),
        (413, "TOO_LARGE", ci.http("POST", "/message:send", content=iter([bytes(2**20)] * 17))),
    ]:
        error = response.json()["error"]
        assert (response.status_code, error["code"]) == (status, status)
        assert error["details"][0]["reason"] == reason


def test_a_body_as_an_editor_saves_it_is_taken(ci):
    body = {"message": message("a"), "configuration": {"return_immediately": True}}
    saved = json.dumps(body, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    headers = {"Content-Type": "Application/A2A+JSON; charset=UTF-8", "A2A-Version": "1.0.1"}
    assert "task" in ci.http("POST", "/message:send", headers, content=saved).json()


def test_broken_http_is_refused_quickly_and_not_logged(world, ci):
    head = f"POST /agents/bot HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ci.token}\r\n"
    for request, status in [
        ("\x16\x03\x01 hello\r\n\r\n", 400),
        (f"{head}Content-Length: {10**12}\r\n\r\n", 413),
        ("POST /agents/bot HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n\r\n", 401),
        (
            "GET /.well-known/agent-card.json HTTP/1.1\r\nHost:\xff\r\nIf-None-Match:\xff\r\n\r\n",
            200,
        ),
    ]:
        with socket.create_connection(("127.0.0.1", world.port), timeout=30) as connection:
            connection.sendall(request.encode("latin-1"))
            assert int(connection.recv(100).split()[1]) == status


KEYS = (
    "message messageId parts text raw url data file bytes role contextId taskId id configuration "
    "historyLength pushNotificationConfig authentication schemes status pageToken metadata kind"
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=8,
)
NAMES = [*(method.name for method in METHODS), *legacy.METHODS]


def test_no_request_is_a_fault_of_ours(ci):
    task = ci.start("a")["id"]
    with httpx.Client(headers={"Authorization": ci.headers["Authorization"]}) as http:

        @settings(max_examples=400, suppress_health_check=list(HealthCheck))
        @given(st.sampled_from(NAMES), st.sampled_from(KEYS.split()), VALUES, st.integers(0, 3))
        def check(method, key, value, depth):
            part, options = {"text": "a"}, {"returnImmediately": True}
            params = {"id": task, "message": message(part), "configuration": options}
            [params, params["message"], part, options][depth][key] = value
            params["configuration"] = options  # Or a valid send would wait.
            with http.stream("POST", ci.url, content=rpc(method, **params)) as response:
                assert response.status_code == 200
                if response.headers["Content-Type"] != "text/event-stream":
                    assert b"UNAVAILABLE" not in response.read()

        check()
