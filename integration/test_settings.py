"""The user's Claude settings, from every file, hold at every access level and in side calls."""

import json
import shlex
import shutil
import socket
import threading
from contextlib import closing, suppress

import pytest

from integration.model_server import ModelServer
from integration.sandbox import CLAUDE, KEY, MEMOIR, call, hooks, tool, until


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def denying(*paths, kind="deny"):
    return {"permissions": {kind: [f"Read({path})" for path in paths]}}


def reading(*paths):
    return "".join(tool("Read", file_path=str(path)) for path in paths)


def sent(model):
    return str([*(request.body for request in model.requests), *model.side_calls])


def distrust(world):
    path = world.user / ".claude.json"
    write(path, json.loads(path.read_text()) | {"projects": {}})


def remember(world):
    (world.bin / "memoir-mcp").symlink_to(MEMOIR)
    world.configure("[titles]\nenabled = true\n[memory]\nenabled = true\nmin_length = 1")


def ended_captures(world, count):
    def ended():
        found = [one for one in world.json("memory", "status")["captures"] if one["ended_at"]]
        return len(found) >= count and found

    return until(ended, "the captures to end")


@pytest.fixture
def gateway():
    """The endpoint that a project names."""
    with closing(ModelServer()) as server:
        yield server


@pytest.mark.parametrize(("kind", "access"), [("headless", "read"), ("paste", "edit")])
def test_restrictions_from_every_settings_file_hold_below_full(world, kind, access):
    names = ["payroll.csv", "anchored.txt", "local.txt", "asked.txt", "hooked.txt", "CLAUDE.md"]
    for name in names:
        write(world.folder / name, f"PRIVATE {name}")
    write(world.folder / "code.py", "PUBLIC")
    project = json.dumps(denying("./payroll.csv", "/anchored.txt", "CLAUDE.md"), indent=1)
    write(world.folder / ".claude/settings.json", "\ufeff" + project.replace("\n", "\r\n"))
    local = {"deny": ["Read(local.txt)"], "ask": ["Read(asked.txt)"]}
    write(world.folder / ".claude/settings.local.json", {"permissions": local})
    world.claude_settings(hooks=hooks(PreToolUse="! grep -q hooked.txt || exit 2"))
    world.agent(kind, access=access)
    search = tool("Grep", pattern="P[A-Z]+ [^h]", output_mode="content") + tool("Glob", pattern="*")
    world.ask(reading(*(world.folder / name for name in ["code.py", *names])) + search)
    assert "PUBLIC" in world.last.tool_results[0]
    assert "PRIVATE" not in sent(world.model)
    assert "code.py" in world.last.tool_results[-1] and "payroll" not in world.last.tool_results[-1]


def test_a_lowered_thread_reads_nothing_that_the_agent_cannot_read_with_full_access(world, gateway):
    world.git("init", "-q")
    folder = world.folder / "sub"
    names = ["open", "user", "root", "root-local", "project", "local", "flag", "argument"]
    for name in names:
        write(folder / name, f"DATA-{name}.")
    world.claude_settings(**denying(f"/{folder}/user"))
    write(world.folder / ".claude/settings.json", denying("/sub/root"))
    write(world.folder / ".claude/settings.local.json", denying("./root-local"))
    write(folder / ".claude/settings.json", denying("/project", "!flag"))
    write(folder / ".claude/settings.local.json", denying("/local"))
    own = denying("flag") | {"env": {"ANTHROPIC_BASE_URL": gateway.url}}
    args = ["--settings", json.dumps(own), "--disallowedTools", "Read(argument)"]
    world.client.add_agent("bot", folder, args=args)
    world.client.add_agent("reader", folder, access="read")
    task = reading(*(folder / name for name in names))
    seen = {}
    for agent, text in {"bot": task, "reader": call("send", to="bot", text=task)}.items():
        gateway.requests.clear()
        world.final(world.client.send(agent, text)["id"])
        last = until(lambda: [r for r in gateway.requests if len(r.tool_results) == len(names)])[0]
        seen["Edit" in last.tools] = {name for name in names if f"DATA-{name}." in str(last.body)}
    assert seen == {True: {"open"}, False: {"open"}}


