"""The cap on headless processes (sessions.max_warm)."""

from itertools import islice
from typing import Literal

SlotNeed = Literal["none", "wanted", "busy", "idle"]


class Slots:
    """Gives slots out in the order asked for. The session that is idle longest makes room."""

    def __init__(self, cap: int) -> None:
        self.cap = cap
        self._idle: dict[str, bool] = {}  # The holders, least recently used first.
        self._waiting: dict[str, None] = {}

    def request(self, thread: str, need: SlotNeed) -> bool:
        """Notes the thread's need. Returns whether the thread may start or keep its process."""
        if need == "none":
            self._idle.pop(thread, None)
        elif need == "wanted" and thread not in self._idle:
            self._waiting.setdefault(thread)
            if thread not in self.admitted():
                return False
        self._waiting.pop(thread, None)
        if need != "none" and self._idle.get(thread) != (need == "idle"):
            self._idle.pop(thread, None)
            self._idle[thread] = need == "idle"
        return thread not in self.evicted()

    def admitted(self) -> list[str]:
        """The waiting threads for which there is room now."""
        return list(islice(self._waiting, max(0, self.cap - len(self._idle))))

    def evicted(self) -> list[str]:
        """The idle holders whose slots are needed."""
        needed = len(self._idle) + len(self._waiting) - self.cap
        return [thread for thread, idle in self._idle.items() if idle][: max(0, needed)]
