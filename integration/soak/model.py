"""The model of a soak on real agents. It logs each request, and fails one in twenty."""

import json
import operator
import os
import random
import re
import threading
import time
from contextlib import suppress
from itertools import takewhile

from integration import acp, codex
from integration.model_server import DIRECTIVE, ModelServer, blocks, newest_turn
from integration.replies import subscription_limit, tool_call
from integration.sandbox import tool
from integration.soak.evidence import dependencies_in
from integration.soak.plan import SLOW, WRITE

# A message as one to act on. In rebuilt history, its envelope has no message id.
MESSAGE = re.compile(
    r'<threadline-(\w+) from="owner" thread="(\w+)" message="[\w-]+">\nMK-(\d+)\b(.*)'
)
LOSS = re.compile(r'<threadline-(\w+) from="threadline">\nPart or all of this thread')
LIMIT_SECONDS = 6


def inputs_of(body):
    """All that the model didn't write. A message that joins a turn may be in a tool's result."""

    def texts(message):
        for block in blocks(message):
            yield from texts(block) if block["type"] == "tool_result" else [block.get("text", "")]

    return "\n".join(t for m in body["messages"] if m["role"] != "assistant" for t in texts(m))


def line_of(thread, number):
    """The file that a message has its agent add a line to, and that line.

    With a file for each message, the repository would keep growing, and each snapshot with it.
    """
    return f"{thread}.txt", str(number)


class LoggingModel(ModelServer):
    """Each answer has a random tag, so a receipt's reply names the request that it came from."""

    def __init__(self, plan, log):
        super().__init__()
        self._plan, self._log = plan, log
        self._chance, self._lock = random.Random(), threading.Condition()
        self._conversations = {}  # By thread, as last logged.
        self._refusals = 0  # Still to come, of a usage limit.
        self._first_interrupt = None  # Its thread and number.
        self._interrupted = any(log)  # After a restart, that message may be long past.
        self.worktree_of = None  # Gives the path of a thread's worktree.

    def reach_usage_limit(self):
        with self._lock:
            self._refusals = 3

    def expect_interrupt(self, thread, number):
        """The turn before the soak's first interrupt gets no answer until that has come.

        The other interrupts race their turns. Under load, every one of them can come late.
        """
        with self._lock:
            self._first_interrupt = self._first_interrupt or (thread, number)

    def answer(self, body):
        inputs = inputs_of(body)
        if not (body.get("tools") and (found := MESSAGE.findall(inputs))):
            return super().answer(body)
        thread, last = found[-1][1], int(found[-1][2])
        turn, tools_run = newest_turn(body["messages"])
        slow = SLOW in turn and not tools_run
        answer = self._refusal() or self._call(thread, found, slow, tools_run)
        text = None if answer else f"Done up to {thread} {last} #{os.urandom(4).hex()}"
        with self._lock:
            self._note(thread, found, inputs, text, getattr(answer, "status", answer))
            self._wait_for_interrupt(thread, found)
        # So that kills and steering land in the middle of turns.
        time.sleep(self._chance.uniform(0, 0.2) + 0.2 * slow)
        return answer or {"type": "text", "text": text}

    def _refusal(self):
        with self._lock:
            if self._refusals:
                self._refusals -= 1
                return subscription_limit(time.time() + LIMIT_SECONDS)
        failing = self._chance.random() < 0.05
        return self._chance.choice([429, 500, 529, 529, 401]) if failing else None

    def _call(self, thread, found, slow, tools_run):
        """A line is written again until it is there, since the disk may have been full."""
        agent = self._plan.agent(thread)
        wanted = [line_of(thread, number) for _, _, number, rest in found[-6:] if WRITE in rest]
        if missing := [one for one in wanted if not self._is_written(thread, *one)]:
            command = "; ".join(f"echo {line} >> {name}" for name, line in missing)
            shells = {"codex": codex.run, "goose": acp.PROGRAMS["goose"].run}
            directive = shells[agent](command) if agent in shells else tool("Bash", command=command)
        elif slow or (self._chance.random() < 0.2 and not tools_run):
            cheap = {"codex": codex.script("text(1)"), "goose": acp.PROGRAMS["goose"].run("true")}
            directive = cheap.get(agent) or tool("Read", file_path="notes.txt")
        else:
            return None
        name, _, arguments = DIRECTIVE.findall(directive)[0][1].partition(" ")
        return tool_call(name, **json.loads(arguments))

    def _is_written(self, thread, name, line):
        with suppress(OSError):
            return line in (self.worktree_of(thread) / name).read_text().splitlines()
        return False

    def _note(self, thread, found, inputs, text, refusal):
        """A conversation is logged as what it keeps of the last one, and what it adds."""
        now = [[input_id, int(number)] for input_id, _, number, _ in found]
        before, self._conversations[thread] = self._conversations.get(thread, []), now
        kept = len([*takewhile(bool, map(operator.eq, before, now))])
        self._log.add(
            thread=thread,
            kept=kept,
            added=now[kept:],
            at=time.time(),
            told_of_loss=LOSS.findall(inputs),
            dependencies=dependencies_in(inputs)[-2:],
            answer=text,
            status=refusal if isinstance(refusal, int) else 200,
        )

    def _wait_for_interrupt(self, thread, found):
        if (first := self._first_interrupt) and thread == first[0]:
            self._interrupted |= any(int(number) == first[1] for _, _, number, _ in found)
            self._lock.notify_all()
            self._lock.wait_for(lambda: self._interrupted, timeout=150)
