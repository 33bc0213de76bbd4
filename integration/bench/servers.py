"""Rates under load from 32 clients, on loopback. The clients share the cores with the server."""

import asyncio
import json
import os
import re
import resource
import socket
import sys
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from integration import a2a_kit
from integration.bench.kit import Row, in_turn, sandbox
from integration.relays import Relay
from integration.sandbox import PROJECT, until
from tests.rows import add_thread, message
from threadline.core.models import new_id
from threadline.features.a2a.store import A2AStore
from threadline.features.peers.identity import SEED_SIZE, Frame, Identity, seal
from threadline.relay import protocol
from threadline.store.database import Database

CLIENTS, ROUNDS = 32, 5
ECHO = """import json, sys
for line in map(json.loads, sys.stdin):
    if line["text"] != "hold":
        print(json.dumps({"id": line["id"], "type": "answer", "text": line["text"]}), flush=True)
"""


def request(path, body, method="POST", **headers):
    lines = [f"{method} {path} HTTP/1.1", "Host: 127.0.0.1", "Content-Type: application/json"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode() + body


@asynccontextmanager
async def connection(port):
    """A library's client would cost more than some of these servers do."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def call(data):
        writer.write(data)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
        assert head[9:12] == b"200" and b'"error"' not in body[:100], body
        return body

    try:
        yield call
    finally:
        writer.close()


async def in_order(port, requests):
    async with connection(port) as call:
        for one in requests:
            await call(one)


def rate(count, jobs):
    async def run():
        started = time.perf_counter()
        await asyncio.wait_for(asyncio.gather(*jobs), 300)
        return count / (time.perf_counter() - started)

    return asyncio.run(run())


@contextmanager
def rival(world, name):
    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    port, module = a2a_kit.free_port(), "integration.bench.rivals"
    server = world.start(sys.executable, "-m", module, name, str(port), world.root, cwd=PROJECT)
    until(listens)
    yield port
    world.kill(server.pid)


def sends(port, each, text, path="/", clients=CLIENTS, **headers):
    def one(client):
        message = a2a_kit.message(text, contextId=f"client{client}")
        params = {"message": message, "configuration": {"returnImmediately": True}}
        body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
        return request(path, json.dumps(body).encode(), A2A_Version="1.0", **headers)

    batches = [[one(client) for _ in range(each)] for client in range(clients)]
    return rate(clients * each, [in_order(port, batch) for batch in batches])


def only_stored(_, each=100):
    """The rate at which the store alone writes the rows of sends, 32 to a commit."""
    with TemporaryDirectory(dir="/tmp") as folder:
        store = A2AStore(db := Database(Path(folder, "db"), time.time))
        threads = [add_thread(store, new_id("t", 6)).id for _ in range(CLIENTS)]
        sent = [
            [message(id=new_id("m"), thread=thread, key=new_id("k")) for thread in threads]
            for _ in range(each)
        ]
        started = time.perf_counter()
        for batch in sent:
            with store.transaction():
                for one in batch:
                    store.messages.add(one)
                    store.add_task(one, "bot", one.thread)
        seconds = time.perf_counter() - started
        db.close()
    return CLIENTS * each / seconds


def a2a():
    def ours(text):
        with sandbox() as world:
            a2a_kit.serve(world, "[peers]\nrate = 1000000")
            world.agent("command", args=[sys.executable, "-c", ECHO])
            token = a2a_kit.Holder(world).token
            load = {"text": text, "path": "/agents/bot", "Authorization": f"Bearer {token}"}
            sends(world.port, 1, **load)
            until(lambda: sum(one["session"]["alive"] for one in world.client.threads()) >= 8)
            time.sleep(2)  # The sessions have started.
            return sends(world.port, 100, **load)

    def theirs(_):
        with sandbox() as world, rival(world, "sdk") as port:
            sends(port, 1, "hello", clients=1)  # It makes its table on first use.
            return sends(port, 6, "hello")

    busy, working, sdk, floor = in_turn(
        ROUNDS, lambda _: ours("hold"), lambda _: ours("hello"), theirs, only_stored, warm_up=0
    )
    beside = ("`a2a-sdk` on SQLite", sdk)
    yield Row("A2A sends accepted, agents in long turns", busy, *beside, unit="/s", at_least=25)
    yield Row("A2A sends accepted, agents echoing", working, *beside, unit="/s", at_least=25)
    yield Row("Floor: the same sends only stored, with no server", floor, *beside, unit="/s")


def signed(who, place, value, method="POST"):
    path, body = f"/v1/mailboxes/{place}", value.model_dump_json().encode()
    proof = protocol.authorization(who.signer, method, path, int(time.time() * 1000), body)
    return request(path, body, method, Authorization=proof)


def registered(port, count):
    """Each may post to itself."""
    peers = [Identity(os.urandom(SEED_SIZE)) for _ in range(count)]
    boxes = (signed(p, p.key, protocol.Mailbox(card=p.card, senders=[p.key]), "PUT") for p in peers)
    asyncio.run(in_order(port, boxes))
    return peers


def posts(peer, count, at_once):
    """Sealed beforehand: that work is the peers', not the relay's."""
    sealed = seal(peer.signer, peer.key, peer.card, "id", Frame("00" * 16, 1, b"x" * 1024))
    letters = [protocol.Letter(id=f"m{number}", data=sealed) for number in range(count)]
    batches = (letters[start : start + at_once] for start in range(0, count, at_once))
    return [signed(peer, f"{peer.key}/mail", protocol.Post(mail=one)) for one in batches]


async def collect(port, peer, count):
    async with connection(port) as call:
        done = []
        while count or done:
            asked = protocol.Fetch(done=done, wait=10 * bool(count))
            mail = json.loads(await call(signed(peer, f"{peer.key}/fetch", asked)))["mail"]
            done, count = [one["receipt"] for one in mail], count - len(mail)


async def memory_with_waiting(server, peers):
    async def waiting():
        async with connection(server.port) as call:
            return await call(request("/metrics", b"", "GET"))

    fetches = [[signed(one, f"{one.key}/fetch", protocol.Fetch(wait=50))] for one in peers]
    polls = [asyncio.create_task(in_order(server.port, one)) for one in fetches]
    async with asyncio.timeout(45):
        while b"threadline_relay_waiting %d" % len(peers) not in await waiting():
            await asyncio.sleep(0.2)
    assert not any(poll.done() for poll in polls)
    return psutil.Process(server.process.pid).memory_info().rss / 1e6


def relay(each=100):
    with sandbox() as world, rival(world, "bare") as port:
        server = Relay(world, "--rate", "100000")
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (6000, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        )

        def ours(at_once):
            peers = registered(server.port, CLIENTS)
            jobs = [in_order(server.port, posts(peer, each, at_once)) for peer in peers]
            return rate(CLIENTS * each, jobs + [collect(server.port, peer, each) for peer in peers])

        def bare(_):
            batch = [request("/", b"x" * 1024)] * 5 * each
            return rate(CLIENTS * len(batch), [in_order(port, batch) for _ in range(CLIENTS)])

        def only_checked(_):
            batch = posts(Identity(os.urandom(SEED_SIZE)), each, 1)
            return rate(CLIENTS * each, [in_order(port, batch) for _ in range(CLIENTS)])

        single, batched, taken, floor = in_turn(
            ROUNDS, lambda _: ours(1), lambda _: ours(10), bare, only_checked
        )
        memory = asyncio.run(memory_with_waiting(server, registered(server.port, 5000)))
    beside = {"beside": "bare aiohttp's requests", "theirs": taken, "unit": "/s"}
    yield Row("Relay, 1 KB messages stored and fetched", single, **beside, at_least=0.2)
    yield Row("The same, posted ten at a time", batched, **beside)
    yield Row("Floor: aiohttp that only checks each post's signature", floor, **beside)
    yield Row("Relay, memory with 5,000 waiting peers", [memory], unit="MB", under=500)
