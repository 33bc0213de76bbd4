"""An event loop with a virtual clock, which a test runs a little at a time."""

import asyncio

from threadline.daemon.logs import log_loop_error

START = 1_800_000_000.0  # Unix time.
LONGEST_WAIT = 6 * 3600  # Virtual seconds.


class VirtualLoop(asyncio.SelectorEventLoop):
    """Time moves only when nothing else can happen, and then jumps to the next timer."""

    def __init__(self):
        super().__init__()
        self._now, self._children = 0.0, []
        self.set_exception_handler(log_loop_error)  # As the daemon does.

    def time(self):
        return self._now

    def unix_time(self):
        return START + self._now

    def run_in_executor(self, executor, function, *arguments):
        """On the loop itself, so that the order of events is the same on every run."""

        async def run():
            return function(*arguments)

        return self.create_task(run())

    async def subprocess_exec(self, *arguments, **options):
        transport, protocol = await super().subprocess_exec(*arguments, **options)
        self._children.append(transport)
        return transport, protocol

    async def subprocess_shell(self, *arguments, **options):
        transport, protocol = await super().subprocess_shell(*arguments, **options)
        self._children.append(transport)
        return transport, protocol

    def step(self):
        """Runs the callbacks that are ready now."""
        self.call_soon(self.stop)
        self.run_forever()

    def settle(self):
        """Runs until nothing can happen without time passing. Real programs, such as git, end."""
        self.step()
        while self._ready or not all(child.is_closing() for child in self._children):
            if not self._ready:
                self._selector.select(1)
            self.step()
        self._children.clear()

    def until(self, condition, what="the condition", seconds=LONGEST_WAIT):
        deadline = self._now + seconds
        while not (value := self.settle() or condition()):
            assert self._now < deadline, f"gave up waiting for {what}"
            self._jump(deadline)
        return value

    def advance(self, seconds):
        end = self._now + seconds
        self.until(lambda: self._now >= end, seconds=seconds)

    def suspend(self, seconds):
        """Lets time pass with nothing running, as on a laptop that sleeps."""
        self._now += seconds

    def _jump(self, deadline):
        timers = [timer.when() for timer in self._scheduled if not timer.cancelled()]
        # A real clock always moves on a little, and some waits depend on that.
        self._now = max(min([deadline, *timers]), self._now) + 1e-6