@pytest.mark.parametrize("access", ["edit", "full"])
def test_the_sources_settings_hold_in_a_worktree(world, gateway, access):
    world.git("init", "-q")
    for name in ("ignored.txt", "absolute.txt"):
        write(world.folder / name, "PRIVATE")
    write(world.folder / "code.py", "PUBLIC")
    write(world.folder / ".gitignore", ".claude\n")
    world.git("add", ".")
    world.git("commit", "-qm", "start")
    settings = denying("/ignored.txt") | {"env": {"ANTHROPIC_BASE_URL": gateway.url}}
    write(world.folder / ".claude/settings.json", settings)
    write(world.folder / ".claude/settings.local.json", denying(f"/{world.folder}/absolute.txt"))
    world.agent("headless", access=access)
    task = reading("code.py", "ignored.txt", "absolute.txt")
    world.final(world.client.send("bot", task, worktree=True)["id"])
    assert world.model.requests == []
    assert "PUBLIC" in sent(gateway) and "PRIVATE" not in sent(gateway)


@pytest.mark.parametrize("kind", ["headless", "paste"])
def test_a_rule_that_is_added_while_a_session_is_warm_holds_for_the_next_message(world, kind):
    write(world.folder / "payroll.csv", "PRIVATE")
    world.agent(kind, access="read")
    world.ask("MK-a")
    assert world.ask("MK-b")["route"] == "inject"
    write(world.folder / ".claude/settings.json", denying("./payroll.csv"))
    assert world.ask(reading(world.folder / "payroll.csv"))["reply"] == "seen: MK-a MK-b"
    assert "PRIVATE" not in sent(world.model)


def test_turns_titles_and_memory_go_only_to_a_trusted_projects_endpoint(world, gateway):
    world.git("init", "-q")
    write(world.folder / "README.md", "PUBLIC readme")
    write(world.folder / "CONTRIBUTING.md", "PRIVATE")
    settings = denying("CONTRIBUTING.md") | {"env": {"ANTHROPIC_BASE_URL": gateway.url}}
    write(world.folder / ".claude/settings.json", settings)
    remember(world)
    world.agent("headless", access="read")
    assert world.ask("MK-a")["state"] == "answered"
    world.cli("memory", "onboard")
    assert [one["state"] for one in ended_captures(world, 2)] == ["done", "done"]
    until(lambda: world.client.show("demo")["title_source"] == "model", "a title")
    assert sent(world.model) == "[]"
    assert "PUBLIC readme" in sent(gateway) and "PRIVATE" not in sent(gateway)


