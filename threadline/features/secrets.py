"""Takes the secrets that Threadline holds out of text that it keeps for people and models."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from threadline.core.models import Profile, Thread
from threadline.router.hub import Hub

MASK = "[secret]"
SHORTEST = 6

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|_PWD|CREDENTIAL|COOKIE|AUTH(?!OR(_|$|ITY))", re.I)
# What we hand out and keep no copy of, and what gives itself away.
_SHAPES = r"tla_[\w-]{43}|(?i:tl1-[a-z2-7]{80,})|sk-ant-[\w-]{20,}"
_URL_PASSWORD = r"://[^\s/:@]{0,200}:([^\s/@]{1,200})@"


class Scrubber:
    """It remembers all that it has seen, since a token may be quoted after its process has gone."""

    def __init__(self, hub: Hub, *, every_value: bool) -> None:
        """With `every_value`, all that was given with --env counts, whatever its name."""
        self._hub, self._every_value = hub, every_value
        self._known: set[str] = set()

    def learn(self, *threads: Thread | None) -> None:
        profiles = [thread.profile for thread in threads if thread]
        for secret in _held(self._hub, profiles, self._every_value):
            lines = (line.strip() for line in secret.splitlines())
            self._known.update(line for line in lines if len(line) >= SHORTEST)

    def __call__(self, text: str) -> str:
        text = re.sub(_SHAPES, MASK, text)
        for secret in sorted(self._known, key=len, reverse=True):
            text = text.replace(secret, MASK)
        return text


def _held(hub: Hub, profiles: list[Profile], every_value: bool) -> Iterator[str]:
    store = hub.store
    yield from _in_environment(os.environ, named_only=True)
    profiles += [agent.profile for agent in store.agents()]
    for controller in hub.pool.launches().values():
        assert controller.entry.launch
        profiles.append(controller.thread.profile)
        yield controller.entry.launch.token
    for profile in profiles:
        yield from _in_environment(profile.env, named_only=profile.personal or not every_value)
    yield (store.setting("ui_token") or "").partition(" ")[2]
    yield store.setting("admission") or ""
    yield from store.credentials()
    with suppress(OSError, ValueError):
        yield Path(hub.home.join("identity.key")).read_text("utf-8-sig")


def _in_environment(env: Mapping[str, str], *, named_only: bool) -> Iterator[str]:
    for name, value in env.items():
        yield from re.findall(_URL_PASSWORD, value)
        if name.upper().endswith("TOKENS") and value.isdigit():
            continue
        if _SECRET_NAME.search(name) or not (named_only or value.startswith("/")):
            yield value
