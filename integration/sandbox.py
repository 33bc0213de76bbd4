"""A throwaway world: its own home, tmux servers and dummy key, with the scripted model."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from integration.model_server import ModelServer

KEY = "sk-dummy-000000000000000000000000"
PROJECT = Path(__file__).parent.parent
THREADLINE = Path(sys.executable).with_name("threadline")
MEMOIR = PROJECT / ".venv-memoir/bin/memoir-mcp"
CLAUDE = Path(importlib.util.find_spec("claude_agent_sdk").origin).parent / "_bundled/claude"


def until(condition, what="the condition", seconds=60, pause=None):
    """Waits for a true value, and returns it. Each look has a cost, so they grow rarer."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, f"gave up waiting for {what}"
        time.sleep(min(0.02 + waited / 4, 0.15) if pause is None else pause)
    return value


def copy_project(destination):
    """The checkout without what was built or installed in it."""
    litter = shutil.ignore_patterns(".*", "build", "*.egg-info", "node_modules")
    shutil.copytree(PROJECT, destination, ignore=litter)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def tool(name, /, **arguments):
    """The directive that makes the scripted model call a tool."""
    inert = json.dumps(arguments).replace("[[", r"[\u005b").replace("]]", r"\u005d]")
    return f"[[tool {name} {inert} ]]"  # Directives inside it are for whoever is sent them.


def call(name, /, **arguments):
    """The same for one of Threadline's own tools."""
    return tool(f"mcp__threadline__{name}", **arguments)


def hooks(**commands):
    """The `hooks` of a user's Claude settings."""
    return {on: [{"hooks": [{"type": "command", "command": run}]}] for on, run in commands.items()}


class Sandbox:
    def __init__(self, model=None, root=None):
        # Under /tmp, because a socket's path must be short.
        self.root = Path(root or tempfile.mkdtemp(prefix="tl-", dir="/tmp")).resolve()
        self.user, self.folder, self.bin, runtime = (
            self.root / name for name in ("user", "project", "bin", "runtime")
        )
        self.home = self.user / ".threadline"
        self.claude_dir = self.user / ".claude"
        for folder in (self.user, self.folder, self.bin, runtime, self.claude_dir):
            folder.mkdir(mode=0o700, exist_ok=True)
        programs = {"claude": CLAUDE, "tmux": shutil.which("tmux"), "git": shutil.which("git")}
        for name, path in {**programs, "threadline": THREADLINE}.items():
            (self.bin / name).symlink_to(path)
        self.forked = []  # Processes that show the environment of what they were forked from.
        psutil.process_iter.cache_clear()  # A pid may have been reused since the last look.
        # A root that was used before may have processes left from a killed run.
        self._older = {psutil.Process()} if root else set(psutil.process_iter())
        self.model = model or ModelServer()
        self.env = {
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "HOME": str(self.user),
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "TMPDIR": str(runtime),
            "TMUX_TMPDIR": str(runtime),
            "XDG_RUNTIME_DIR": str(runtime),
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",  # It clones from GitHub.
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_INSTALLATION_CHECKS": "1",  # On screen, it has dpkg search every package.
        }
        self.skip_first_run(self.user)

    def use(self, model):
        self.model.close()
        self.model = model
        os.environ["ANTHROPIC_BASE_URL"] = self.env["ANTHROPIC_BASE_URL"] = model.url

    def skip_first_run(self, folder):
        seen = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]]},
            "projects": {str(self.folder): {"hasTrustDialogAccepted": True}},
        }
        (folder / ".claude.json").write_text(json.dumps(seen))

    def run(self, *command, env=None, cwd=None, input=b"", **options):
        done = subprocess.run(
            command,
            env=self.env | (env or {}),
            cwd=cwd or self.folder,
            input=input,
            capture_output=True,
            timeout=150,
            **options,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    def start(self, *command, env=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {**pipes, "text": True, "cwd": self.folder, **options}
        return subprocess.Popen(command, env=self.env | (env or {}), **options)

    def cli(self, *arguments, **options):
        return self.run(THREADLINE, *arguments, **options)

    def git(self, *arguments, **options):
        who = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
        done = self.run("git", *who, *arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def processes(self):
        """Those that this sandbox started: only they have its home."""
        found = [one for one in self.forked if one and one.is_running() and is_running(one.pid)]
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process not in self._older and process.environ().get("HOME") == str(self.user):
                    found.append(process)
        return found

    def running(self, word):
        """The pids of its processes that have an argument that ends so."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process.pid] * any(one.endswith(word) for one in process.cmdline())
        return found

    def kill_everything(self):
        """As a power cut would. All are stopped first, so that none acts on another's death."""

        def all_gone():
            left = self.processes()
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for process in left:
                    with suppress(psutil.NoSuchProcess):
                        process.send_signal(number)
            return not left

        until(all_gone, "the sandbox's processes to end")

    def close(self):
        self.kill_everything()
        self.model.close()
        until(lambda: shutil.rmtree(self.root, ignore_errors=True) or not self.root.exists())
