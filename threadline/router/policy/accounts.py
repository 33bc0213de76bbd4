"""Usage limits. A limit belongs to an account, so all threads on that account wait together."""

import asyncio
import hashlib
import re
import time
from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel, TypeAdapter

from threadline.core.errors import UsageError
from threadline.core.events import UsageLimit
from threadline.core.models import Profile, Reason, Thread
from threadline.core.text import one_line
from threadline.harness.registry import environment_for, harness_named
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

    @property
    def reason(self) -> Reason:
        return Reason(code="usage_limit", message=self.message)

    def covers(self, profile: Profile, config_dir: str | None) -> bool:
        account = _credentials(profile), config_dir
        same_model = not self.model_only or self.model == profile.model
        return same_model and account == (self.credentials, self.config_dir)


_PAUSES = TypeAdapter(list[Pause])


async def find_pause(store: Store, thread: Thread, config_dir: str | None) -> Pause | None:
    if not (pauses := _current(store)):
        return None
    profile = thread.profile
    if config_dir is None:  # The thread has never had a session.
        harness, env = harness_named(profile.harness), environment_for(profile)
        config_dir = await asyncio.to_thread(harness.config_dir, env, thread.present_folder)
    return next((pause for pause in pauses if pause.covers(profile, config_dir)), None)


def begin_pause(
    store: Store, thread: Thread, config_dir: str | None, limit: UsageLimit, said: str
) -> None:
    now, pauses = time.time(), _current(store)
    until = limit.resets_at if limit.resets_at > now else now + OVERDUE_INTERVAL
    moment = datetime.fromtimestamp(until).astimezone().strftime("%Y-%m-%d %H:%M %Z")
    known = [pause for pause in pauses if pause.covers(thread.profile, config_dir)]
    pause = Pause(
        credentials=_credentials(thread.profile),
        config_dir=config_dir,
        model_only=limit.model_only,
        model=thread.profile.model,
        until=until,
        message=f"{one_line(said, 200).rstrip('.')}. The account's threads wait until {moment}.",
        thread=known[0].thread if known else thread.id,
    )
    _save(store, [*(other for other in pauses if other not in known), pause])


def end_pause(store: Store, thread: Thread, config_dir: str | None) -> bool:
    """The account works again ahead of time. Returns whether the account was paused."""
    pauses = _current(store)
    others = [pause for pause in pauses if not pause.covers(thread.profile, config_dir)]
    if others != pauses:
        _save(store, others)
    return others != pauses


def _current(store: Store) -> list[Pause]:
    pauses = _PAUSES.validate_json(store.setting(SETTING) or "[]")
    return [pause for pause in pauses if pause.until > time.time()]


def _save(store: Store, pauses: list[Pause]) -> None:
    store.save_setting(SETTING, _PAUSES.dump_json(pauses).decode())


def _credentials(profile: Profile) -> str:
    """In doubt, two profiles differ: each then only has to find the limit for itself."""
    env = environment_for(profile)
    facts: list[object] = [profile.harness]
    facts += sorted(item for item in env.items() if _CHOOSES_ACCOUNT.search(item[0]))
    with suppress(UsageError):  # The launch will report settings that can't be read.
        facts.append(harness_named(profile.harness).login_settings(profile))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
