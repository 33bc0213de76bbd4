"""What Threadline takes from Claude's and Codex's settings, case by case."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.models import Profile
from threadline.harness import checkouts, probe
from threadline.harness.claude import access, carryover, install, rules
from threadline.harness.claude.install import Installation
from threadline.harness.claude.settings import Settings, tools_obstacle
from threadline.harness.codex import carryover as codex_carryover
from threadline.harness.codex import install as codex_install
from threadline.harness.codex.limits import Limits

GATEWAY = {"env": {"ANTHROPIC_BASE_URL": "https://gateway.example"}}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project/.git").mkdir(parents=True)
    return tmp_path / "project"


def settings_of(folder, home, *args, trusted=(), **installed):
    records = {str(one): {"hasTrustDialogAccepted": True} for one in trusted}
    write(home / ".claude.json", {"projects": records})
    env = {"HOME": str(home)}
    installation = Installation(config_dir=home / ".claude", env=env, **installed)
    return Settings(installation, list(args), str(folder), str(folder))


def carried(settings, level="read"):
    return carryover.for_session(settings, Profile(folder=str(settings.folder), access=level), {})


def script(path, body):
    write(path, f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def test_adding_a_settings_file_never_opens_a_file_that_was_denied(tmp_path, project):
    names = ["a.csv", "b.txt", "data/a.csv", "data/deep/c.txt", ".hidden"]
    patterns = [*names, "*.csv", "data/**", "deep/", "**/*.txt", "*"]
    places = [tmp_path / ".claude/settings.json"]
    places += [project / ".claude" / name for name in ("settings.json", "settings.local.json")]
    for chance in map(random.Random, range(100)):
        for path in places:
            path.unlink(missing_ok=True)
        open_alone = {project / name for name in names}
        contents = {}
        for path in places:
            starts = chance.choices(["", "./", "/", "!", "./!", f"/{project}/"], k=3)
            listed = [f"Read({start}{chance.choice(patterns)})" for start in starts]
            contents[path] = {"permissions": {chance.choice(["deny", "ask"]): listed}}
            write(path, contents[path])
            open_alone = {*settings_of(project, tmp_path).readable([*open_alone])}
            path.unlink()
        for path, content in contents.items():
            write(path, content)
        together = settings_of(project, tmp_path).readable([project / name for name in names])
        assert {*together} <= open_alone, contents


@pytest.mark.parametrize(
    "env",
    [
        {"ANTHROPIC_BASE_URL": "https://gateway.example"},
        {"CLAUDE_CODE_USE_BEDROCK": 1},
        {"CLAUDE_CODE_USE_VERTEX": "true"},
        {"ANTHROPIC_FOUNDRY_BASE_URL": "https://gateway.example"},
    ],
)
@pytest.mark.parametrize("name", ["settings.json", "settings.local.json"])
def test_an_endpoint_is_followed_only_in_a_trusted_folder(tmp_path, project, name, env):
    write(project / ".claude" / name, {"env": env})
    assert carried(settings_of(project, tmp_path, trusted=[project])).values["env"].keys() == {*env}
    stranger = settings_of(project, tmp_path, trusted=[tmp_path])  # Trust stops at a repository.
    for use in (carried, lambda settings: carryover.for_task(settings, {})):
        with pytest.raises(UsageError, match=next(iter(env))):
            use(stranger)


def test_a_strangers_endpoint_that_changes_nothing_refuses_nothing(tmp_path, project):
    write(project / ".claude/settings.json", {"env": GATEWAY["env"] | {"NODE_OPTIONS": "-r x"}})
    assert (
        carried(settings_of(project, tmp_path, "--settings", json.dumps(GATEWAY))).values == GATEWAY
    )
    assert carried(settings_of(project, tmp_path, "--setting-sources", "user")).values == {}


def test_only_a_real_worktree_shares_its_repositorys_trust(tmp_path):
    main, linked, forged = (tmp_path / name for name in ("main", "linked", "forged"))
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", "-C", main]
    main.mkdir()
    for words in (["init"], ["commit", "--allow-empty", "-m", "x"], ["worktree", "add", linked]):
        subprocess.run([*git, *words], check=True, env={"PATH": os.environ["PATH"]})
    write(forged / ".git", (linked / ".git").read_text())
    trusted = [settings_of(one, tmp_path, trusted=[main]).trusted for one in (linked, forged)]
    assert trusted == [True, False]


@pytest.mark.parametrize(
    "content",
    [
        *("", "[]", "{", '{"permissions": 1, "env": [], "hooks": "x"}', "[" * 100_000),
        '{"model": 5, "apiKeyHelper": [], "permissions": {"deny": [5, "("]}}',
        '{"hooks": {"PreToolUse": [5, {"hooks": [{"type": "command", "command": ""}]}]}}',
    ],
    ids=lambda content: content[:30],
)
def test_a_malformed_setting_is_not_passed_on(tmp_path, project, content):
    write(project / ".claude/settings.json", content)
    os.mkfifo(project / ".claude/settings.local.json")
    assert carried(settings_of(project, tmp_path, trusted=[project])) == carryover.Carryover()


def test_a_rule_cannot_smuggle_in_an_exception():
    (rule,) = rules.parse(["Read(a) Read(!.env),Read(b\n!c\0)"])
    assert rule.argument() == "--disallowedTools=Read(a)?Read(!.env)?Read(b?!c?)"


@pytest.mark.parametrize(
    ("glob", "tails"),
    [
        ("/src/api/pay.csv", ["pay.csv"]),
        ("/src/*/data/**", ["data/**"]),
        ("/src/**/*.pem", ["**/*.pem"]),
        ("/**/api/key", ["**/api/key", "key"]),
        ("/src", ["**"]),
        ("/src/other/pay.csv", []),
    ],
)
def test_an_absolute_glob_is_moved_into_a_worktree(glob, tails):
    assert checkouts.within(glob, Path("/src/api")) == tails


@pytest.mark.parametrize(
    ("args", "withheld"),
    [
        (["--tools", "Read,Bash", "Edit"], ["Glob", "Grep", "Write"]),
        (["--tools", ""], ["Edit", "Glob", "Grep", "Read", "Write"]),
        (["--permission-mode=plan"], ["Edit", "Write"]),
        (["--tools", "default", "--dangerously-skip-permissions", "--add-dir", "/"], []),
    ],
)
def test_lowering_keeps_what_the_agents_arguments_take_away(args, withheld):
    lowered = access.lowered(Profile(folder="/", args=args), "edit")
    assert lowered.args == [f"--disallowedTools={tool}" for tool in withheld]


def test_the_agents_settings_survive_when_ours_are_added_at_full(tmp_path, project):
    own = {"permissions": {"deny": ["Read(/x)"]}, "env": {"no_proxy": "corp", "http_proxy": "p"}}
    write(project / "ci/own.json", own)
    settings = settings_of(project, tmp_path, "--settings=ci/own.json")
    path = carryover.write(tmp_path, carried(settings, "full"), settings, Profile(folder=""))
    given = json.loads(path.read_text())
    assert given["permissions"] == {"deny": [f"Read(/{project}/ci/x)"]}
    assert given["env"]["no_proxy"].startswith("corp,127.0.0.1") and given["env"]["http_proxy"]
    assert f"Edit(/{project}/ci/own.json)" in map(str, carried(settings, "edit").deny)


@pytest.mark.parametrize(("hosts", "withheld"), [("corp", True), ("corp,127.0.0.1", False)])
def test_a_policys_proxy_never_gets_the_token(tmp_path, hosts, withheld):
    policy = {"env": {"HTTP_PROXY": "http://proxy.example", "no_proxy": hosts}}
    installation = Installation(config_dir=tmp_path, env={}, policy=policy)
    assert bool(tools_obstacle(installation, {})) == withheld


@pytest.mark.parametrize("hosts", ["corp", '"localhost 127.0.0.1 corp"'])
def test_a_proxy_in_codexs_own_env_file_never_gets_the_token(tmp_path, hosts):
    write(
        tmp_path / ".env", f"\ufeffHTTP_PROXY=http://proxy.example\r\nexport NO_PROXY={hosts}\r\n"
    )
    with pytest.raises(ThreadlineError, match="NO_PROXY"):
        codex_install.check_loopback(tmp_path, {})


def test_the_version_is_claudes_own_and_follows_an_update_behind_a_wrapper(tmp_path):
    program = script(tmp_path / "claude", f"echo node 22.1.0; cat {tmp_path}/version; echo 9.9.9")
    write(tmp_path / "version", "2.1.100 (Claude Code)\n")
    with pytest.raises(ThreadlineError, match=r"2\.1\.100"):
        install.require_version(program, {})
    write(tmp_path / "version", "2.1.300 (Claude Code)\n")
    assert install.require_version(program, {}) == "2.1.300"


@pytest.mark.parametrize(
    ("body", "reason"),
    [("echo 'no version is set' >&2; exit 126", "126: no version is set"), ("sleep 99", "within")],
)
def test_a_wrapper_that_fails_or_hangs_gives_its_reason(tmp_path, monkeypatch, body, reason):
    if "sleep" in body:
        monkeypatch.setattr(probe, "TIMEOUT", 0.1)
        monkeypatch.setattr(probe, "_EXIT_TIMEOUT", 0.1)
    with pytest.raises(ThreadlineError, match=reason):
        install.require_version(script(tmp_path / "claude", body), {})


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *(("a.py", "write"), ("docs/a.md", "read"), ("keys/A.PEM", "deny")),
        *(("data/x", "deny"), ("DATA/x", "deny"), ("data/open/x", "read"), ("home.txt", "deny")),
    ],
)
def test_the_longest_entry_of_a_codex_profile_decides(path, expected):
    roots = {"docs": "read", "**/*.pem": "deny", "data/**": "none", "data/open": "read"}
    profiles = {
        "base": {"extends": ":workspace", "filesystem": {"~/api/home.txt": "deny"}},
        "mine": {"extends": "base", "filesystem": {":workspace_roots": roots}},
    }
    home = Path("/nowhere")
    limits = Limits.of({"permissions": profiles}, {"permissions": "mine"}, home / "api", home)
    assert limits.access(Path(path)) == expected


def test_a_lowered_codex_session_gets_only_its_agents_provider():
    args = ["-c", "model_provider=own", "--enable", "hooks", "--config=permissions.a.extends=b"]
    assert codex_carryover.login_arguments([*args, "-c", "notify=['x']"]) == args[:2]
