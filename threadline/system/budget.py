"""Bounds the processor time that someone else's text or pattern can take."""

import signal
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_REPEAT_INTERVAL = 0.05  # An exception that lands in a finalizer is ignored, so the signal repeats.


class _BudgetExceeded(BaseException):
    """Not an Exception, which a library might catch."""


def within_budget(work: Callable[[], T], seconds: float = 0.4) -> T | None:
    """Only a signal stops a regular expression that has run away, and only on the main thread.

    The seconds are the processor's, so that a busy machine changes no result.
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
