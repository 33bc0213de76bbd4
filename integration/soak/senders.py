"""Sends the plan's bursts as a user would, and records their receipts and merges.

Each message has an id of the soak's. So a burst that a restart has cut short is simply sent again.
"""

import time
from collections import Counter, deque
from contextlib import suppress
from datetime import datetime

from integration.sandbox import until
from threadline.client import ThreadlineError, WaitTimeout
from threadline.core.states import FINAL, MERGE_ENDINGS

STUCK = 600  # Seconds. Then the soak ends, and says what it was waiting for.
MERGE_TRIES = 20


class Over(Exception):
    """Another thread has ended the soak."""


def brief(receipt):
    """What the judge and the report need of a final receipt."""
    names = "id", "state", "reply", "turn", "joined", "history_rebuilt"
    times = (datetime.fromisoformat(receipt[one]) for one in ("created_at", "updated_at"))
    return {
        **{name: receipt[name] for name in names},
        "error": receipt["error"] and receipt["error"]["code"],
        **dict(zip(("from", "until"), (one.timestamp() for one in times), strict=True)),
    }


class Senders:
    """Call `run` from several threads. Each takes the thread that has waited longest."""

    def __init__(self, world, plan, record, progress):
        self._world, self._client, self._plan = world, world.client, plan
        self._record, self._progress = record, progress
        ended = {(one["thread"], one["first"]) for one in record.bursts}
        left = (
            deque(one for one in plan.bursts(thread) if (thread, one.numbers[0]) not in ended)
            for thread in plan.names
        )
        self._line = deque(sorted(filter(None, left), key=lambda bursts: bursts[0].numbers[0]))
        self._after = {(one["thread"], one["number"]): one["id"] for one in record.dependencies}
        self._merges = {(one["thread"], one["number"]): one for one in record.merges}
        self._latest = {}  # By thread, the newest message that no interrupt will cancel.

    def run(self):
        while bursts := self._next_in_line():
            enough = bursts[0].numbers[0] + self._plan.visit
            while bursts and bursts[0].numbers[0] < enough:
                self._converse(bursts.popleft())
            if bursts:
                self._line.append(bursts)

    def _next_in_line(self):
        with suppress(IndexError):
            return self._line.popleft()
        return None

    def _converse(self, burst):
        thread, (*plain, last), seen = burst.thread, burst.numbers, Counter()
        if burst.last == "interrupt":
            self._world.model.expect_interrupt(thread, last)
        ids = [self._send(burst, number, seen) for number in plain]
        options = {}
        if burst.steers:
            self._wait_for_turn(ids[0], seen)
            options = {burst.last: True}
        elif burst.last == "after":
            options = {"after": self._dependency(thread, last)}
        ids.append(self._send(burst, last, seen, **options))
        if burst.last != "interrupt":
            self._latest.pop(thread, None)
            self._latest[thread] = ids[-1]
        # The last first, since reading an ended message costs the daemon less than a wait.
        receipts = [brief(self._final(ids[-1], seen))]
        receipts[:0] = [brief(self._ended(one, seen) or self._final(one, seen)) for one in ids[:-1]]
        if burst.merged:
            self._merge(thread, last, seen)
        self._record.bursts.add(
            thread=thread, first=burst.numbers[0], receipts=receipts, seen=seen, at=time.time()
        )
        self._progress.add(len(ids))

    def _send(self, burst, number, seen, **options):
        thread = burst.thread
        options |= {"thread": thread, "id": f"{thread}-{number}"}
        options["worktree"] = burst.writes and number == 0
        agent, text = self._plan.agent(thread), burst.text(number)
        return self._ask(seen, self._client.send, agent, text, **options)["id"]

    def _dependency(self, thread, number):
        """The newest message of another thread, which has seldom ended yet."""
        if (thread, number) not in self._after:
            others = [one for name, one in self._latest.copy().items() if name != thread]
            self._after[thread, number] = chosen = others[-1] if others else None
            self._record.dependencies.add(thread=thread, number=number, id=chosen)
        return list(filter(None, [self._after[thread, number]]))

    def _wait_for_turn(self, message, seen):
        def begun():
            return self._ask(seen, self._client.receipt, message)["state"] not in ("queued", "sent")

        until(begun, f"the turn of {message} to begin", STUCK)

    def _ended(self, message, seen):
        receipt = self._ask(seen, self._client.receipt, message)
        return receipt if receipt["state"] in FINAL else None

    def _final(self, message, seen):
        reasons, started = set(), time.monotonic()

        def note(receipt, _):
            reasons.update([receipt["waiting_on"]["code"]] if receipt["waiting_on"] else [])

        while True:
            try:  # In short waits, so that the end of the soak is noticed.
                receipt = self._ask(seen, self._client.wait, message, 5, note)
            except WaitTimeout as error:
                assert time.monotonic() - started < STUCK, f"stuck: {error.receipt}"
            else:
                seen.update(f"waited on {code}" for code in reasons)
                return receipt

    def _merge(self, thread, number, seen):
        """A merge that fails, as on a full disk, is asked for again. The judge sees each try."""
        merge = self._merges.get((thread, number), {"state": None, "tries": 0})
        while merge["state"] != "merged" and (tries := merge["tries"] + 1) <= MERGE_TRIES:
            subject = f"Merge {thread} up to {number}, try {tries}"
            self._ask(seen, self._client.merge, thread, message=subject, wait=False)
            ended = until(lambda: self._ended_merge(thread, seen), f"{subject} to end", STUCK)
            merge = {"thread": thread, "number": number, "subject": subject, "tries": tries}
            merge |= {name: ended[name] for name in ("state", "commit", "error")}
            self._record.merges.add(**merge)
            until(lambda: not (self._world.home / "filler").exists(), "room on the disk")

    def _ended_merge(self, thread, seen):
        listed = self._ask(seen, self._client.threads, search=thread)
        [merge] = (one["merge"] for one in listed if one["name"] == thread)
        return merge if merge["state"] in MERGE_ENDINGS else None

    def _ask(self, seen, request, *arguments, **options):
        """Makes a request, and makes it again for as long as a full disk is given as the reason."""

        def answered():
            if self._progress.over:
                raise Over
            try:
                return [request(*arguments, **options)]
            except ThreadlineError as error:
                if error.code != "disk_full":
                    raise
                seen["refused on a full disk"] = 1
                return None

        return until(answered, "room on the disk", STUCK)[0]
