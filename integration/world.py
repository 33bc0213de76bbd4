"""The sandbox as a test drives it."""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess

from integration import acp, codex
from integration.driver import Driver
from integration.sandbox import THREADLINE, Sandbox, is_running, until
from threadline.client import Client
from threadline.core.errors import ThreadlineError
from threadline.core.text import printable
from threadline.harness.claude.screen import input_box

COMMAND_AGENT = Path(__file__).with_name("command_agent.py")


def script(*steps):
    """A message that the command agent plays."""
    return json.dumps(steps)


class Screen:
    """A person at a tmux pane."""

    def __init__(self, world, socket, pane):
        self.world, self.socket, self.pane = world, socket, pane

    def tmux(self, command, *arguments):
        done = self.world.run("tmux", "-u", "-S", self.socket, command, "-t", self.pane, *arguments)
        return done.stdout

    def run(self, *command):
        return self.world.run("tmux", "-S", self.socket, *command).stdout

    def styled(self):
        return self.tmux("capture-pane", "-p", "-e", "-J")

    def text(self):
        return printable(self.styled())

    def box(self):
        return input_box(self.tmux("capture-pane", "-p", "-e").splitlines())

    def shows(self, text):
        until(lambda: text in self.text(), f"{text!r} on the screen")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, text):
        until(lambda: self.box() == "", "an empty input box")
        self.tmux("set-buffer", "--", text)
        self.tmux("paste-buffer", "-p") if " " in text else self.press("-l", text)
        until(lambda: self.box() == "".join(text.split()), "the typing to show")

    def submit(self, text):
        self.type(text)
        self.press("Enter")

    def enter(self, command):
        """At a shell."""
        self.press("-l", f"{command}\r")

    def point_at(self, option):
        """A dialog that has just opened ignores keys, so they are pressed until it obeys."""
        self.shows(option)
        until(lambda: self._at(option) or self.press("Down"), pause=0.3)

    def choose(self, option):
        self.point_at(option)
        until(lambda: not self._at(option) or self.press("Enter"), pause=0.3)

    def _at(self, option):
        return re.search(rf"\u276f (\d\. )?{option}", self.text())


class World(Sandbox, Driver):
    """Its client starts the daemon from os.environ, which must be `env` by then."""

    until, is_running = staticmethod(until), staticmethod(is_running)

    def __init__(self, model=None, forks=None, root=None, commands=None, relays=None):
        super().__init__(model, root)
        self.client, self._forks = Client(self.home), forks
        self._commands, self._relays, self._has_forked = commands, relays, False
        if forks:
            self.client._transport.start = lambda: self._fork(dict(os.environ))
        self.configure("")

    def _fork(self, env):
        self.forked.append(self._forks.start(self.client._transport, env))
        self._has_forked = True

    def cli(self, *arguments, **options):
        if options.get("env") or {"daemon", "doctor"} & {*arguments[:1]}:
            return super().cli(*arguments, **options)
        self._fork_the_first()
        if not self._commands or options.keys() - {"cwd", "input"}:
            return super().cli(*arguments, **options)
        command = self._fork_command(self._commands, arguments, cwd=options.get("cwd"))
        output, errors = command.communicate(options.get("input", b""), timeout=150)
        return CompletedProcess(command.args, command.returncode, output.decode(), errors.decode())

    def start_relay(self, arguments, env, log):
        if not self._relays:
            return self.start(THREADLINE, *arguments, env=env, stderr=log)
        return self._fork_command(self._relays, arguments, env, stderr=log)

    def _fork_command(self, server, arguments, env=None, cwd=None, stderr=None):
        argv, env = [THREADLINE, *arguments], self.env | (env or {})
        command = server.start(argv, env, cwd or self.folder, stderr)
        self.forked.append(command.process)
        return command

    def shell(self):
        self._fork_the_first()
        shell = self.terminal("env", "PS1=ready> ", "bash", "--norc", "--noprofile")
        shell.shows("ready>")
        return shell

    def _fork_the_first(self):
        if self._forks and not self._has_forked:
            with suppress(ThreadlineError):  # The command will say why.
                self._fork(self.env)

    def add_script(self, program, script):
        """Puts a shell script on the PATH, and returns its path."""
        (path := self.bin / program).unlink(missing_ok=True)  # Never write through a link.
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    def wrap(self, program, script):
        """Puts a shell script in the place of a program. The script can run it as `real`."""
        (self.bin / program).rename(self.bin / "real")
        self.add_script(program, script)

    def claude_settings(self, **settings):
        (self.claude_dir / "settings.json").write_text(json.dumps(settings))

    def agent(self, kind, name="bot", **options):
        """An agent that takes messages that way: headless, inbox, paste, or a harness's name."""
        if kind == "command":
            options = {
                "harness": kind,
                "args": [sys.executable, "-S", str(COMMAND_AGENT)],
                **options,
            }
        if kind == "codex":
            codex.install(self)
            options["harness"] = kind
        if kind in acp.PROGRAMS:
            acp.install(self, kind)
            options.setdefault("harness", kind)
        if kind == "paste":
            options.setdefault("access", "edit")  # A restricted session has no inbox.
        self.client.add_agent(name, self.folder, interactive=kind in ("inbox", "paste"), **options)
        self.default = name

    def json(self, *arguments, **options):
        end = arguments.index("--") if "--" in arguments else len(arguments)
        return json.loads(self.cli(*arguments[:end], "--json", *arguments[end:], **options).stdout)

    def screen(self, thread="demo"):
        pane = until(lambda: self.session(thread)["tmux"], "a pane")
        return Screen(self, pane["socket"], pane["pane"])

    def terminal(self, *command, width=100, server="user"):
        """Runs a command on a tmux server of the user's own."""
        socket = str(self.root / f"{server}.sock")
        done = self.run(
            *("tmux", "-u", "-S", socket, "new-session", "-d", "-P", "-F", "#{pane_id}"),
            *("-x", str(width), "-y", "40", *command),
        )
        return Screen(self, socket, done.stdout.strip())

    def client_of(self, screen):
        """A terminal in which a person is attached to that pane."""
        attach = ("env", "-u", "TMUX", "tmux", "-S", screen.socket, "attach", "-t", screen.pane)
        client = self.terminal(*attach, server="outer")
        until(lambda: screen.run("list-clients"), "the client to attach")
        return client

    def transcript(self, thread="demo"):
        pattern = f"projects/*/{self.session(thread)['id']}.jsonl"
        return until(lambda: next(self.claude_dir.glob(pattern), None), "a transcript")

    def kill(self, pid):
        os.kill(pid, signal.SIGKILL)
        until(lambda: not is_running(pid), "the process to die")

    def kill_daemon(self):
        self.kill(self.client.daemon_status()["pid"])

    def lose_sessions(self):
        for kept in (self.claude_dir / "projects", codex.home(self) / "sessions"):
            shutil.rmtree(kept, ignore_errors=True)
        shutil.rmtree(self.home / "sessions", ignore_errors=True)
