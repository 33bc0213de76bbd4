"""Passes on the user's settings to a Claude that wouldn't load them by itself."""

import json
from pathlib import Path

from pydantic import BaseModel

from threadline.core.errors import UsageError
from threadline.core.models import Profile
from threadline.harness.base import Files
from threadline.harness.claude import isolation, rules
from threadline.harness.claude.install import Installation
from threadline.harness.claude.rules import Rule
from threadline.harness.claude.settings import Json, Settings, endpoint, permissions, proxies, read

_RECORD = "carryover.json"


class Carryover(BaseModel):
    """Deny rules for the command line, and values for --settings."""

    deny: list[Rule] = []
    values: Json = {}
    plans: list[isolation.Plan] = []  # For the commands among the values.

    def isolated(self, folder: Path) -> "Carryover":
        return Carryover(deny=self.deny, values=isolation.apply(self.values, self.plans, folder))

    def with_folder(self, folder: Path) -> "Carryover":
        more = {"permissions": {"additionalDirectories": [str(folder)]}}
        return Carryover(deny=self.deny, values=_merged(self.values, more))

    def with_hooks_of(self, plugin: Path) -> "Carryover":
        hooks = {"hooks": read(plugin / "hooks/hooks.json")["hooks"]}
        return Carryover(deny=self.deny, values=_merged(self.values, hooks))


class _Record(BaseModel):
    """What a launch was given, and the facts that this was worked out from."""

    carried: Carryover
    installation: Installation
    profile: Profile
    source: str
    proxies: dict[str, str]


def for_session(settings: Settings, profile: Profile, env: dict[str, str]) -> Carryover:
    """What to pass on to a session. Raises a `UsageError` if the session must not start."""
    if profile.access == "full":
        return _for_full_access(settings, profile, env)
    layers = settings.trusted_layers()
    hooks = [*filter(isolation.can_match, settings.guard_hooks(layers))]
    values = _values(settings.login(layers), settings.direct_loopback(layers, env), hooks)
    deny = settings.restrictions("deny", "ask")  # Nobody is asked below `full`.
    plans = isolation.plans(settings, values)
    if profile.access == "edit":
        paths = {path for plan in plans for path in isolation.protected(plan)}
        paths |= {(settings.own.path, "")} if settings.own.path else set()
        deny += [rules.for_path("Edit", path, tail) for path, tail in sorted(paths)]
    return Carryover(deny=deny, values=values, plans=plans)


def _for_full_access(settings: Settings, profile: Profile, env: dict[str, str]) -> Carryover:
    """Only what Claude won't load itself: the settings of a worktree's source and folders above."""
    if profile.personal and settings.folder == settings.source:
        return Carryover(values=_section("env", settings.direct_loopback(settings.layers, env)))
    layers = settings.trusted_layers(at_full=True)
    login = settings.login(layers)
    login = {} if login == settings.login(settings.native_layers) else login
    hooks = settings.guard_hooks(layers, only_missing=True)
    values = _values(login, settings.direct_loopback(layers, env), hooks)
    ask = [str(rule) for rule in settings.restrictions("ask", only_missing=True)]
    values |= _section("permissions", _section("ask", ask))
    return Carryover(deny=settings.restrictions("deny", only_missing=True), values=values)


def for_task(settings: Settings, env: dict[str, str], *, restricted: bool = False) -> Carryover:
    """What to pass on to a model task, so that it uses the same endpoint as a session."""
    layers = settings.trusted_layers()
    # The user's own helpers are isolated too, because a wrapper runs in the project's folder.
    passed_on = [layer for layer in layers if restricted or not layer.from_user]
    login = settings.login(passed_on, elsewhere=True)
    values = _values(login, settings.direct_loopback(layers, env), [])
    plans = isolation.plans(settings, values) if restricted else []
    return Carryover(values={**values, "disableAllHooks": True}, plans=plans)


def write(folder: Path, carried: Carryover, settings: Settings, profile: Profile) -> Path | None:
    """Writes any file for --settings. Claude takes only one, so the agent's own is merged in."""
    values = carried.values
    if profile.access == "full":
        if not values:
            return None
        own = dict(permissions(settings.own.values))
        for kind in {"allow", "ask", "deny"} & own.keys():
            listed = rules.parse(own[kind])
            own[kind] = [str(rules.anchored(rule, settings.own.anchor)) for rule in listed]
        values = _merged(settings.own.values | _section("permissions", own), values)
    path = folder / "settings.json"
    path.write_text(json.dumps(values))
    return path


def record(
    files: Files, carried: Carryover, settings: Settings, profile: Profile, env: dict[str, str]
) -> None:
    """Stores what the launch was given, so that `changed` can compare it later."""
    # The other variables aren't needed, and may be secrets.
    seen = settings.installation.env
    needed = {name: value for name, value in seen.items() if name in ("HOME", "CLAUDE_CONFIG_DIR")}
    needed |= endpoint(seen) | proxies(seen)
    stored = _Record(
        carried=carried,
        installation=settings.installation.model_copy(update={"env": needed}),
        profile=profile.model_copy(update={"env": {}}),
        source=str(settings.source),
        proxies=proxies(env),
    )
    # Not by pydantic's encoder, which refuses a path or a variable that isn't UTF-8.
    (files.folder / _RECORD).write_text(json.dumps(stored.model_dump(), default=str))


def changed(files: Files) -> bool | None:
    """Whether a new launch would be given something else. None if the launch has no record."""
    if not (stored := read(files.folder / _RECORD)):
        return None
    was = _Record.model_validate(stored)
    profile = was.profile
    args, full = profile.args, profile.access == "full"
    try:
        settings = Settings(was.installation, args, profile.folder, was.source, running=full)
        now = for_session(settings, profile, was.proxies)
    except UsageError:  # The next launch will give the reason.
        return True
    return _without_model(now) != _without_model(was.carried)


def _without_model(carried: Carryover) -> Carryover:
    """Drops `model`, which restricts nothing, and which any session's model picker rewrites."""
    values = {name: value for name, value in carried.values.items() if name != "model"}
    return carried.model_copy(update={"values": values})


def _values(login: Json, env: dict[str, str], hooks: list[Json]) -> Json:
    return _merged(login, _section("env", env)) | _section("hooks", _section("PreToolUse", hooks))


def _section(name: str, value: object) -> Json:
    return {name: value} if value else {}


def _merged(base: Json, more: Json) -> Json:
    """Merges settings as Claude does: tables key by key, and lists one after the other."""
    result = dict(base)
    for name, value in more.items():
        old = base.get(name)
        if isinstance(old, dict) and isinstance(value, dict):
            value = _merged(old, value)
        elif isinstance(old, list) and isinstance(value, list):
            value = [*old, *value]
        result[name] = value
    return result
