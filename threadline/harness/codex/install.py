"""Inspects the user's installation of Codex: its program, version, home and configuration."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import threadline
from threadline.core.errors import ThreadlineError
from threadline.core.text import one_line
from threadline.harness import probe
from threadline.harness.base import Check
from threadline.harness.rows import Row
from threadline.system.environment import find_program, settings_folder

OLDEST = "0.177.0"  # The app server's protocol changes fast, and no earlier version is tested.
TOO_OLD = f"Threadline needs Codex {OLDEST} or later. Run: codex update"


def find(path: str | None) -> str:
    return find_program("codex", "Install it with: npm install -g @openai/codex.", path)


def config_dir(env: dict[str, str]) -> str:
    """Codex's home if no wrapper changes the environment."""
    return settings_folder(env, "CODEX_HOME", ".codex")


def reported_config_dir(env: dict[str, str], folder: str | None = None) -> str:
    """Codex's home. If a wrapper runs Codex, the wrapper may move the home, so Codex is asked."""
    with suppress(ThreadlineError):  # The launch will give the reason.
        program = find(env.get("PATH"))
        from_npm = os.path.realpath(program).endswith("/@openai/codex/bin/codex.js")
        if not (from_npm or probe.is_agent_executable(program, "codex")):
            with _app_server(program, [], env, folder) as (_, greeting):
                return os.path.realpath(greeting.get("codexHome") or config_dir(env))
    return config_dir(env)


def read_config(program: str, args: list[str], env: dict[str, str], folder: str) -> Row:
    """Asks Codex for the config of a folder. No thread is opened, so nothing in it runs."""
    with _app_server(program, args, env, folder) as (codex, _):
        codex.send({"method": "initialized"})
        return _call(codex, "config/read", cwd=folder)


def client(muted: list[str] | None = None) -> Row:
    """The parameters of `initialize`. The server won't send the `muted` notifications."""
    wanted = {"experimentalApi": True, **({"optOutNotificationMethods": muted} if muted else {})}
    about = {"name": "threadline", "version": threadline.__version__}
    return {"clientInfo": about, "capabilities": wanted}


@contextmanager
def _app_server(
    program: str, args: list[str], env: dict[str, str], folder: str | None
) -> Iterator[tuple[probe.Probe, Row]]:
    with probe.started([program, "app-server", *args], env, folder, "launch_failed") as codex:
        greeting = _call(codex, "initialize", **client())
        if not is_recent(greeting.get("userAgent", "")):
            raise ThreadlineError("codex_too_old", TOO_OLD)
        yield codex, greeting


def _call(codex: probe.Probe, method: str, **params: object) -> Row:
    codex.send({"id": method, "method": method, "params": params})
    match codex.reply("id", method):
        case {"result": dict(result)}:
            return result
        case reply:
            said = one_line(str(reply.get("error", {}).get("message")), 500).rstrip(".")
            raise ThreadlineError("launch_failed", f"Codex refused {method}: {said}.")


def is_recent(said: str) -> bool:
    """Whether the first version number in the text is `OLDEST` or later."""
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", said)
    return bool(found and [*map(int, found.groups())] >= [*map(int, OLDEST.split("."))])


def check_loopback(home: Path, env: dict[str, str]) -> None:
    """Raises if a proxy would see a session's token. Codex's own .env overrides our NO_PROXY."""
    path = home / ".env"
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    given = dict(re.findall(r"(?m)^\s*(?:export\s+)?(\w+)\s*=\s*(.*?)\s*$", text))
    proxied = any(v for k, v in (env | given).items() if k.lower() in ("http_proxy", "all_proxy"))
    hosts = (host.strip("\"' ") for host in given.get("NO_PROXY", "127.0.0.1").split(","))
    loopback = r"127\.0\.0\.[01](/\d+)?|\$\{?NO_PROXY\}?"
    if proxied and not any(re.fullmatch(loopback, host) for host in hosts):
        why = f"NO_PROXY in {path} lacks 127.0.0.1, so the proxy would get the session's token."
        raise ThreadlineError("loopback_proxied", f"{why} Add 127.0.0.1 to it, after a comma.")


def diagnose(env: dict[str, str]) -> list[Check]:
    """Checks the installation, but only warns: a user may have no agent that runs on Codex."""
    if (program := shutil.which("codex", path=env.get("PATH"))) is None:
        return []
    try:
        with probe.started([program, "--version"], env, env.get("HOME"), "no_codex") as codex:
            # A wrapper's banner may hold other versions, such as Node's.
            versions = re.findall(r"codex-cli (\d\S*)", codex.output())
        if not (versions and is_recent(versions[-1])):
            raise ThreadlineError("codex_too_old", f"{program} is unsupported. {TOO_OLD}")
        home = reported_config_dir(env, env.get("HOME"))
        check_loopback(Path(home), env)
    except ThreadlineError as error:
        return [Check(name="codex", status="warning", message=error.message)]
    moved = f", with its settings in {home}" if home != config_dir(env) else ""
    return [Check(name="codex", status="ok", message=f"{versions[-1]} at {program}{moved}")]
