"""Takes the secrets that Threadline holds out of text that it keeps for people and models."""

import os
import re
from collections.abc import Iterator, Mapping

from threadline.core.models import Thread
from threadline.core.text import well_formed
from threadline.router.controllers import Controllers
from threadline.router.extensions import Extensions
from threadline.store.store import Store

MASK = "[secret]"
SHORTEST = 6
SHORTEST_START = 4  # Of a secret at the end of unfinished text. Less would hold back most words.

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|_PWD|CREDENTIAL|COOKIE|AUTH(?!OR(_|$|ITY))", re.I)
# Secrets that are known by their form: our tokens and invitations, and API keys.
_SHAPES = r"tl[as]_[\w-]{43}|(?i:tl1-[a-z2-7]{80,})|sk-ant-[\w-]{20,}"
_UNFINISHED_SHAPE = r"(?:tl[as]_|(?i:tl1-)|sk-ant-)[\w-]{0,80}\Z"
_LONGEST_OPEN_SHAPE = 100  # More than a shape needs to be recognised.
_URL_PASSWORD = r"://[^\s/:@]{0,200}:([^\s/@]{1,200})@"


class Scrubber:
    """Masks secrets in text. It never forgets one, as a token may be quoted after its use."""

    def __init__(
        self, store: Store, controllers: Controllers, extensions: Extensions, *, every_value: bool
    ) -> None:
        """With `every_value`, all that was given with --env counts, whatever its name."""
        self._store, self._controllers, self._extensions = store, controllers, extensions
        self._every_value = every_value
        self._known: set[str] = set()

    def learn(self, *threads: Thread | None) -> None:
        for secret in self._held([thread for thread in threads if thread]):
            lines = (
                line.strip() for line in secret.splitlines() if not re.fullmatch(_SHAPES, line)
            )
            self._known.update(line for line in lines if len(line) >= SHORTEST)

    def __call__(self, text: str) -> str:
        text = re.sub(_SHAPES, MASK, text)
        for secret in sorted(self._known, key=len, reverse=True):
            text = text.replace(secret, MASK)
        return text

    def unfinished(self, text: str) -> str:
        """Masks text that is still being written, and holds back what may become a secret."""
        text = re.sub(_UNFINISHED_SHAPE, "", self(text))
        for secret in self._known:
            at = text.find(start := secret[:SHORTEST_START], max(len(text) - len(secret), 0))
            while at >= 0 and not secret.startswith(text[at:]):
                at = text.find(start, at + 1)
            text = text if at < 0 else text[:at]
        return text

    def settled(self, text: str) -> tuple[int, str]:
        """The length of a start of the text that later text can't change, and that start masked."""
        cut = len(text) - max(map(len, self._known), default=0) - _LONGEST_OPEN_SHAPE
        if cut > 0 and (start := self(text[:cut])) + self(text[cut:]) == self(text):
            return cut, start
        return 0, ""

    @property
    def count(self) -> int:
        """How many secrets have been learned."""
        return len(self._known)

    def _held(self, threads: list[Thread]) -> Iterator[str]:
        yield from _in_environment(os.environ, named_only=True)
        for thread, launch in self._controllers.launches():
            threads.append(thread)
            yield launch.token
        profiles = [thread.profile for thread in threads if not thread.remote]
        for profile in profiles + [agent.profile for agent in self._store.agents.all()]:
            named_only = profile.personal or not self._every_value
            yield from _in_environment(profile.env, named_only=named_only)
        for source in self._extensions.secrets:
            yield from source()


class DraftMask:
    """Masks a text that grows, without going through its start again for each new piece."""

    def __init__(self, scrub: Scrubber) -> None:
        self._scrub, self._secrets = scrub, scrub.count
        self._start = self._masked_start = ""

    def __call__(self, text: str) -> str:
        if self._secrets != self._scrub.count or not text.startswith(self._start):
            self._secrets, self._start, self._masked_start = self._scrub.count, "", ""
        rest = well_formed(text[len(self._start) :])
        length, masked = self._scrub.settled(rest)
        self._start = text[: len(self._start) + length]
        self._masked_start += masked
        return self._masked_start + self._scrub.unfinished(rest[length:])


def _in_environment(env: Mapping[str, str], *, named_only: bool) -> Iterator[str]:
    for name, value in env.items():
        yield from re.findall(_URL_PASSWORD, value)
        if name.upper().endswith("TOKENS") and value.isdigit():
            continue
        if _SECRET_NAME.search(name) or not (named_only or value.startswith("/")):
            yield value
