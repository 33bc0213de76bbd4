"""Sends to one thread while other threads do heavy things, beside a daemon that does nothing."""

import itertools
import json
import os
import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psutil

from integration import a2a_kit
from integration.bench import scale
from integration.bench.kit import Row, in_turn, p99, sandbox
from integration.bench.servers import request
from integration.reviewing import repository
from integration.sandbox import THREADLINE
from integration.world import World
from threadline.client import Client

SEND_INTERVAL = 0.05
LONG_QUEUE = "[threads]\nmax_queued = 100000"
LEAST_SECONDS = 5  # A heavy thing is repeated for this long, which makes 100 sends.
LONGEST_JOB = 1800  # Seconds.
# A message to this agent is a function's name and a number.
PROGRAM = """import json, os, sys, time

def say(**line):
    print(json.dumps({"id": given["id"], **line}))

def stream(count, **line):
    for _ in range(count):
        say(text="twenty characters.. ", **line)
        time.sleep(0.001)

def deltas(count):
    stream(count, type="text")

def chunks(count):
    stream(count, type="artifact", append=True, last=False)

def stray(megabytes):
    for _ in range(megabytes * 10_000):
        print("x" * 99)

def add(count):
    for number in range(count):
        os.makedirs(folder := f"{given['id']}/d{number // 100}", exist_ok=True)
        with open(f"{folder}/f{number}.py", "w") as file:
            print(f"x = {number}", file=file)

def edit(_):
    with open("app.py", "a") as file:
        print(given["id"], file=file)

for given in map(json.loads, sys.stdin):
    say(type="confirm")
    if given["text"] != "hold":
        name, number = given["text"].split()
        globals()[name](int(number))
        say(type="answer", text="Done.")
"""


class SlowestRow(Row):
    """Judged by the 99th percentile, and not by the median."""

    def judge(self):
        slowest = Row("", [p99(self.ours)], theirs=[p99(self.theirs)], more=self.more)
        result, target, used = slowest.judge()
        return result, f"{target} at p99", used


def add_program(world, name="heavy", folder=None, **options):
    args = [sys.executable, "-S", "-c", PROGRAM]
    world.client.add_agent(name, folder or world.folder, harness="command", args=args, **options)


def run(world, *arguments):
    """By the command, since parsing a large response here would hold up the senders."""
    with world.start(THREADLINE, *arguments, stdout=subprocess.DEVNULL) as command:
        _, errors = command.communicate(timeout=LONGEST_JOB)
    assert command.returncode == 0, errors


def ask(world, text, thread, *options):
    run(world, "send", "heavy", text, "--thread", thread, "--wait", *options)


def daemon(world):
    return psutil.Process(world.client.daemon_status()["pid"])


def send_steadily(world, ended):
    """Each send counts from when it was due, so a stall counts in every send that it delays."""
    client, samples = Client(world.home), []
    thread = f"steady-{uuid.uuid4().hex}"
    client.send("steady", "hold", thread=thread)
    started = time.perf_counter() + 0.5  # By then its process has started.
    for number in itertools.count():
        due = started + number * SEND_INTERVAL
        time.sleep(max(due - time.perf_counter(), 0))
        if ended.done() and due > ended.result():
            break
        sent = client.send("steady", "hold", thread=thread)
        samples.append((time.perf_counter() - due) * 1000)
        assert sent["state"] == "queued"
    return samples


def beside(name, world, quiet, heavy):
    """Repeats `heavy`, which is given the round's number, while both daemons get the same sends."""
    ended = Future()  # With the time.
    os.sync()  # Or both daemons' commits would wait for what the setup has written.
    with ThreadPoolExecutor(2) as pool:
        sending = [pool.submit(send_steadily, one, ended) for one in (world, quiet)]
        try:
            time.sleep(0.5)
            until, number = time.monotonic() + LEAST_SECONDS, 0
            while time.monotonic() < until:
                heavy(number := number + 1)
        finally:
            ended.set_result(time.perf_counter())
        ours, theirs = (one.result() for one in sending)
    return SlowestRow(f"Send during {name}", ours, "a quiet daemon", theirs, more=100)


def add_steady_agent(world):
    world.configure(LONG_QUEUE)
    (folder := world.root / "steady").mkdir()
    add_program(world, "steady", folder)


@contextmanager
def two_daemons():
    with sandbox() as world, closing(World()) as quiet:
        for one in (world, quiet):
            one.cli("daemon", "start", check=True)
            add_steady_agent(one)
        repository(world)
        world.git("config", "--global", "gc.auto", "0")
        for key, value in {"user.name": "A", "user.email": "a@example.com"}.items():
            world.git("config", key, value)
        add_program(world)
        yield world, quiet


def streams():
    for kind, what, sizes in [
        ("deltas", "a stream of {:,} deltas", (1_500, 15_000)),
        ("chunks", "an artifact of {:,} chunks", (1_500, 15_000)),
        ("stray", "{} MB of stray output", (20, 200)),
    ]:
        with two_daemons() as (world, quiet):
            for size in sizes:

                def stream(_, text=f"{kind} {size}"):
                    ask(world, text, "demo", "--stream")

                yield beside(what.format(size), world, quiet, stream)


