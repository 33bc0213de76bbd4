"""What passes through a running turn: a message that joins it, and the text that it streams."""

import json
import sys
import time

from integration.bench.kit import Row, in_turn, sandbox
from integration.bench.turns import STREAM, answered, write_message
from integration.model_server import ModelServer
from integration.replies import tool_call
from integration.sandbox import THREADLINE, until

# Each delta is the time at which the program wrote it.
CLOCK = """import json, sys, time
for line in map(json.loads, sys.stdin):
    for _ in range(500):
        time.sleep(0.01)
        print(json.dumps({"id": line["id"], "type": "text", "text": f"{time.time()} "}), flush=True)
    print(json.dumps({"id": line["id"], "type": "answer", "text": "Done"}), flush=True)
"""


class BusyModel(ModelServer):
    """Calls one quick tool after another, until a request has the awaited text."""

    awaited = None

    def answer(self, body):
        said = super().answer(body)
        if self.awaited in json.dumps(body["messages"][-3:]):
            self.arrived_at = self.requests[-1].at
            return said
        return tool_call("Read", file_path="notes.txt")


def now():
    with sandbox(BusyModel()) as world, world.start("claude", *STREAM) as claude:
        (world.folder / "notes.txt").write_text("Notes")
        model = world.model

        def measure(begin, join, finish):
            def once(number):
                model.awaited, model.arrived_at = f"MK-{time.time_ns()}x", None
                before = len(model.requests)
                begin("Keep reading.")
                # The pause between two looks spreads the joins over a tool call's round.
                until(lambda: len(model.requests) > before + 1, "the turn's tools")
                started = time.time()
                sent = join(model.awaited)
                until(lambda: model.arrived_at, "the message to join")
                finish(sent)
                return (model.arrived_at - started) * 1000

            return once

        def bare(text):
            write_message(claude, text)

        ours = measure(world.send, lambda text: world.send(text, now=True), world.final)
        joined, written = in_turn(60, ours, measure(bare, bare, lambda _: answered(claude)))
    yield Row(
        "`--now`, client call to model", joined, "a bare write in mid-turn", written, times=1.2
    )


def deltas():
    with sandbox() as world:
        world.agent("command", args=[sys.executable, "-c", CLOCK])
        delays = []
        with world.start(THREADLINE, "send", "bot", "Go", "--stream", "--json") as sending:
            for update in map(json.loads, sending.stdout):
                if update["type"] == "delta" and update["text"] != "Done":
                    delays += [(time.time() - float(at)) * 1000 for at in update["text"].split()]
    yield Row("A delta, from the agent to `--stream`", delays, under=25)
