"""Makes large imports cheaper."""

import asyncio
import gc
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@contextmanager
def collector_paused() -> Iterator[None]:
    """What imports build is there to stay. Searching it for garbage takes a fifth of their time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


async def import_in_thread(module: str) -> None:
    """Imports a large module while the event loop goes on."""
    await asyncio.to_thread(_import, module)


@cache
def _import(module: str) -> None:
    with collector_paused():
        importlib.import_module(module)
