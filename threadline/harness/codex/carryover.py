"""Passes on the owner's Codex settings that a restricted session or a worktree would lose."""

import hashlib
import json
from pathlib import Path

from threadline.core.models import Profile
from threadline.harness import checkouts
from threadline.harness.base import Files, Start
from threadline.harness.codex import install
from threadline.harness.codex.access import OwnerConfig
from threadline.harness.codex.limits import REQUIREMENTS, Limits, read_toml
from threadline.harness.rows import Row

_RECORD = "carryover.json"
# Codex ignores these in a project's own config.toml.
_ENDPOINT_KEYS = {"model_provider", "model_providers", "openai_base_url", "chatgpt_base_url"}
_ACCOUNT_KEYS = {"forced_login_method", "forced_chatgpt_workspace_id", "cli_auth_credentials_store"}
_LOGIN_KEYS = {"model", *_ENDPOINT_KEYS, *_ACCOUNT_KEYS}
_LIMIT_KEYS = {"permissions", "default_permissions", "sandbox_mode"}


def login_arguments(args: list[str]) -> list[str]:
    """The arguments that a session below `full` keeps. The others only shape its limits."""
    return _overrides(args, _LOGIN_KEYS)


def own_endpoint(profile: Profile) -> bool:
    home = profile.env.get("CODEX_HOME")
    in_own_home = home and _ENDPOINT_KEYS & read_toml(Path(home, "config.toml")).keys()
    in_arguments = _overrides(profile.args, _ENDPOINT_KEYS)
    return bool(in_arguments or in_own_home or profile.env.get("OPENAI_BASE_URL"))


def _overrides(args: list[str], keys: set[str]) -> list[str]:
    """The `-c KEY=VALUE` arguments that set these keys, or anything under them."""
    kept, words = [], iter(args)
    for word in words:
        option, joined, value = word.partition("=")
        value = value if joined else next(words, "")
        key = value.partition("=")[0].partition(".")[0].strip()
        kept += ["-c", value] if option in ("-c", "--config") and key in keys else []
    return kept


class SourceConfig:
    """The config that Codex reports for a session with full access in the source folder."""

    def __init__(self, program: str, start: Start, env: dict[str, str]) -> None:
        result = install.read_config(program, start.profile.args, env, start.source)
        self._config, self._sandbox = result["config"], OwnerConfig.of(result).sandbox
        home = Path(env.get("HOME") or Path.home())
        self.limits = Limits.of(self._config, self._sandbox, Path(start.source).resolve(), home)

    def worktree_arguments(self) -> list[str]:
        """Carries the sandbox over to a worktree, which has other paths and may lack .codex/."""
        if self._sandbox.get("sandbox") == "read-only":
            return ["-c", 'sandbox_mode="read-only"']
        if (name := self._sandbox.get("permissions", ":")).startswith(":"):
            return []
        profile = {"extends": name, "filesystem": {":workspace_roots": self.limits.narrowing()}}
        profiles = {**self._config["permissions"], "threadline-worktree": profile}
        choice = 'default_permissions="threadline-worktree"'
        return ["-c", f"permissions={_toml(profiles)}", "-c", choice]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{_toml(key)}={_toml(item)}" for key, item in value.items() if item is not None)
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def record(start: Start) -> None:
    """Records the files that set a session's limits and endpoint. Codex reads them only once."""
    assert start.entry.config_dir
    source = Path(start.source)
    folders = [*checkouts.up_to_root(source), checkouts.main_root(source) or source]
    paths = [Path(start.entry.config_dir, "config.toml"), REQUIREMENTS]
    paths += [folder / ".codex/config.toml" for folder in folders]
    watched = {"paths": [*map(str, paths)], "folders": [*map(str, folders)]}
    (start.files.folder / _RECORD).write_text(json.dumps({**watched, "digest": _digest(watched)}))


def changed(files: Files) -> bool | None:
    """Whether those files have changed since `record`. None if the launch has no record."""
    if not (path := files.folder / _RECORD).exists():
        return None
    watched = json.loads(path.read_bytes())
    return bool(_digest(watched) != watched["digest"])


def _digest(watched: Row) -> str:
    parts = []
    for config in (read_toml(Path(path)) for path in watched["paths"]):
        projects = config["projects"] if isinstance(config.get("projects"), dict) else {}
        parts.append([config.get(key) for key in sorted(_ENDPOINT_KEYS | _LIMIT_KEYS)])
        parts.append([projects.get(folder) for folder in watched["folders"]])
    return hashlib.sha256(repr(parts).encode()).hexdigest()
