"""Limits the CPU time that untrusted text or an untrusted pattern can take."""

import signal
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_REPEAT_INTERVAL = 0.05  # An exception that lands in a finalizer is ignored, so the signal repeats.


class _BudgetExceeded(BaseException):
    """Interrupts the work. It isn't an `Exception`, which a library might catch."""


def within_budget(work: Callable[[], T], seconds: float = 0.4) -> T | None:
    """Returns the result of `work`, or None after `seconds` of CPU time, whatever the load.

    Call this on the main thread: only a signal stops a runaway regular expression.
    """
    working = True

    def interrupt(*_: object) -> None:
        if working:
            raise _BudgetExceeded

    signal.signal(signal.SIGPROF, interrupt)
    try:
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds, _REPEAT_INTERVAL)
            return work()
        finally:
            working = False
            signal.setitimer(signal.ITIMER_PROF, 0)
    except _BudgetExceeded:
        return None
