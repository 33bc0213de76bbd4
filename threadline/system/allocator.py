"""Has glibc give freed memory back to the system. With another C library, this does nothing.

Glibc keeps the pages of what was freed, in an arena for each thread. A daemon that has once read a
long transcript would stay that much larger for good, and once more for each thread.
"""

import asyncio
import gc
from contextlib import suppress

TRIM_INTERVAL = 10
_M_ARENA_MAX = -8


def use_one_arena() -> None:
    """Call this before any thread starts. `trim` can't shorten the arenas of other threads."""
    _call("mallopt", _M_ARENA_MAX, 1)


def trim() -> bool:
    """Returns whether this C library can trim at all."""
    return _call("malloc_trim", 0)


async def keep_trimming() -> None:
    while trim():
        await asyncio.sleep(TRIM_INTERVAL)
        gc.collect()  # Python does so rarely, and keeps the pages that the garbage has filled.


def _call(function: str, *arguments: int) -> bool:
    """Returns whether the function exists."""
    with suppress(ImportError, OSError, AttributeError):  # Python may be built without libffi.
        import ctypes

        getattr(ctypes.pythonapi, function)(*arguments)
        return True
    return False
