"""The limit on open files. The daemon raises its own, and agents get the user's back."""

import resource
from contextlib import suppress

TARGET_LIMIT = 10240  # The most that every version of macOS grants.


def limit() -> int:
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return TARGET_LIMIT if soft == resource.RLIM_INFINITY else soft


_INHERITED = limit()


def users_limit() -> int:
    """The limit that this process had before it raised it."""
    return _INHERITED


def raise_limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    wanted = TARGET_LIMIT if hard == resource.RLIM_INFINITY else min(TARGET_LIMIT, hard)
    if wanted > limit():
        _set_soft_limit(wanted)


def restore_limit() -> None:
    _set_soft_limit(users_limit())


def _set_soft_limit(soft: int) -> None:
    with suppress(ValueError, OSError):  # The system may allow less than its hard limit says.
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
