"""Bounds the processor time that someone else's text or pattern can take."""

import signal
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_AGAIN = 0.05  # An exception that lands in a finalizer is ignored, so the signal repeats.


class _Spent(BaseException):
    """Not an Exception, which a library might catch."""


def within_budget(work: Callable[[], T], seconds: float = 0.4) -> T | None:
    """Only a signal stops a regular expression that has run away, and only on the main thread.

    The seconds are the processor's, so that a busy machine changes no result.
    """
    working = True

    def spent(*_: object) -> None:
        if working:
            raise _Spent

    signal.signal(signal.SIGPROF, spent)
    try:
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds, _AGAIN)
            return work()
        finally:
            working = False
            signal.setitimer(signal.ITIMER_PROF, 0)
    except _Spent:
        return None
