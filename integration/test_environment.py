"""Launches under the user's proxy, shell, limits and versions."""

import os
import resource
import socket
from contextlib import ExitStack, closing

import psutil
import pytest

from integration.proxy import RecordingProxy
from integration.sandbox import call, until
from integration.test_daemon import in_namespace


@pytest.fixture
def proxy():
    with closing(RecordingProxy()) as server:
        yield server


def answer_without(proxy, world, message):
    until(lambda: proxy.targets or world.client.receipt(message)["state"] == "answered")
    assert proxy.targets == []


def has_our_tools(request):
    return any(tool["name"].startswith("mcp__threadline__") for tool in request.body["tools"])


@pytest.mark.parametrize(
    ("kind", "variable", "bypass"),
    [
        ("headless", "http_proxy", {"no_proxy": "corp.example"}),
        ("codex", "ALL_PROXY", {"NO_PROXY": "*"}),
        ("command", "HTTP_PROXY", {}),
    ],
)
def test_loopback_never_goes_by_proxy(world, proxy, kind, variable, bypass):
    os.environ.update({variable: proxy.url, **bypass})
    world.agent(kind)
    answer_without(proxy, world, world.send("hello"))
    assert kind != "headless" or has_our_tools(world.last)


def test_a_persons_own_session_keeps_their_proxy_and_bypasses_it_for_loopback(world, proxy):
    world.client.start_daemon()
    world.cli("claude", "--name", "demo", "--detach", env={"HTTP_PROXY": proxy.url})
    answer_without(proxy, world, world.client.send("demo", "hello")["id"])
    env = psutil.Process(world.session()["pid"]).environ()
    assert env["HTTP_PROXY"] == proxy.url and "127.0.0.1" in env["no_proxy"]


def test_a_proxy_that_a_wrapper_sets_is_bypassed_for_a_turn_and_its_title(world, proxy):
    world.wrap("claude", f'http_proxy={proxy.url} exec real "$@"')
    world.configure("[titles]\nenabled = true")
    answer_without(proxy, world, world.send("hello"))
    until(lambda: proxy.targets or world.client.show("demo")["title"] == world.model.title)
    assert proxy.targets == []


def test_variables_that_a_shell_treats_specially_arrive_when_sh_is_bash(world):
    special = {"UID": "501", "EUID": "501", "PPID": "1", "IFS": ":", "ENV": "/no/rc", "a.b": "c"}
    special["BASH_FUNC_greet%%"] = "() { echo hello\n}"
    state = {"SHELLOPTS": "errexit:nounset:noclobber", "BASHOPTS": "failglob", "OPTIND": "x"}
    variables = " ".join(f"'{name}={value}'" for name, value in (special | state).items())
    in_namespace(world, 'mount --bind "$(command -v bash)" /bin/sh', f"env {variables}")
    for kind in ("command", "inbox", "headless"):
        world.agent(kind, name=kind)
        receipt = world.ask("MK-a", f"on-{kind}")
        assert receipt["reply"] == "seen: MK-a", receipt["error"]
    assert psutil.Process(world.session("on-headless")["pid"]).environ().items() >= special.items()


def start_with_descriptors(world, soft, hard):
    def lower():
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))

    world.cli("daemon", "start", env={"LANG": "C.UTF-8"}, preexec_fn=lower)


def waiting_clients(world, count):
    """Connections that hold a descriptor of the daemon each, as `threadline wait` does."""
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(f"{world.home}/daemon.sock")
        return stack.pop_all()


def test_the_daemon_raises_its_limit_on_open_files_and_agents_get_the_users(world):
    start_with_descriptors(world, 256, 4096)
    daemon = psutil.Process(int((world.home / "daemon.lock").read_text()))
    log = world.home / "daemon.log"
    with waiting_clients(world, 260):
        until(lambda: daemon.num_fds() > 260 or " ERROR " in log.read_text())
        assert "Too many open files" not in log.read_text()
        world.ask(call("list_agents"))
        assert has_our_tools(world.last) and "error" not in world.last.tool_results[0]
    program = ["sh", "-c", "ulimit -Sn > limit; cat > /dev/null"]
    world.agent("command", args=program)
    world.send("hello", "shell")
    limit = world.folder / "limit"
    assert until(lambda: limit.exists() and limit.read_text()) == "256\n"


def test_more_clients_than_a_hard_limit_allows_do_not_stop_a_turn(world):
    start_with_descriptors(world, 256, 256)
    world.agent("command")
    world.hold("MK-a")
    world.send("MK-b")
    log = world.home / "daemon.log"
    with waiting_clients(world, 260):
        world.model.release("gate")
        until(lambda: "MK-b" in world.last.turn or " ERROR " in log.read_text())
    assert "only 256 files" in world.cli("doctor").stdout
    assert "Too many open files" not in log.read_text()


def test_a_tmux_that_is_too_old_is_refused_with_the_remedy(world):
    old = '[ "$1" = -V ] && echo "tmux 3.1c" && exit; echo "bad value: failed" >&2; exit 1'
    world.wrap("tmux", old)
    error = world.json("send", ".", "hello", "--wait")["error"]
    assert error["code"] == "tmux_too_old" and "Install tmux 3.2 or later" in error["message"]
    assert world.client.threads() == []


def test_an_sqlite_that_is_too_old_is_named_by_commands_and_by_doctor(world):
    old = (
        "import sqlite3\nsqlite3.sqlite_version = '3.34.1'\nsqlite3.sqlite_version_info = 3, 34, 1"
    )
    (world.root / "sitecustomize.py").write_text(old)
    env = {"PYTHONPATH": str(world.root)}
    done = world.cli("threads", env=env)
    assert "SQLite 3.34.1 is too old. Threadline needs 3.37 or later" in done.stderr
    assert not (world.home / "threadline.db").exists()
    checks = {check["name"]: check["status"] for check in world.json("doctor", env=env)["checks"]}
    assert checks.items() >= {"sqlite": "failed", "daemon": "failed", "tmux": "ok"}.items()