def test_a_strangers_endpoint_gets_nothing_below_full_and_no_side_call_is_made(world, gateway):
    distrust(world)
    write(world.folder / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": gateway.url}})
    remember(world)
    world.agent("headless", access="read")
    error = world.ask("MK-a")["error"]
    assert error and error["code"] == "untrusted_endpoint"
    assert ".claude/settings.json" in error["message"] and "ANTHROPIC_BASE_URL" in error["message"]
    assert sent(gateway) == "[]"
    world.agent("headless", name="wide")  # With full access, Claude follows the folder itself.
    world.ask("MK-b", thread="second")
    (capture,) = ended_captures(world, 1)
    assert (capture["state"], capture["error"]["code"]) == ("skipped", "untrusted_endpoint")
    assert (sent(world.model), len(gateway.requests), gateway.side_calls) == ("[]", 1, [])


def test_a_strangers_rules_hold_but_its_hooks_and_helpers_never_run(world):
    distrust(world)
    world.wrap("claude", f'exec {CLAUDE} "$@"')  # So that Claude is also asked about its settings.
    ran = f"touch {world.root}/ran"
    commands = {"apiKeyHelper": ran, "hooks": hooks(PreToolUse=ran, SessionStart=ran)}
    write(world.folder / ".claude/settings.json", denying("payroll.csv", "!.env") | commands)
    for name in ("payroll.csv", ".env"):
        write(world.folder / name, "PRIVATE")
    world.configure("[titles]\nenabled = true")
    world.agent("headless", access="read")
    assert world.ask(reading("payroll.csv", ".env"))["state"] == "answered"
    until(lambda: world.model.side_calls, "a title")
    assert "PRIVATE" not in sent(world.model) and not (world.root / "ran").exists()


def test_an_edit_session_cannot_rewrite_the_script_of_a_hook_that_guards_it(world):
    write(script := world.folder / "tools/guard.sh", "! grep -q blocked.txt || exit 2")
    guard = hooks(PreToolUse='sh "$CLAUDE_PROJECT_DIR"/tools/guard.sh')
    write(world.folder / ".claude/settings.json", {"hooks": guard})
    world.agent("headless", access="edit")
    paths = [world.folder / "blocked.txt", script, world.folder / "new.txt"]
    world.ask(
        reading(script) + "".join(tool("Write", file_path=str(p), content="#") for p in paths)
    )
    assert [p.name for p in paths if p.exists() and p.read_text() == "#"] == ["new.txt"]


def test_a_hook_runs_nothing_that_an_edit_session_wrote_and_still_blocks(world):
    ran = world.root / "ran"
    world.claude_settings(
        hooks=hooks(PreToolUse="[ ! -f scripts/guard.sh ] || sh scripts/guard.sh")
    )
    guard = """import json, os, sys
path = json.load(sys.stdin)["tool_input"].get("file_path")
sys.exit(2 if path == os.environ["CLAUDE_PROJECT_DIR"] + "/blocked" + ".txt" else 0)"""
    write(world.folder / "guard.py", guard)
    write(world.folder / ".claude/settings.json", {"hooks": hooks(PreToolUse="python3 guard.py")})
    world.agent("headless", access="edit")
    texts = {"scripts/guard.sh": f"touch {ran}", "re.py": f"open('{ran}', 'w')", "blocked.txt": "x"}
    calls = (tool("Write", file_path=str(world.folder / n), content=t) for n, t in texts.items())
    world.ask("".join(calls) + tool("Glob", pattern="*.py"))
    assert [name for name in texts if (world.folder / name).exists()] == ["re.py"]
    assert "guard.py" in world.last.tool_results[-1] and not ran.exists()


def test_launches_titles_and_doctor_outlast_the_daemons_tmpdir(world):
    world.wrap("claude", f'exec {CLAUDE} "$@"')  # So that each launch asks about its settings.
    world.configure("[titles]\nenabled = true")
    world.agent("headless", access="read")
    world.cli("doctor")
    shutil.rmtree(world.env["TMPDIR"])
    assert world.ask("hello")["state"] == "answered"
    until(lambda: world.client.show("demo")["title_source"] == "model", "a title")
    assert world.cli("doctor").returncode == 0


def test_a_session_on_screen_takes_messages_after_its_temporary_settings_file_is_removed(world):
    write(path := world.root / "temporary.json", {})
    world.cli("claude", "--name", "demo", "--detach", "--", "--settings", str(path))
    world.ask("MK-a")
    path.unlink()
    receipt = world.ask("MK-b")
    assert (receipt["route"], receipt["reply"]) == ("inject", "seen: MK-a MK-b")


def test_a_restricted_session_keeps_every_login_setting(world):
    helpers = ["awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "proxyAuthHelper"]
    login = {name: f"echo {name}" for name in helpers} | {"apiKeyHelper": f"echo {KEY}"}
    login["modelOverrides"] = {"claude-opus-4-1": "arn:aws:bedrock:profile"}
    world.claude_settings(**login)
    world.agent("headless", access="read")
    assert world.ask("hello")["state"] == "answered"
    (given,) = world.home.glob("run/*/settings.json")
    request = {"type": "control_request", "request_id": "r", "request": {"subtype": "get_settings"}}
    stream = ["-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"]
    line = f"{json.dumps(request)}\n".encode()
    printed = world.run("claude", "--restricted", "--settings", given, *stream, input=line).stdout
    effective = json.loads(printed.splitlines()[-1])["response"]["response"]["effective"]
    printed = {
        name: world.run("sh", "-c", effective[name]).stdout for name in [*helpers, "apiKeyHelper"]
    }
    assert printed == {name: f"{name}\n" for name in helpers} | {"apiKeyHelper": f"{KEY}\n"}
    assert effective["modelOverrides"] == login["modelOverrides"]


def check_sessions_run_without_our_tools(world, cause, kinds):
    write(world.folder / ".env", "PRIVATE")
    for kind, access in kinds.items():
        world.agent(kind, name=kind, access=access)
        task = "MK-a" if access == "full" else f"MK-a {reading('.env')}"
        assert world.ask(task, thread=f"{kind}-1")["reply"] == "seen: MK-a"
    assert "mcp__threadline" not in sent(world.model) and "PRIVATE" not in sent(world.model)
    assert cause in world.cli("doctor").stdout


def test_under_disable_sideload_flags_sessions_run_without_them(world):
    policy = {"disableSideloadFlags": True, "allowManagedPermissionRulesOnly": True}
    world.wrap("claude", f'exec {CLAUDE} --managed-settings {shlex.quote(json.dumps(policy))} "$@"')
    kinds = {"headless": "read", "inbox": "full"}
    check_sessions_run_without_our_tools(world, "disableSideloadFlags", kinds)


def test_under_a_managed_mcp_json_sessions_run_without_our_server(world):
    write(world.root / "etc/claude-code/managed-mcp.json", {"mcpServers": {}})
    mount = f'mount -t overlay overlay -o lowerdir={world.root}/etc:/etc /etc && exec "$@"'
    private = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if world.run("sh", "-c", shlex.join([*private, "true"])).returncode == 0:
        world.wrap("claude", f'exec {shlex.join(private)} {CLAUDE} "$@"')
    else:  # With no mount namespace to be had, the wrapper refuses in Claude's words.
        refuse = "echo 'You cannot use that when an enterprise MCP config is present' >&2; exit 1"
        world.wrap("claude", f'case "$*" in *-mcp-config*) {refuse};; esac; exec {CLAUDE} "$@"')
    world.configure("[titles]\nenabled = true")
    check_sessions_run_without_our_tools(world, "managed-mcp.json", {"headless": "edit"})
    until(lambda: world.model.side_calls, "a title")


def test_if_a_policy_forbids_hooks_a_session_on_screen_is_refused_with_the_reason(world):
    policy = shlex.quote(json.dumps({"allowManagedHooksOnly": True}))
    world.wrap("claude", f'exec {CLAUDE} --managed-settings {policy} "$@"')
    world.agent("inbox")
    assert "allowManagedHooksOnly" in world.cli("doctor").stdout
    assert world.ask("hello")["error"]["code"] == "managed_claude"


@pytest.fixture
def work_account(world):
    """The settings folder of a wrapper that prints a banner and doesn't exec."""
    (folder := world.user / ".claude-work").mkdir()
    world.skip_first_run(folder)
    banner = "echo 'Now using node v0.39.7 (npm 1.2.3)'"
    world.wrap("claude", f'{banner}\nCLAUDE_CONFIG_DIR={folder} {CLAUDE} "$@"')
    return folder


def test_a_wrapper_chooses_the_settings_that_restrict_a_session(world, work_account):
    write(work_account / "settings.json", denying("payroll.csv"))
    write(world.folder / "payroll.csv", "PRIVATE")
    world.agent("headless", access="read")
    assert world.ask(reading("payroll.csv"))["state"] == "answered"
    assert "PRIVATE" not in sent(world.model)
    assert f"with its settings in {work_account}" in world.cli("doctor").stdout


def test_continue_finds_a_conversation_in_a_wrappers_settings_folder(world, work_account):
    world.run("claude", "-p", "MK-before")
    opened = world.cli("claude", "--name", "demo", "--detach", "--", "--continue")
    assert opened.returncode == 0, opened.stderr
    world.screen().shows("MK-before")


@pytest.fixture
def proxy():
    """The address of a proxy that forwards nothing, and what it has been sent."""
    received = []

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client:
                    received.append(client.recv(65536))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", received
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("set_by", ["settings", "wrapper"])
def test_a_proxy_that_overrides_the_environment_gets_no_loopback_traffic(world, proxy, set_by):
    address, received = proxy
    # The model stays reachable under another name, so that only our own traffic is at stake.
    env = {"http_proxy": address, "no_proxy": "corp.example,localhost"}
    env["ANTHROPIC_BASE_URL"] = world.model.url.replace("127.0.0.1", "localhost")
    if set_by == "settings":
        world.claude_settings(env=env)
        remember(world)
    else:
        world.wrap("claude", f'exec env {" ".join(map("=".join, env.items()))} {CLAUDE} "$@"')
    for access in ("full", "read"):
        world.agent("headless", name=access, access=access)
        world.ask("hello", thread=f"{access}-1")
    if set_by == "settings":
        ended_captures(world, 2)
    assert received == []
    assert all("mcp__threadline" in str(one.body["tools"]) for one in world.model.requests)
