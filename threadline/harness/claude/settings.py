"""Reads Claude's settings for one folder from every file: restrictions, login and endpoint.

Below `full`, and in a model task, Claude doesn't load a project's settings, so Threadline passes on
these parts. It reads the files itself, because a Claude that loads them runs their apiKeyHelper.
Restrictions count wherever they come from. All else counts only if the owner wrote it or trusts
the folder.
"""

import json
import os
import re
import shlex
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, HttpUrl, TypeAdapter, ValidationError

from threadline.core.errors import UsageError
from threadline.core.text import one_line
from threadline.harness import checkouts
from threadline.harness.claude import arguments, rules
from threadline.harness.claude.install import Installation
from threadline.harness.claude.rules import Rule
from threadline.system.environment import with_direct_loopback

Json = dict[str, Any]

# Commands that Claude runs to log in.
HELPERS = (
    *("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"),
    *("otelHeadersHelper", "proxyAuthHelper"),
)
_TEXTS = TypeAdapter(list[str])
# Claude ignores a whole file for one value of the wrong type, so each copied value is checked.
_LOGIN: dict[str, TypeAdapter[Any]] = {
    **dict.fromkeys((*HELPERS, "model", "forceLoginMethod"), TypeAdapter(str)),
    **dict.fromkeys(("availableModels", "allowedProviders"), _TEXTS),
    "forceLoginGatewayUrl": TypeAdapter(str),
    "forceLoginOrgUUID": TypeAdapter(str | list[str]),
    "modelOverrides": TypeAdapter(dict[str, str]),
}
_ENDPOINT_VARIABLE = re.compile(
    r"ANTHROPIC_(\w*BASE_URL|UNIX_SOCKET|FOUNDRY_RESOURCE|VERTEX_PROJECT_ID)"
    r"|CLAUDE_CODE_(API_BASE_URL|USE_(BEDROCK|VERTEX|FOUNDRY|MANTLE|GATEWAY|ANTHROPIC_\w+))"
    r"|AWS_ENDPOINT_URL_BEDROCK\w*"
)
_PROXY_VARIABLE = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
_MAX_FILE_BYTES = 64_000_000


class _Hook(BaseModel, strict=True):
    """The fields that every kind of hook has."""

    timeout: float | None = Field(None, gt=0)
    condition: str | None = Field(None, alias="if")


class _CommandHook(_Hook):
    type: Literal["command"]
    command: str = Field(min_length=1)
    args: list[str] | None = None
    shell: Literal["bash", "powershell"] | None = None
    in_background: Literal[False] | None = Field(None, alias="async")  # An async hook can't block.


class _HttpHook(_Hook):
    type: Literal["http"]
    url: HttpUrl
    headers: dict[str, str] | None = None
    allowedEnvVars: list[str] | None = None


class _ModelHook(_Hook):
    type: Literal["prompt", "agent"]
    prompt: str = Field(min_length=1)
    model: str | None = None


_HOOK: TypeAdapter[_Hook] = TypeAdapter(_CommandHook | _HttpHook | _ModelHook)


@dataclass(frozen=True)
class Layer:
    """One source of settings."""

    values: Json
    path: Path | None
    anchor: Path  # Where a rule's /x starts.
    from_user: bool = False
    from_project: bool = False
    native: bool = True  # A Claude with full access in the session's folder loads it by itself.


def read(path: Path, *, mentioning: bytes = b"") -> Json:
    """Parses a settings file as Claude does: a BOM and UTF-16 are fine, and a bad file is empty.

    A file that lacks the lower-case text `mentioning` isn't parsed.
    """
    try:
        if not path.is_file():  # A pipe would block.
            return {}
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES)
        if mentioning not in data.lower():
            return {}
        return _table(json.loads(data.decode(json.detect_encoding(data), errors="replace")))
    except (OSError, ValueError, RecursionError):
        return {}


def variables(values: Json) -> dict[str, str]:
    given = _table(values.get("env")).items()
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in given}


