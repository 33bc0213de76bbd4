"""Has the C library give freed memory back to the system.

Glibc keeps the pages of what was freed, in each thread's arena. A daemon that has once read a long
transcript would stay that much larger for good.
"""

import asyncio
from contextlib import suppress

TRIM_INTERVAL = 10


def trim() -> bool:
    """Returns False where there is no such call, as with macOS and musl."""
    with suppress(ImportError, OSError, AttributeError):  # Python may be built without libffi.
        import ctypes

        ctypes.pythonapi.malloc_trim(0)
        return True
    return False


async def keep_trimming() -> None:
    while trim():
        await asyncio.sleep(TRIM_INTERVAL)
