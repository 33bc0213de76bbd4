"""What a soak sends, and when its troubles are due. The seed fixes both, so every piece agrees."""

import random
from dataclasses import dataclass, replace

# Each thread's agent, in rotation. With "+", the thread works in a worktree, which is merged.
CLAUDE = ("headless", "inbox", "paste", "headless+", "headless", "inbox", "headless")
REAL = (*CLAUDE, "codex", "codex+", "codex", "goose", "goose+")

STEERING = ["now"] * 3 + ["interrupt"]
SLOW = "Take your time."  # Such a turn calls a tool, so that a message has a place to join.
WRITE = "Write it down."  # Such a message has the agent add a line to a file.


@dataclass(frozen=True)
class Burst:
    """Messages that are sent together. The thread's next burst waits until they have ended."""

    thread: str
    numbers: range
    last: str | None  # How the last is sent: "now", "interrupt", "after" or plainly.
    writes: bool
    merged: bool

    @property
    def steers(self):
        """A steering message may overtake its own burst, and no other."""
        return self.last in STEERING

    def text(self, number):
        slow = self.steers and number != self.numbers[-1]
        return " ".join([f"MK-{number}", *[SLOW] * slow, *[WRITE] * self.writes])


@dataclass(frozen=True)
class Plan:
    kinds: tuple[str, ...]
    messages: int
    threads: int
    kills: int
    senders: int  # So many threads are written to at once,
    visit: int  # each for about so many messages before the next has its turn.
    max_warm: int
    usage_limits: int = 0
    full_disks: int = 0
    seed: int = 1

    @property
    def on_programs(self):
        return self.kinds == ("program",)

    @property
    def names(self):
        return [f"t{index}" for index in range(self.threads)]

    def agent(self, thread):
        return self._kind(thread).removesuffix("+")

    def has_worktree(self, thread):
        return self._kind(thread).endswith("+")

    def bursts(self, thread):
        chance, sent = random.Random(f"{self.seed} {thread}"), 0
        share = len(range(int(thread[1:]), self.messages, self.threads))
        ways = [None] * 9 + ["after"] if self.on_programs else [*STEERING, "after", *[None] * 5]
        while sent < share:
            numbers = range(sent, sent := min(share, sent + chance.randint(1, 6)))
            last = chance.choice(ways)
            last = None if last in STEERING and len(numbers) == 1 else last
            merged = self.has_worktree(thread) and (sent == share or chance.random() < 0.25)
            yield Burst(thread, numbers, last, self.has_worktree(thread), merged)

    def troubles(self):
        """Each trouble in order, with the number of ended messages at which it is due."""
        chance = random.Random(self.seed)
        counts = {"kill": self.kills, "usage limit": self.usage_limits}
        kinds = [one for one, count in counts.items() for _ in range(count)]
        kinds += ["full disk"] * self.full_disks
        return sorted((chance.randrange(self.messages * 9 // 10), kind) for kind in kinds)

    def scaled(self, messages):
        """The same plan for a trial, with as many troubles for each message."""
        counts = {name: getattr(self, name) for name in ("kills", "usage_limits", "full_disks")}
        counts = {name: -(-count * messages // self.messages) for name, count in counts.items()}
        threads = max(self.threads * messages // self.messages, self.senders)
        return replace(self, messages=messages, threads=threads, **counts)

    def _kind(self, thread):
        return self.kinds[int(thread[1:]) % len(self.kinds)]


PLANS = {
    "agents": Plan(
        REAL, 20_000, 96, 400, senders=12, visit=70, max_warm=9, usage_limits=40, full_disks=20
    ),
    "programs": Plan(("program",), 200_000, 1000, 2000, senders=8, visit=50, max_warm=16),
}