def permissions(values: Json) -> Json:
    return _table(values.get("permissions"))


def endpoint(env: dict[str, str]) -> dict[str, str]:
    """The variables that choose where a model request goes."""
    chosen = {name: value for name, value in env.items() if _ENDPOINT_VARIABLE.fullmatch(name)}
    return {name: value for name, value in chosen.items() if value not in ("", "0", "false")}


def proxies(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if _PROXY_VARIABLE.fullmatch(name)}


def tools_obstacle(installation: Installation, env: dict[str, str]) -> str | None:
    """The part of a managed policy that keeps Threadline's tools from a session."""
    # The policy's variables override ours, so the session's token would go to the proxy.
    env = with_direct_loopback(env) | variables(installation.policy)
    proxied = any(value for name, value in proxies(env).items() if name.lower() != "no_proxy")
    direct = env.get("no_proxy") or env.get("NO_PROXY", "")
    fixed = "no_proxy" in variables(installation.policy)
    if proxied and fixed and not {"*", "127.0.0.1"} & {*direct.replace(",", " ").split()}:
        return "a no_proxy that lacks 127.0.0.1"
    return installation.forbids_tools


class Settings:
    """All settings that bear on a session in `folder`, which is `source` or a worktree of it.

    `running` is for a Claude that has read its --settings file, which may have been temporary.
    """

    def __init__(
        self,
        installation: Installation,
        args: list[str],
        folder: str,
        source: str,
        *,
        running: bool = False,
    ) -> None:
        self.installation, self._args, self._running = installation, args, running
        self.folder, self.source = Path(folder), Path(source)
        chosen = arguments.last_value(args, "--setting-sources")
        self._sources = {"user", "project", "local"} if chosen is None else {*rules.split(chosen)}
        if "--restricted" in args:
            self._sources &= {"user"}
        self.own = self._own_layer()
        self.layers = [*self._file_layers(), self.own]  # A later layer overrides an earlier one.
        self.native_layers = [layer for layer in self.layers if layer.native]

    def loads(self, source: str) -> bool:
        """Whether the agent's arguments leave in the `user`, `project` or `local` settings."""
        return source in self._sources

    def _own_layer(self) -> Layer:
        """The layer from the agent's --settings argument."""
        given = arguments.last_value(self._args, "--settings")
        if given is None:
            return Layer(self.installation.wrapper_settings, None, self.folder)
        if given.lstrip().startswith("{"):
            try:
                return Layer(_table(json.loads(given)), None, self.folder)
            except ValueError as error:
                why = f"The agent's --settings isn't valid JSON: {error}. Correct it."
                raise UsageError("bad_argument", why) from None
        for path in (self.folder / given, self.source / given):
            if os.path.isfile(path):
                return Layer(read(path), path, path.parent)
        if self._running:
            return Layer({}, None, self.folder)
        why = f"The agent's --settings names {one_line(given, 200)}, and there is no such file."
        raise UsageError("bad_argument", f"{why} Restore it, or add the agent again without it.")

    def _file_layers(self) -> Iterator[Layer]:
        if self.loads("user"):
            path = self.installation.config_dir / "settings.json"
            yield Layer(read(path), path, path.parent, from_user=True)
        # A worktree lacks the files that git ignores, and the owner edits the source's files.
        folders = list(dict.fromkeys((self.folder, self.source)))
        places = [(place, "settings.json") for place in folders if self.loads("project")]
        main = checkouts.main_root(self.source)
        main = None if main == self.installation.home else main
        if self.loads("local"):
            places += [(place, "settings.local.json") for place in folders if place != main]
            places += [(main, "settings.local.json")] if main else []
        for place, name in places:
            path = place / ".claude" / name
            shared = place == main and name == "settings.local.json"
            anchor = self.folder if shared else place
            native = shared or place == self.folder
            yield Layer(read(path), path, anchor, from_project=True, native=native)

    @cached_property
    def trusted(self) -> bool:
        """Whether the owner has told Claude to trust the folder, or a parent in its repository."""
        projects = _table(read(self.installation.state_file).get("projects"))
        main = checkouts.main_root(self.source)
        above = [*checkouts.up_to_root(self.source), main] if main else self.source.parents
        names = [str(folder) for folder in (self.source, *above)]
        names += [unicodedata.normalize("NFC", name) for name in names]
        records = (_table(projects.get(name)) for name in names)
        return any(record.get("hasTrustDialogAccepted") is True for record in records)

    def trusted_layers(self, *, at_full: bool = False) -> list[Layer]:
        """The layers whose login and hooks count. Raises if an untrusted one sets the endpoint."""
        layers = [layer for layer in self.layers if layer.values]
        certain = [each for each in layers if not each.from_project or (at_full and each.native)]
        if len(certain) == len(layers) or self.trusted:
            return layers
        wanted, safe = (endpoint(self.environment(chosen)) for chosen in (layers, certain))
        for name in sorted({*wanted, *safe}):
            if wanted.get(name) != safe.get(name):
                path = [layer.path for layer in layers if name in variables(layer.values)][-1]
                why = f"chooses the API endpoint ({name}), and you haven't trusted that folder."
                remedy = f"To follow it, run claude in {self.source} and trust it there."
                raise UsageError("untrusted_endpoint", f"{path} {why} {remedy}")
        return certain

    def environment(self, layers: list[Layer]) -> dict[str, str]:
        """Claude's variables, once it has applied these layers and the policy."""
        env = dict(self.installation.env)
        for values in (*(layer.values for layer in layers), self.installation.policy):
            env |= variables(values)
        return env

    def login(self, layers: list[Layer], *, elsewhere: bool = False) -> Json:
        """The account, endpoint and model. `elsewhere` is for a Claude in another folder."""
        found: Json = {}
        env: dict[str, str] = {}
        for layer in layers:
            env |= variables(layer.values)
            for name, kind in _LOGIN.items():
                if (value := _valid(kind, layer.values.get(name))) is None:
                    continue
                if name in HELPERS and value and (elsewhere or not layer.native):
                    value = f"cd {shlex.quote(str(self._runs_in(layer)))} || exit; {value}"
                found[name] = value
        env.pop("CLAUDE_CONFIG_DIR", None)  # The session must stay where we look for it.
        return {**found, "env": env} if env else found

    def _runs_in(self, layer: Layer) -> Path:
        return self.folder if layer.native and self.folder.is_dir() else self.source

    def direct_loopback(self, layers: list[Layer], launch_env: dict[str, str]) -> dict[str, str]:
        """The variables that keep loopback off a proxy that the settings or a wrapper set."""
        # The state file can set variables too. It grows to megabytes, so it is rarely parsed.
        state = Layer(read(self.installation.state_file, mentioning=b"_proxy"), None, self.folder)
        env = proxies(self.environment([state, *layers]))
        if env == proxies(launch_env):  # Threadline has prepared these already.
            return {}
        # An empty no_proxy makes sure that the name which Claude reads first is set.
        direct = with_direct_loopback({"no_proxy": "", **env})
        return {name: direct[name] for name in ("no_proxy", "NO_PROXY")}

    def hooks_disabled(self, layers: list[Layer]) -> bool:
        switches = (layer.values for layer in reversed(layers) if "disableAllHooks" in layer.values)
        return next(switches, {}).get("disableAllHooks") is True

    def guard_hooks(self, layers: list[Layer], *, only_missing: bool = False) -> list[Json]:
        """The PreToolUse hooks, which can block a tool. `only_missing` leaves out native ones."""
        if self.hooks_disabled(layers):
            return []
        seen: list[tuple[str, Json]] = []
        found = []
        for layer in sorted(layers, key=lambda layer: not layer.native):
            for matcher, hook in _pre_tool_hooks(layer.values):
                if (matcher, hook) in seen:
                    continue
                seen.append((matcher, hook))
                if not layer.native and hook["type"] == "command" and "args" not in hook:
                    # The hook's script may be missing from the worktree, as its settings file is.
                    source = shlex.quote(str(self.source))
                    move = f"cd {source} && export CLAUDE_PROJECT_DIR={source}"
                    hook = {**hook, "command": f"{move}; {hook['command']}"}
                if not (only_missing and layer.native):
                    found.append({"matcher": matcher, "hooks": [hook]})
        return found

    def restrictions(self, *kinds: str, only_missing: bool = False) -> list[Rule]:
        """The `deny` or `ask` rules of all files, in a form that holds in any list.

        `only_missing` leaves out those that a Claude with full access finds by itself.
        """
        lists = []
        for listed, native in self._rule_lists(kinds):
            home = self.installation.home
            lists.append([] if only_missing and native else listed)
            for rule in listed:
                lists.append(rules.in_worktree(rule, home, self.source, self.folder))
        return rules.joined(lists)

    def _rule_lists(self, kinds: tuple[str, ...]) -> Iterator[tuple[list[Rule], bool]]:
        """Each list of rules, and whether it is native."""
        policy = Layer(self.installation.policy, None, self.folder)
        for kind in kinds:
            for layer in (*self.layers, policy):
                listed = rules.parse(permissions(layer.values).get(kind))
                yield [rules.anchored(rule, layer.anchor) for rule in listed], layer.native
            # Claude reads little from above its folder, but those rules cover the folder's files.
            for folder, above, values in self._files_above:
                listed = rules.parse(permissions(values).get(kind))
                yield [rules.from_above(rule, above, folder) for rule in listed], False
        if "deny" in kinds:
            words = arguments.values(self._args, arguments.DISALLOWING)
            listed = rules.parse([text for word in words for text in rules.split(word)])
            yield [rules.anchored(rule, self.folder) for rule in listed], True

    @cached_property
    def _files_above(self) -> list[tuple[Path, Path, Json]]:
        """The folder or its source, a folder above that, and the values of a file there."""
        return [
            (folder, above, read(above / ".claude" / name))
            for folder in dict.fromkeys((self.folder, self.source))
            for above in checkouts.up_to_root(folder)[1:]
            for kind, name in (("project", "settings.json"), ("local", "settings.local.json"))
            if self.loads(kind) and above != self.installation.home
        ]

    def readable(self, paths: list[Path]) -> list[Path]:
        """The paths that no rule forbids a session to read."""
        found, home = self.restrictions("deny", "ask"), self.installation.home
        return [path for path in paths if not rules.forbid_reading(found, path, self.folder, home)]

    def excludes_instructions(self, path: Path) -> bool:
        """Whether a `claudeMdExcludes` names this CLAUDE.md, or its original in the source."""
        names = (str(path), str(self.source / path.name))
        for values in (*(layer.values for layer in self.layers), self.installation.policy):
            globs = _valid(_TEXTS, values.get("claudeMdExcludes")) or []
            if any(fnmatchcase(name, glob) for name in names for glob in globs):
                return True
        return False


def _pre_tool_hooks(values: Json) -> Iterator[tuple[str, Json]]:
    groups = _table(values.get("hooks")).get("PreToolUse")
    for group in map(_table, groups if isinstance(groups, list) else []):
        matcher, hooks = group.get("matcher", ""), group.get("hooks")
        for hook in hooks if isinstance(matcher, str) and isinstance(hooks, list) else []:
            if checked := _valid(_HOOK, hook):
                yield matcher, checked.model_dump(mode="json", by_alias=True, exclude_none=True)


def _valid(kind: TypeAdapter[Any], value: object) -> Any:
    try:
        return kind.validate_python(value)
    except ValidationError:
        return None


def _table(value: object) -> Json:
    return value if isinstance(value, dict) else {}
