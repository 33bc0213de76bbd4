"""Takes the secrets that Threadline holds out of text that it keeps for people and models."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from threadline.core.models import Thread
from threadline.router.service import Router

MASK = "[secret]"
SHORTEST = 6

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|_PWD|CREDENTIAL|COOKIE|AUTH(?!OR(_|$|ITY))", re.I)
# Secrets that are known by their form: our A2A tokens and invitations, and API keys.
_SHAPES = r"tla_[\w-]{43}|(?i:tl1-[a-z2-7]{80,})|sk-ant-[\w-]{20,}"
_URL_PASSWORD = r"://[^\s/:@]{0,200}:([^\s/@]{1,200})@"


SecretSource = Callable[[], Iterable[str]]


class Scrubber:
    """Masks secrets in text. It never forgets one, as a token may be quoted after its use."""

    def __init__(self, router: Router, sources: list[SecretSource], *, every_value: bool) -> None:
        """With `every_value`, all that was given with --env counts, whatever its name."""
        self._router, self._sources, self._every_value = router, sources, every_value
        self._known: set[str] = set()

    def learn(self, *threads: Thread | None) -> None:
        for secret in self._held([thread for thread in threads if thread]):
            lines = (line.strip() for line in secret.splitlines())
            self._known.update(line for line in lines if len(line) >= SHORTEST)

    def __call__(self, text: str) -> str:
        text = re.sub(_SHAPES, MASK, text)
        for secret in sorted(self._known, key=len, reverse=True):
            text = text.replace(secret, MASK)
        return text

    def _held(self, threads: list[Thread]) -> Iterator[str]:
        yield from _in_environment(os.environ, named_only=True)
        for thread, launch in self._router.launches():
            threads.append(thread)
            yield launch.token
        profiles = [thread.profile for thread in threads if not thread.remote]
        for profile in profiles + [agent.profile for agent in self._router.store.agents.all()]:
            named_only = profile.personal or not self._every_value
            yield from _in_environment(profile.env, named_only=named_only)
        for source in self._sources:
            yield from source()


def _in_environment(env: Mapping[str, str], *, named_only: bool) -> Iterator[str]:
    for name, value in env.items():
        yield from re.findall(_URL_PASSWORD, value)
        if name.upper().endswith("TOKENS") and value.isdigit():
            continue
        if _SECRET_NAME.search(name) or not (named_only or value.startswith("/")):
            yield value
