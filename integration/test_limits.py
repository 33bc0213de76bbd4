"""Past each stated limit comes a clear refusal, from a process whose memory and time are capped."""

import gzip
import json
import re
import resource
import socket
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from integration import a2a_kit
from integration.relays import Relay
from integration.reviewing import Reviewing, fetch, idle_thread, repository, write
from integration.sandbox import THREADLINE
from integration.test_relay import users
from threadline.client import ThreadlineError

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="only Linux can cap another process"
)

MIB = 2**20
MEMORY, SECONDS = 600 * MIB, 20
DEEP = b"[" * 200_000


def cap(pid):
    resource.prlimit(pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.prlimit(pid, resource.RLIMIT_CPU, (SECONDS, SECONDS))


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def empty_objects(size):
    return b'{"mail": [%b{}]}' % (b"{}," * (size // 3))


@pytest.fixture
def capped(world):
    cap(pid := world.client.start_daemon()["pid"])
    yield world
    assert world.client.daemon_status()["pid"] == pid, "the daemon died"


def refused(world, *arguments):
    command = f'ulimit -d {MEMORY // 1024}; ulimit -t {SECONDS}; exec "$@" --json'
    done = world.run("sh", "-c", command, "sh", THREADLINE, *arguments)
    assert done.returncode in (1, 2), done.stderr
    return json.loads(done.stdout)["error"]["code"]


def endless(address, path, **headers):
    """The status that a body of 1 GiB gets."""
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as server:
        server.connect(address)
        lines = [f"POST {path} HTTP/1.1", "Host: localhost", "Transfer-Encoding: chunked"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        server.sendall("\r\n".join([*lines, "", ""]).encode())
        with suppress(ConnectionError):
            for _ in range(1024):
                server.sendall(b"100000\r\n%b\r\n" % (b" " * MIB))
                with suppress(BlockingIOError):
                    return int(server.recv(12, socket.MSG_DONTWAIT)[9:])
        return int(server.recv(12)[9:])


def test_the_command_line_and_the_settings(capped):
    world = capped
    world.configure("[audit]\nenabled = true\n[memory]\nenabled = true")
    idle_thread(world)
    assert refused(world, "send", "demo", "--file", "/dev/zero") == "message_too_large"
    assert refused(world, "send", ".", "x", "--thread", "n" * 65) == "bad_name"
    assert refused(world, "send", "demo", "x", "--id", "k" * 201) == "bad_request"
    assert refused(world, "threads", "--search", "a " * 400) == "bad_usage"
    assert refused(world, "title", "demo", "t" * 100_000) == "bad_request"
    assert refused(world, "join", "tl1-" + "a" * 100_000, "--as", "x") == "bad_code"
    assert refused(world, "audit", "start", "demo", "t" * 2001) == "bad_request"
    assert refused(world, "memory", "recall", "w" * 2001) == "bad_request"
    for text in (b"a = " + DEEP[:60_000], b"#" * 50 * MIB):
        (world.home / "config.toml").write_bytes(text)
        assert refused(world, "send", "demo", "x") == "bad_config"
        assert world.cli("--help").returncode == 0
    world.configure("")


def test_the_api_and_a_sessions_tools(capped):
    world, path = capped, str(capped.home / "daemon.sock")
    assert endless(path, "/v1/messages") == 400
    with httpx.Client(transport=httpx.HTTPTransport(uds=path)) as api:
        error = api.post("http://localhost/v1/messages", content=DEEP).json()["error"]
        assert error["code"] == "bad_request"
    world.ask("hello")
    [server] = json.loads(next(world.home.glob("run/*/mcp.json")).read_text())[
        "mcpServers"
    ].values()
    headers = server["headers"] | {"Content-Type": "application/json", "Accept": "*/*"}
    assert httpx.post(server["url"], headers=headers, content=DEEP).status_code == 400
    address = ("127.0.0.1", int(re.search(r":(\d+)/", server["url"])[1]))
    assert endless(address, "/mcp", **headers) == 413


def test_an_a2a_clients_requests(capped):
    world = capped
    a2a_kit.serve(world)
    world.agent("command")
    client = a2a_kit.Holder(world)
    assert endless(("127.0.0.1", world.port), "/agents/bot", **client.headers) == 413
    bomb = gzip.compress(b" " * 100 * MIB, 1) * 10
    squeezed = client.http("POST", headers={"Content-Encoding": "gzip"}, content=bomb)
    assert "error" in squeezed.json()
    assert client.http("POST", content=DEEP).json()["error"]["code"] == -32700
    for message in (
        a2a_kit.message(*["x"] * 257),
        a2a_kit.message("x" * (MIB + 1)),
        a2a_kit.message("x", metadata={"m": "x" * 65536}),
        a2a_kit.message({"data": [0] * 2_000_000}),
    ):
        assert client.refusal("SendMessage", message=message).code == -32602
    before = peak_memory(daemon := world.client.daemon_status()["pid"])
    assert client.http("POST", content=empty_objects(15 * MIB)).json()["error"]["code"] == -32602
    assert peak_memory(daemon) - before < 60 * MIB
    assert world.client.threads() == []


def test_a_reviews_files_and_words(capped):
    world = capped
    repository(world)
    idle_thread(world)
    write(world, {f"many/{number}": "x" for number in range(3001)})
    write(world, {"large/one": "line\n" * 5_000_000})
    for folder in ("many", "large"):
        done = world.cli("review", "demo", "--no-open", "--unstaged", "--files", folder)
        assert done.returncode == 1 and "--files" in done.stderr
    review = Reviewing(world, "--unstaged", "--files", "many/1")
    assert review.find(1, comment="x" * 100_000)["error"]["code"] == "bad_request"
    assert review.post("submit", notes="x" * 50_001)["error"]["code"] == "bad_request"
    assert fetch(review.url)[0] == 200
    review.post("cancel")
    review.ended()


def test_a_relays_requests(world):
    cap((relay := Relay(world, command=THREADLINE)).process.pid)
    owner, sender, _ = users(relay)
    assert endless(("127.0.0.1", relay.port), f"/v1/mailboxes/{owner.key}/mail") == 413
    assert sender.call("POST", f"{owner.key}/mail", DEEP) == (400, "bad_request")
    before, body = peak_memory(relay.process.pid), empty_objects(10 * MIB)
    assert sender.call("POST", f"{owner.key}/mail", body) == (400, "bad_request")
    assert peak_memory(relay.process.pid) - before < 60 * MIB
    assert sender.post(owner, *map(str, range(201))) == (400, "bad_request")
    assert sender.post(owner, "a", size=8 * MIB + 1) == (400, "bad_request")
    assert sender.post(owner, "a", size=8 * MIB) == {"new": 1}


def test_of_sends_that_share_a_commit_only_those_past_the_limit_are_undone(capped):
    world = capped
    a2a_kit.serve(world, "[peers]\nmax_open = 10")
    world.agent("command")
    client = a2a_kit.Holder(world, hold=True)

    def send(_):
        with suppress(a2a_kit.Refused):
            return client.start("hello")["id"]

    with ThreadPoolExecutor(32) as pool:
        accepted = set(filter(None, pool.map(send, range(32))))
    stored = [world.client.show(one["id"])["messages"] for one in world.client.threads()]
    assert len(accepted) == len(stored) == 10
    assert {message["id"] for [message] in stored} == accepted


def test_a_flood_past_a_clients_rate_or_a_threads_queue(capped):
    world = capped
    a2a_kit.serve(world, "[threads]\nmax_queued = 5")
    world.agent("command")
    world.hold("MK-first")
    client = a2a_kit.Holder(world, rate=5, hold=True)
    body = {"configuration": {"returnImmediately": True}}
    with httpx.Client(headers=client.headers) as http, ThreadPoolExecutor(16) as pool:

        def post(_):
            sent = {**body, "message": a2a_kit.message("hello")}
            return http.post(f"{client.url}/message:send", json=sent, timeout=90).status_code

        def send(_):
            try:
                return world.client.send("demo", "hello")["state"]
            except ThreadlineError as error:
                return error.code

        statuses = Counter(pool.map(post, range(200)))
        assert Counter(pool.map(send, range(200))) == {"queued": 5, "queue_full": 195}
    # The hour may turn meanwhile.
    assert statuses.keys() == {200, 429} and statuses[200] <= 10


def test_a_flood_past_a_relays_rate(world):
    cap((relay := Relay(world, "--rate", "1", command=THREADLINE)).process.pid)
    owner, sender, other = users(relay)
    with ThreadPoolExecutor(16) as pool:
        told = list(pool.map(lambda _: sender.post(owner, "a"), range(200)))
    assert told.count((429, "too_fast")) > 100
    assert other.post(owner, "a") == {"new": 1}