def many_files():
    for size in (15_000, 150_000):
        with two_daemons() as (world, quiet):

            def turn(number, size=size):
                ask(world, f"add {size}", thread := f"files{number}")
                ask(world, "edit 1", thread)
                run(world, "show", thread)
                run(world, "diff", thread)

            def undo(number):
                first = world.client.show("files1")["messages"][0]["id"]
                run(world, "undo", "files1", *(["--message", first] if number == 1 else []))

            def merge(number, size=size):
                ask(world, f"add {size}", thread := f"merged{number}", "--worktree")
                run(world, "merge", thread)

            yield beside(f"a turn that adds {size:,} files, and its `diff`", world, quiet, turn)
            yield beside(f"an undo of {size:,} files", world, quiet, undo)
            world.git("add", ".")
            world.git("commit", "-qm", "second")
            yield beside(f"a merge of {size:,} files", world, quiet, merge)


def searches():
    for threads in (100_000, 1_000_000):
        with sandbox() as world, closing(World()) as quiet:
            scale.fill(world, threads)
            for one in (world, quiet):
                one.cli("daemon", "start", check=True)
                add_steady_agent(one)
            words = itertools.cycle(scale.SEARCHES.values())

            def search(_, words=words):
                run(world, "threads", "--search", next(words), "--json")

            yield beside(f"searches in {threads * 10:,} messages", world, quiet, search)


def pad(transcript, megabytes):
    """Adds an abandoned branch in front, which Claude reads and doesn't send to the model."""
    rows = transcript.read_text().splitlines(keepends=True)
    asked, said = (
        next(row for row in map(json.loads, rows) if row["type"] == kind)
        for kind in ("user", "assistant")
    )
    said["message"]["content"] = [{"type": "text", "text": "A line of an answer.\n" * 150}]
    with transcript.open("w") as file:
        while file.tell() < megabytes * 10**6:
            for row in (asked, *[said] * 9):
                branch = {"uuid": str(uuid.uuid4()), "parentUuid": None}
                print(json.dumps(row | branch, separators=(",", ":")), file=file)
        file.writelines(rows)


def transcripts():
    for size in (100, 1_000):
        with two_daemons() as (world, quiet):
            world.agent("headless")
            world.ask("hello")
            transcript = world.transcript()
            world.client.stop("demo")
            pad(transcript, size)

            def read(_):
                run(world, "send", "demo", "hello", "--wait")
                run(world, "stop", "demo")
                run(world, "fork", "demo")
                run(world, "sessions", "--search", "nowhere")

            what = f"a resume, a fork and a search of a {size} MB transcript"
            yield beside(what, world, quiet, read)


def oversize_requests():
    for size in (1.5, 15, 150):
        with two_daemons() as (world, quiet):
            a2a_kit.serve(world, LONG_QUEUE)
            process = daemon(world)
            token, resident = a2a_kit.Holder(world, agent="heavy").token, []
            message = a2a_kit.message("PARTS")
            call = {
                "jsonrpc": "2.0",
                "id": 1,
                "method": "SendMessage",
                "params": {"message": message},
            }
            parts = ",".join(["{}"] * int(size * 10**6 / 3))
            body = json.dumps(call).replace('{"text": "PARTS"}', parts).encode()
            headers = {"A2A_Version": "1.0", "Authorization": f"Bearer {token}"}
            data = request("/agents/heavy", body, **headers)

            def post(_, data=data, process=process, resident=resident):
                with (
                    ThreadPoolExecutor(1) as pool,
                    socket.create_connection(("127.0.0.1", world.port), timeout=120) as server,
                ):
                    refused = pool.submit(refusal, server, data)
                    while not refused.done():
                        resident.append(process.memory_info().rss / 10**6)
                        time.sleep(0.005)
                    refused.result()
                time.sleep(0.2)

            what = f"an A2A request of {size} MB of `{{}}`"
            yield beside(what, world, quiet, post)
            yield Row(f"Peak memory during {what}", [max(resident)], unit="MB")


def refusal(server, data):
    with suppress(ConnectionError):  # The server may refuse before it has read everything.
        server.sendall(data)
        response = server.recv(2**16)
        assert not response.startswith(b"HTTP/1.1 401"), response


def cpu_time(world, text, thread, rounds):
    """Milliseconds for each turn: the daemon's and git's. The system counts in steps of 10."""
    process = daemon(world)
    before = sum(process.cpu_times()[:4])
    for _ in range(rounds):
        assert world.final(world.send(text, thread))["state"] == "answered"
    return (sum(process.cpu_times()[:4]) - before) * 1000 / rounds


def growth():
    with sandbox() as world:
        repository(world)
        add_program(world)
        world.default = "heavy"
        world.ask("chunks 1")  # Starts the process.
        for kind, what, size in [("chunks", "artifact chunks", 150), ("deltas", "deltas", 1_500)]:
            many, few = in_turn(
                3,
                lambda _, text=f"{kind} {size * 10}": cpu_time(world, text, "demo", 1),
                lambda _, text=f"{kind} {size}": cpu_time(world, text, "demo", 2),
                warm_up=0,
            )
            yield Row(f"CPU for {size * 10:,} {what}", many, f"{size:,} of them", few, times=12)
        [stray] = in_turn(3, lambda _: cpu_time(world, "stray 20", "demo", 1), warm_up=0)
        yield Row("CPU for 20 MB of stray output", stray)


def edits():
    with sandbox() as large, closing(World()) as small:
        for world, files in {large: 10_000, small: 1}.items():
            world.cli("daemon", "start", check=True)
            repository(world)
            add_program(world)
            world.default = "heavy"
            world.ask(f"add {files}")
        after, without = in_turn(
            5, *(lambda _, one=one: cpu_time(one, "edit 1", "demo", 4) for one in (large, small))
        )
    yield Row(
        "CPU for an edit after a 10,000-file turn", after, "with no such turn", without, times=4
    )


def under_load():
    for part in (growth, edits, streams, many_files, searches, transcripts, oversize_requests):
        yield from part()
