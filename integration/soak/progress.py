"""How far a soak is, for the threads that wait on that."""

import threading


class Progress:
    def __init__(self, done):
        self.done, self.over = done, False  # `done` counts the messages that have ended.
        self._changed = threading.Condition()

    def add(self, messages):
        with self._changed:
            self.done += messages
            self._changed.notify_all()

    def end(self):
        """The soak is complete, or has failed, or was interrupted."""
        with self._changed:
            self.over = True
            self._changed.notify_all()

    def reaches(self, count):
        """Waits for that many messages. Returns False if the soak is over first."""
        with self._changed:
            self._changed.wait_for(lambda: self.done >= count or self.over)
            return self.done >= count
