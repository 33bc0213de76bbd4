"""Reads `config.toml`."""

import asyncio
from collections.abc import Callable
from functools import lru_cache

from threadline.core.config import Config, parse_config
from threadline.home import Home

CurrentConfig = Callable[[], Config]

_parse = lru_cache(maxsize=1)(parse_config)


def load_config(home: Home) -> Config:
    return _parse(home.read_config(), home.config)


class ConfigFile:
    """Holds the settings as they were last read. Call the object to get them."""

    def __init__(self, home: Home) -> None:
        self._home, self._config = home, load_config(home)
        self.changed = asyncio.Event()

    def __call__(self) -> Config:
        return self._config

    def reload(self) -> None:
        before, self._config = self._config, load_config(self._home)
        if self._config is not before:
            self.changed.set()
