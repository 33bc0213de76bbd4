"""The cap on warm sessions: first come, first served, and the longest idle makes room."""

from itertools import islice


class Slots:
    def __init__(self, cap: int) -> None:
        self.cap = cap
        self._idle: dict[str, bool] = {}  # The holders, least recently used first.
        self._waiting: dict[str, None] = {}

    def take(self, thread: str) -> bool:
        """Whether the thread has a slot. If not, it is in line for one."""
        if thread not in self._idle:
            self._waiting.setdefault(thread)
            if thread not in self.admitted():
                return False
            self.hold(thread, idle=False)
        return True

    def hold(self, thread: str, *, idle: bool) -> None:
        """Notes a running session, whatever the cap."""
        self._waiting.pop(thread, None)
        if self._idle.get(thread) != idle:
            self._idle.pop(thread, None)
            self._idle[thread] = idle

    def release(self, thread: str) -> None:
        self._idle.pop(thread, None)
        self._waiting.pop(thread, None)

    def admitted(self) -> list[str]:
        """Those in line for whom there is room now."""
        return list(islice(self._waiting, max(0, self.cap - len(self._idle))))

    def evicted(self) -> list[str]:
        """The idle holders whose slots are needed."""
        needed = len(self._idle) + len(self._waiting) - self.cap
        return [thread for thread, idle in self._idle.items() if idle][: max(0, needed)]
