"""Bounds the time that someone else's text can hold up the daemon for."""

import signal
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

SECONDS = 0.4  # Of the processor's time, so that a busy machine changes no result.


class _Spent(BaseException):
    """Not an Exception, which a library might catch."""


def _spent(*_: object) -> None:
    raise _Spent


def within_budget(work: Callable[[], T]) -> T | None:
    """Only a signal stops a regular expression that has run away."""
    signal.signal(signal.SIGVTALRM, _spent)
    try:
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
            return work()
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except _Spent:
        return None
