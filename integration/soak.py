"""`make soak`: messages through random kills and API errors, judged from the model's side.

The seed fixes what is sent and what is killed. The moment at which a kill lands still varies.
A burst of messages may end in a steering message, which may overtake that burst and no other.
"""

import itertools
import json
import os
import random
import re
import sqlite3
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from unittest import mock

import click
import psutil

from integration.model_server import ModelServer, blocks, newest_turn
from integration.sandbox import until
from integration.world import World
from threadline.core.turn import CRASH_TRIES

KINDS = ["headless"] * 5 + ["inbox"] * 3 + ["paste"] * 2
STEERING = ["now"] * 3 + ["interrupt"] + [None] * 6  # For the last message of a burst.
SLOW = "Take your time."  # Such a turn calls a tool, so that a message has a place to join.
CONFIG = "[turns]\nretry_delay = 0.1\nlogin_retry = 0.2\n[sessions]\nmax_warm = {}"
# A message as one to act on. In rebuilt history, its envelope has no message id.
LETTER = re.compile(r'<threadline-(\w+) from="owner" thread="(\w+)" message="[\w-]+">\nMK-(\d+)\b')


def inputs_of(body):
    """All that the model didn't write. A message that joins a turn may be in a tool's result."""

    def texts(message):
        for block in blocks(message):
            yield from texts(block) if block["type"] == "tool_result" else [block.get("text", "")]

    return "\n".join(t for m in body["messages"] if m["role"] != "assistant" for t in texts(m))


class Judge(ModelServer):
    """Checks each conversation that it is sent, and fails one request in twenty."""

    def __init__(self, seed):
        super().__init__()
        self.random, self.lock = random.Random(seed), threading.Condition()
        self.handoffs = defaultdict(set)  # By thread and number.
        self.newest = defaultdict(lambda: -1)
        self.last_read, self.clock = Counter(), itertools.count()
        self.overtakes = {}  # For a steering message, the first number of its burst.
        self.first_interrupt = None  # Its thread and number.
        self.repeated, self.out_of_order, self.forgotten = set(), set(), set()
        self.counts = Counter()

    def answer(self, body):
        if not body.get("tools"):
            return super().answer(body)
        with self.lock:
            last = self.read(inputs_of(body))
            luck, pause = self.random.random(), self.random.uniform(0, 0.2)
            status = self.random.choice([429, 500, 529, 529, 401]) if luck < 0.05 else None
            self.counts.update(requests=1, api_errors=bool(status))
            self.lock.notify_all()
            # The other interrupts race their turns. Under load, every one of them can come late.
            if (first := self.first_interrupt) and last.split()[0] == first[0]:
                self.lock.wait_for(lambda: self.handoffs[first], timeout=150)
        turn, tools_run = newest_turn(body["messages"])
        slow = SLOW in turn and not tools_run
        time.sleep(pause + 0.2 * slow)  # So that kills and steering land in the middle of turns.
        if slow or (luck > 0.8 and not tools_run):
            call = {"name": "Read", "input": {"file_path": "notes.txt"}}
            return {"type": "tool_use", "id": f"toolu_{os.urandom(8).hex()}", **call}
        return status or {"type": "text", "text": f"Done up to {last}"}

    def expect_interrupt(self, thread, number):
        """The turn before the run's first interrupt gets no answer until that has come."""
        with self.lock:
            self.first_interrupt = self.first_interrupt or (thread, number)

    def read(self, inputs):
        letters = [(handoff, thread, int(n)) for handoff, thread, n in LETTER.findall(inputs)]
        before, number, here = -1, -1, set()
        for handoff, thread, number in letters:
            first_time = not self.handoffs[thread, number]
            if number in here:
                self.repeated.add((thread, number))
            elif number < before or (first_time and number < self.newest[thread]):
                self.out_of_order.add((thread, number))
            self.handoffs[thread, number].add(handoff)
            before = max(before, self.overtakes.get((thread, number), number))
            self.newest[thread] = max(self.newest[thread], before)
            here.add(number)
            self.last_read[thread, number] = next(self.clock)
        if "session was lost" not in inputs:
            known = (n for n in range(before) if self.handoffs[thread, n])
            self.forgotten |= {(thread, n) for n in known if n not in here}
        return f"{thread} {number}"


