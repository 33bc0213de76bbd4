"""Headless turns, the command's own time, a hop through the relay, and a daemon at rest."""

import json
import sys
import time
import uuid
from contextlib import closing

import psutil

from integration.bench.kit import Row, in_turn, sandbox, settled, timed, to_the_model
from integration.bench.servers import ECHO
from integration.relays import Relay, pair
from integration.reviewing import repository
from integration.sandbox import until
from integration.world import World

STREAM = ["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
IMPORTS = "import aiohttp.web, click; from pydantic import BaseModel"
DAEMON_IMPORTS = "import gc, os; gc.disable(); import threadline.daemon.server; os._exit(0)"


def answered(claude):
    next(line for line in claude.stdout if json.loads(line)["type"] == "result")


def write_message(claude, text):
    line = {"type": "user", "message": {"role": "user", "content": text}}
    print(json.dumps(line), file=claude.stdin, flush=True)


def one_answer(world, *options):
    """The time from the start of a bare `claude -p` until its result."""
    started = time.perf_counter()
    with world.start("claude", "-p", *STREAM[3:], *options, "hello") as claude:
        claude.stdin.close()
        answered(claude)
        return (time.perf_counter() - started) * 1000


def warm():
    with sandbox() as world, world.start("claude", *STREAM) as claude, closing(World()) as router:
        repository(world)

        def ask(text):
            write_message(claude, text)
            answered(claude)

        router.cli("daemon", "start")
        router.configure("[changes]\nenabled = false")
        router.agent("command", args=[sys.executable, "-c", ECHO])
        ways = (world.ask, ask, router.ask)
        measures = (settled(lambda n, way=way: timed(way, f"Turn {n}")) for way in ways)
        ours, bare, echoed = in_turn(100, *measures)
    yield Row("Warm headless turn, call to answer", ours, "bare stream-json", bare, times=1.5)
    yield Row("Floor: a turn of a program that answers at once", echoed, "bare stream-json", bare)


def cold():
    with sandbox() as world:
        repository(world)
        sessions = {}

        def ours(number):
            took = timed(world.ask, "hello", f"thread{number}")
            world.client.stop(f"thread{number}")
            return took

        def bare(number):
            flag = "--resume" if number in sessions else "--session-id"
            return one_answer(world, flag, sessions.setdefault(number, str(uuid.uuid4())))

        def equipped(_):
            started = time.perf_counter()
            with world.start("claude", *our_arguments) as claude:
                write_message(claude, "hello")
                answered(claude)
                return (time.perf_counter() - started) * 1000

        world.ask("hello")  # It stays, so that its tools and hooks can be used again.
        our_arguments = psutil.Process(world.session()["pid"]).cmdline()[1:-2]
        spawn, bare_spawn, resume, bare_resume, floor = in_turn(
            20, ours, bare, ours, bare, equipped
        )
    yield Row("Spawn, call to answer", spawn, "`claude -p`", bare_spawn, times=1.25)
    yield Row("Resume, call to answer", resume, "`claude -p --resume`", bare_resume, times=1.25)
    yield Row("Floor: `claude` with our tools and hooks", floor, "`claude -p`", bare_spawn)


def first():
    with sandbox() as world:
        repository(world)

        def ours(number):
            name = f"thread{number}"
            took = timed(world.cli, "send", ".", "hello", "--thread", name, "--wait", check=True)
            world.client.stop(name)
            world.client.stop_daemon()
            until(lambda: not world.processes(), "the daemon and tmux to exit")
            return took

        def bare(imports):
            return timed(world.run, sys.executable, "-c", imports, check=True) + one_answer(world)

        first, libraries, floor = in_turn(
            15, ours, lambda _: bare(IMPORTS), lambda _: bare(DAEMON_IMPORTS)
        )
    beside = "importing aiohttp, pydantic and click, and `claude -p`"
    yield Row("First answer, with no daemon running", first, beside, libraries, times=1.6)
    yield Row("Floor: importing the daemon's code, and `claude -p`", floor, "the same", libraries)


def command():
    with sandbox() as world:
        world.agent("command")
        world.hold("MK-first")  # So that no agent's work is timed too.
        ours, bare = in_turn(
            100,
            lambda _: timed(world.cli, "send", "demo", "hello", check=True),
            lambda _: timed(world.run, sys.executable, "-c", "import click, json, socket"),
        )
    yield Row(
        "`threadline send`, whole process", ours, "importing click, json, socket", bare, times=1.3
    )


def hop():
    with sandbox() as world, closing(World()) as bob:
        bob.cli("daemon", "start")
        pair(world, bob, Relay(world).url, access="full")

        def measure(sender):
            def once(number):
                text, sent = f"MK-{sender is bob}{number}x", []
                took = to_the_model(world, text, lambda: sent.append(sender.send(text)))
                sender.final(*sent)
                return took

            return settled(once)

        remote, local = in_turn(100, measure(bob), measure(world))
    yield Row("Through the relay, call to model", remote, "sent locally", local, more=15)


def idle(seconds=60):
    with sandbox() as world:
        world.ask("hello")  # Its session stays warm.
        daemon = psutil.Process(world.client.daemon_status()["pid"])
        time.sleep(2)
        before = sum(daemon.cpu_times()[:4])
        time.sleep(seconds)
        share = (sum(daemon.cpu_times()[:4]) - before) / seconds * 100
        yield Row("Idle daemon, memory", [daemon.memory_info().rss / 1e6], unit="MB", under=120)
        yield Row("Idle daemon, share of a core", [share], unit="%", under=0.2)
