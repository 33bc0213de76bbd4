"""Recognises state files: those that Threadline and the harnesses keep for themselves.

They change in every turn and hold transcripts and credentials. So where a folder contains them, as
the user's home does, they stay out of snapshots, worktrees and reviews.
"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from threadline.system.environment import settings_folder

_SETTINGS_FOLDERS = {
    "CLAUDE_CONFIG_DIR": ".claude",
    "CODEX_HOME": ".codex",
    "COPILOT_HOME": ".copilot",
    "KIMI_CODE_HOME": ".kimi-code",
    "QWEN_HOME": ".qwen",
}
# Each is a variable, its default under the user's home, and the folders in it.
_STATE_FOLDERS = (
    ("HOME", "", ("Library/Caches/claude-cli-nodejs",)),
    ("XDG_CACHE_HOME", ".cache", ("claude", "claude-cli-nodejs", "copilot", "opencode")),
    ("XDG_DATA_HOME", ".local/share", ("claude", "goose", "opencode")),
    ("XDG_STATE_HOME", ".local/state", ("claude", "goose", "opencode")),
    ("TMPDIR", "/tmp", (f"claude-{os.getuid()}",)),
)
# Claude's state file, with its lock, backups and copies, in the user's home or a settings folder.
_STATE_FILE = rb"\.claude\.json(\..*)?\Z"
# Claude creates this lock in any project where a session has a timer.
_TIMER_LOCK = rb"(.*/)?\.claude/scheduled_tasks\.lock\Z"
# What people write in a settings folder. All else counts as state: new releases add kinds of it.
_USER_WRITTEN = (
    rb"(agents|commands|hooks|output-styles|prompts|rules|scripts|skills(?!/\.system)|worktrees)"
    rb"(/|\Z)|(settings(\.local)?|keybindings|hooks)\.json\Z|[^/]*\.(md|toml|sh|py|js)\Z"
)


@dataclass(frozen=True)
class StateFilter:
    """Matches state files, by their paths from a repository's root."""

    always: re.Pattern[bytes]
    unless_tracked: re.Pattern[bytes]

    def hides(self, path: bytes, *, tracked: bool = False) -> bool:
        return bool(self.always.match(path) or (not tracked and self.unless_tracked.match(path)))


@dataclass(frozen=True)
class StateFolders:
    """The folders that hold state files, by real path."""

    folders: frozenset[str] = frozenset()  # These hold nothing but state.
    settings: frozenset[str] = frozenset()  # These also hold what people write.
    user_homes: frozenset[str] = frozenset()

    @classmethod
    def of(cls, home: str | Path, env: Mapping[str, str], *settings: str) -> "StateFolders":
        """The places for Threadline's home, agents that run with `env`, and extra `settings`."""
        folders = [
            os.path.join(settings_folder(env, variable, default), name)
            for variable, default, names in _STATE_FOLDERS
            for name in names
        ]
        usual = (
            settings_folder(variables, variable, name)
            for variable, name in _SETTINGS_FOLDERS.items()
            for variables in (env, {**env, variable: ""})  # Other sessions may use the default.
        )
        user_home = settings_folder(env, "HOME", "")
        settings += (os.path.join(settings_folder(env, "GEMINI_CLI_HOME", ""), ".gemini"),)
        return cls(_resolve(home, *folders), _resolve(*usual, *settings), _resolve(user_home))

    def __or__(self, other: "StateFolders") -> "StateFolders":
        return StateFolders(
            self.folders | other.folders,
            self.settings | other.settings,
            self.user_homes | other.user_homes,
        )

    @lru_cache(maxsize=64)  # noqa: B019 - keeping a few small values alive does no harm
    def within(self, top: str, folder: str) -> StateFilter:
        """The filter for paths from `top`. A place that contains `folder` hides nothing."""

        def prefixes(places: Iterable[str]) -> list[bytes]:
            return [
                re.escape(os.fsencode(os.path.relpath(place, top) + "/").removeprefix(b"./"))
                for place in places
                if Path(place).is_relative_to(top) and Path(place) not in Path(folder).parents
            ]

        always = [*prefixes(self.folders - {folder}), _TIMER_LOCK]
        always += [prefix + _STATE_FILE for prefix in prefixes(self.user_homes | self.settings)]
        generated = [b"%s(?!%s)" % (prefix, _USER_WRITTEN) for prefix in prefixes(self.settings)]
        return StateFilter(always=_any_of(always), unless_tracked=_any_of(generated))


def _resolve(*places: str | Path) -> frozenset[str]:
    return frozenset(map(os.path.realpath, places))


def _any_of(patterns: list[bytes]) -> re.Pattern[bytes]:
    return re.compile(b"|".join(sorted(patterns)) or b"(?!)", re.DOTALL)
