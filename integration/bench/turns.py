"""Headless turns, the command's own time, a hop through the relay, and a daemon at rest."""

import json
import sys
import time
import uuid
from contextlib import closing

import psutil

from integration.bench.kit import Row, in_turn, sandbox, timed, to_the_model
from integration.relays import Relay, pair
from integration.reviewing import repository
from integration.world import World

STREAM = ["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
PAUSE = 0.1  # For what each still does after it has answered.


def answered(claude):
    next(line for line in claude.stdout if json.loads(line)["type"] == "result")


def settled(measure):
    def once(number):
        time.sleep(PAUSE)
        return measure(number)

    return once


def warm():
    with sandbox() as world, world.start("claude", *STREAM) as claude:
        repository(world)

        def ask(text):
            line = {"type": "user", "message": {"role": "user", "content": text}}
            print(json.dumps(line), file=claude.stdin, flush=True)
            answered(claude)

        measures = (settled(lambda n, way=way: timed(way, f"Turn {n}")) for way in (world.ask, ask))
        ours, bare = in_turn(100, *measures)
    yield Row("Warm headless turn, call to answer", ours, "bare stream-json", bare, more=25)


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
            session, started = sessions.setdefault(number, str(uuid.uuid4())), time.perf_counter()
            with world.start("claude", "-p", *STREAM[3:], flag, session, "hello") as claude:
                claude.stdin.close()
                answered(claude)
                return (time.perf_counter() - started) * 1000

        spawn, bare_spawn, resume, bare_resume = in_turn(20, ours, bare, ours, bare)
    yield Row("Spawn, call to answer", spawn, "`claude -p`", bare_spawn, times=1.25)
    yield Row("Resume, call to answer", resume, "`claude -p --resume`", bare_resume, times=1.25)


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