class Soak:
    def __init__(self, world, messages, kills, seed, max_warm):
        self.world, self.each, self.seed = world, messages // len(KINDS), seed
        self.total, self.random = self.each * len(KINDS), random.Random(seed)
        self.due = sorted(self.random.randrange(self.total * 9 // 10) for _ in range(kills))
        self.receipts, self.steered, self.kills, self.memory = {}, {}, Counter(), []
        (world.folder / "notes.txt").write_text("Notes")
        world.configure(CONFIG.format(max_warm))
        for kind in set(KINDS):
            world.agent(kind, name=kind)

    def run(self):
        started = time.monotonic()
        with ThreadPoolExecutor(len(KINDS)) as pool:
            senders = [pool.submit(self.converse, n, kind) for n, kind in enumerate(KINDS)]
            self.wreck(lambda: all(sender.done() for sender in senders))
        for sender in senders:
            sender.result()
        self.measure()
        return {**self.verdict(), "seconds": round(time.monotonic() - started)}

    def converse(self, index, kind):
        client, thread, sent = self.world.client, f"t{index}", 0
        chance = random.Random(f"{self.seed} {index}")
        while sent < self.each:
            burst = range(sent, sent := min(self.each, sent + chance.randint(1, 6)))
            how = chance.choice(STEERING) if len(burst) > 1 else None
            plain = burst[:-1] if how else burst
            rest = f" {SLOW}" if how else ""
            if how == "interrupt":
                self.world.model.expect_interrupt(thread, burst[-1])
            ids = [client.send(kind, f"MK-{n}{rest}", thread=thread)["id"] for n in plain]
            if how:
                self.world.model.overtakes[thread, burst[-1]] = burst[0]
                self.steered[thread, burst[-1]] = how
                self.wait_for_turn(ids[0])
                ids.append(client.send(kind, f"MK-{burst[-1]}", thread=thread, **{how: True})["id"])
            for number, message in zip(burst, ids, strict=True):
                self.receipts[thread, number] = client.wait(message, timeout=150)

    def wait_for_turn(self, message):
        def begun():
            return self.world.client.receipt(message)["state"] not in ("queued", "sent")

        until(begun, "the turn to begin", 150)

    def wreck(self, over):
        for count, at in enumerate(self.due):
            until(lambda at=at: len(self.receipts) >= at or over(), "progress", 600)
            # One daemon lives through the second half, so that its memory can be watched.
            early = len(self.receipts) < self.total // 2
            if not early:
                self.measure()
            victims = ["daemon", "daemon", "agent", "tmux"] if early else ["agent"] * 4 + ["tmux"]
            time.sleep(self.random.uniform(0, 0.3))
            victim = victims[count % len(victims)]
            until(lambda victim=victim: self.kill(victim) or over(), f"a {victim} to kill")

    def on_its_last_try(self):
        """One more death would fail that turn's messages, as it is meant to."""
        sql = "SELECT 1 FROM resume_entries WHERE json_extract(work, '$.turn.crashes') >= ?"
        with closing(sqlite3.connect(self.world.home / "threadline.db")) as db:
            return db.execute(sql, [CRASH_TRIES]).fetchone()

    def kill(self, victim):
        with suppress(psutil.Error):
            if (found := self.find(victim)) and not self.on_its_last_try():
                self.random.choice(found).kill()
                self.kills[victim] += 1
                return True
        return False

    def find(self, victim):
        def is_one(process):
            words = process.cmdline()
            return {
                "daemon": "threadline.daemon" in words,
                "agent": "--session-id" in words or "--resume" in words,
                "tmux": "new-session" in words and process.pid == os.getsid(process.pid),
            }[victim]

        with suppress(psutil.Error, OSError):
            return list(filter(is_one, self.world.processes()))
        return []

    def measure(self):
        daemon = psutil.Process(self.world.client.start_daemon()["pid"])
        sample = len(self.receipts), round(daemon.memory_info().rss / 1e6, 1), daemon.num_fds()
        self.memory.append(sample)

    def interruptible(self):
        first = self.world.model.overtakes
        interrupts = [key for key, how in self.steered.items() if how == "interrupt"]
        return {
            (thread, n) for thread, last in interrupts for n in range(first[thread, last], last)
        }

    def verdict(self):
        judge, receipts = self.world.model, self.receipts
        stopped = {key for key, receipt in receipts.items() if receipt["state"] == "cancelled"}
        as_read = sorted(receipts, key=lambda key: judge.last_read[key])
        last_of_turn = {receipts[key]["turn"]: key for key in as_read}
        wrong = [
            key
            for key, receipt in receipts.items()
            if receipt["reply"]
            not in (None, "Done up to {} {}".format(*last_of_turn[receipt["turn"]]))
        ]
        return {
            "faults": {
                "lost": [key for key in receipts if not judge.handoffs[key] and key not in stopped],
                "repeated": sorted(judge.repeated),
                "out of order": sorted(judge.out_of_order),
                "silently forgotten": sorted(judge.forgotten - stopped),
                "wrong answer": wrong,
                "cancelled with no interrupt": sorted(stopped - self.interruptible()),
            },
            "states": Counter(
                r["state"] + (f" ({r['error']['code']})" if r["error"] else "")
                for r in receipts.values()
            ),
            "steering": Counter(self.steered.values()),
            "joined": sum(receipt["joined"] for receipt in receipts.values()),
            "given again to a session that had lost it": sum(
                len(handoffs) > 1 for handoffs in judge.handoffs.values()
            ),
            "history rebuilt": sum(receipt["history_rebuilt"] for receipt in receipts.values()),
            "turns": len(last_of_turn),
            "model": judge.counts,
            "kills": self.kills,
            "daemon (messages done, MB, open files)": [
                self.memory[index] for index in (0, len(self.memory) // 2, -1)
            ],
        }


@click.command()
@click.option("--messages", default=10_000)
@click.option("--kills", default=240)
@click.option("--seed", default=1)
def main(messages, kills, seed):
    world = World(Judge(seed))
    try:
        with mock.patch.dict(os.environ, world.env, clear=True):
            report = Soak(world, messages, kills, seed, max_warm=8).run()
        report["errors logged"] = sum(
            log.read_text().count(" ERROR ") for log in world.home.glob("daemon.log*")
        )
    finally:
        world.close()
    for name, value in report.items():
        click.echo(f"{name}: {json.dumps(value)}")
    raise SystemExit(any(report["faults"].values()))


if __name__ == "__main__":
    main()
