"""Usage limits. A limit belongs to an account, so all threads on that account wait together."""

import asyncio
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel, TypeAdapter

from threadline.core.actions import Hold
from threadline.core.errors import UsageError
from threadline.core.models import Profile, Reason, Thread
from threadline.core.session_events import UsageLimit
from threadline.core.text import one_line
from threadline.harness.registry import Harnesses
from threadline.store.database import Clock
from threadline.store.store import Store

SETTING = "usage_limits"
OVERDUE_INTERVAL = 60  # Seconds between tries, if the API still refuses after the reset.

_CHOOSES_ACCOUNT = re.compile(r"KEY|TOKEN|BASE_URL|PROFILE|PROJECT|_USE_")


class Pause(BaseModel):
    """One account's wait for its limit to reset."""

    credentials: str  # A digest.
    config_dir: str | None  # Where the harness keeps its login.
    model_only: bool
    model: str | None
    until: float
    message: str
    thread: str  # The first to run into the limit.


_PAUSES = TypeAdapter(list[Pause])


@dataclass
class Accounts:
    """Stores which accounts are paused, and finds the pause that applies to a thread."""

    _store: Store
    _clock: Clock
    _harnesses: Harnesses

    async def hold(self, thread: Thread, config_dir: str | None) -> Hold | None:
        if config_dir is None and self.pauses():  # The thread has never had a session.
            harness = self._harnesses[thread.profile.harness]
            env = self._harnesses.environment(thread.profile)
            config_dir = await asyncio.to_thread(harness.config_dir, env, thread.present_folder)
        for pause in self._covering(thread.profile, config_dir):
            reason = Reason(code="usage_limit", message=pause.message)
            return Hold(reason, pause.until, repeat=pause.thread != thread.id)
        return None

    def pause(self, thread: Thread, config_dir: str | None, limit: UsageLimit, said: str) -> None:
        now, known = self._clock(), self._covering(thread.profile, config_dir)
        until = limit.resets_at if limit.resets_at > now else now + OVERDUE_INTERVAL
        time = datetime.fromtimestamp(until).astimezone().strftime("%Y-%m-%d %H:%M %Z")
        pause = Pause(
            credentials=self._credentials(thread.profile),
            config_dir=config_dir,
            model_only=limit.model_only,
            model=thread.profile.model,
            until=until,
            message=f"{one_line(said, 200).rstrip('.')}. The account's threads wait until {time}.",
            thread=known[0].thread if known else thread.id,
        )
        self._replace(known, [pause])

    def unpause(self, thread: Thread, config_dir: str | None) -> bool:
        """Ends the pause ahead of time. Returns whether the account was paused."""
        if known := self._covering(thread.profile, config_dir):
            self._replace(known, [])
        return bool(known)

    def pauses(self) -> list[Pause]:
        pauses = _PAUSES.validate_json(self._store.settings.get(SETTING) or "[]")
        return [pause for pause in pauses if pause.until > self._clock()]

    def _covering(self, profile: Profile, config_dir: str | None) -> list[Pause]:
        return [
            pause
            for pause in self.pauses()
            if (pause.credentials, pause.config_dir) == (self._credentials(profile), config_dir)
            and (not pause.model_only or pause.model == profile.model)
        ]

    def _replace(self, old: list[Pause], new: list[Pause]) -> None:
        kept = [pause for pause in self.pauses() if pause not in old]
        self._store.settings.save(SETTING, _PAUSES.dump_json(kept + new).decode())

    def _credentials(self, profile: Profile) -> str:
        """A digest of the account. If unsure, digests differ: each thread then finds the limit."""
        env = self._harnesses.environment(profile)
        facts: list[object] = [profile.harness]
        facts += sorted(item for item in env.items() if _CHOOSES_ACCOUNT.search(item[0]))
        with suppress(UsageError):  # The launch will report settings that can't be read.
            facts.append(self._harnesses[profile.harness].login_settings(profile))
        return hashlib.sha256(ascii(facts).encode()).hexdigest()
