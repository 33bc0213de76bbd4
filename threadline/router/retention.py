"""The background jobs that keep the home from growing for ever."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from threadline.router.config_file import CurrentConfig
from threadline.router.extensions import Extensions
from threadline.router.removal import Leftovers, Removal
from threadline.store.database import Clock
from threadline.store.space import DELETIONS
from threadline.store.store import Store

PAUSE = 0.01  # Between two batches. A request takes many rounds of the event loop.
SPACE_INTERVAL = 600
READER_INTERVAL = 5  # While a reader keeps the log, which may hold deleted text.


@dataclass
class Retention:
    """Deletes old steps and events, and gives back the space of whatever has been deleted."""

    _store: Store
    _config: CurrentConfig
    _clock: Clock
    _extensions: Extensions
    _removal: Removal

    async def expire_steps(self) -> None:
        while True:
            await asyncio.sleep(max(min(self._config().steps.keep / 4, 60), 1))
            await _paced(
                self._store.journal.expire_steps(self._clock() - self._config().steps.keep)
            )

    async def prune_journal(self) -> None:
        while True:
            await asyncio.sleep(max(min(self._journal_age() / 4, 3600), 1))
            before = self._clock() - self._journal_age()
            await _paced(self._store.journal.prune(before, self._extensions.needed_events))

    async def give_space_back(self) -> None:
        """Also finishes a deletion that a crash has cut short."""
        space, log_is_empty = self._store.space, True
        while True:
            deleted, deletions = self._store.next_change(DELETIONS), space.deletions()
            for leftovers in deletions.values():
                await self._removal.remove_files(Leftovers.model_validate_json(leftovers))
            if deletions:
                await _paced(space.merge_search_index())
                space.end_deletions(list(deletions))
            if deletions or space.has_spare_room() or not log_is_empty:
                await _paced(space.shrink())
                log_is_empty = space.empty_log()
            with suppress(TimeoutError):
                async with asyncio.timeout(SPACE_INTERVAL if log_is_empty else READER_INTERVAL):
                    await deleted.wait()

    def _journal_age(self) -> float:
        """Steps are events too."""
        return max(self._config().journal.keep, self._config().steps.keep)


async def _paced(batches: Iterator[None]) -> None:
    for _ in batches:
        await asyncio.sleep(PAUSE)
