"""An ACP agent's turns, beside a client that only speaks the protocol to the same program."""

import itertools
import json
import subprocess
from contextlib import contextmanager

from integration.bench.kit import Row, in_turn, sandbox, settled, timed
from integration.reviewing import repository


class Goose:
    def __init__(self, process):
        self._process, self._ids = process, itertools.count()
        self.call("initialize", protocolVersion=1, clientCapabilities={})

    def call(self, method, **params):
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        lines = map(json.loads, self._process.stdout)
        return next(one for one in lines if one.get("id") == request["id"])["result"]

    def ask(self, session, text):
        prompt = [{"type": "text", "text": text}]
        ended = self.call("session/prompt", sessionId=session, prompt=prompt)
        assert ended["stopReason"] == "end_turn"


@contextmanager
def goose(world):
    env = {"GOOSE_MODE": "approve"}
    with world.start("goose", "acp", env=env, stderr=subprocess.DEVNULL) as process:
        try:
            yield Goose(process)
        finally:
            process.kill()


def turns():
    with sandbox() as world:
        repository(world)
        world.agent("goose")
        place = {"cwd": str(world.folder), "mcpServers": []}
        with goose(world) as bare:
            session = bare.call("session/new", **place)["sessionId"]
            warm, bare_warm = in_turn(
                60,
                settled(lambda n: timed(world.ask, f"Turn {n}")),
                settled(lambda n: timed(bare.ask, session, f"Turn {n}")),
            )
            session = bare.call("session/new", **place)["sessionId"]
            bare.ask(session, "hello")
        world.ask("hello", "resumed")

        def ours(number):
            world.client.stop("resumed")
            return timed(world.ask, f"Turn {number}", "resumed")

        def load(number):
            with goose(world) as bare:
                bare.call("session/load", sessionId=session, **place)
                bare.ask(session, f"Turn {number}")

        resume, bare_resume = in_turn(20, settled(ours), settled(lambda n: timed(load, n)))
    beside = "driving Goose directly"
    yield Row("ACP agent's warm turn, call to answer", warm, beside, bare_warm, times=1.5)
    yield Row("ACP agent's resume, call to answer", resume, beside, bare_resume, times=1.25)
