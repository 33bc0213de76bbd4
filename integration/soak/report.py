"""Gathers a finished soak's record, has it judged, and counts what happened."""

import io
import subprocess
import tarfile
from collections import Counter

from integration.soak import evidence, memory
from integration.soak.judge import Branch, Judge
from integration.soak.senders import brief

KILLS = ("daemon", "agent", "tmux")


def build(world, plan, record):
    bursts = [burst for thread in plan.names for burst in plan.bursts(thread)]
    ended, troubles, merges = list(record.bursts), list(record.troubles), list(record.merges)
    receipts = {
        (one["thread"], number): receipt
        for one in ended
        for number, receipt in enumerate(one["receipts"], one["first"])
    }
    if plan.on_programs:
        found = evidence.of_programs(record.of_programs())
    else:
        overtakes = {(one.thread, one.numbers[-1]): one.numbers[0] for one in bursts if one.steers}
        found = evidence.of_requests(record.requests, overtakes)
    starts = [one["at"] for one in record.pieces]
    after = {(one["thread"], one["number"]): one["id"] for one in record.dependencies if one["id"]}
    deaths = [(one["at"], one["thread"]) for one in troubles if one["kind"] in ("agent", "tmux")]
    deaths += [(at, None) for at in starts[1:]]
    branch = _branch(world) if merges else Branch()
    judge = Judge(bursts, receipts, _stored(world, plan), found, after, deaths, merges, branch)
    caused = Counter(one["kind"] for one in troubles)
    return {
        "faults": judge.faults(),
        "failures": [one["error"] for one in record.failures],
        "memory": memory.verdict(list(record.memory), plan.messages),
        "troubles left out": len(plan.troubles()) - len(troubles),
        "states": Counter(_ending(one["state"], one["error"]) for one in receipts.values()),
        "messages by agent": Counter(plan.agent(thread) for thread, _ in receipts),
        "turns": len({one["turn"] for one in receipts.values()} - {None}),
        "kills": {victim: caused[victim] for victim in KILLS},
        "restarts": len(starts) - 1,
        "usage limits": caused["usage limit"],
        "full disks": caused["full disk"],
        "steering": Counter(one.last for one in bursts if one.steers),
        "joined": sum(one["joined"] for one in receipts.values()),
        "sent --after": len(after),
        "merges": Counter(_ending(m["state"], m["error"] and m["error"]["code"]) for m in merges),
        "seen by the senders": sum((Counter(one["seen"]) for one in ended), Counter()),
        "model's statuses": Counter(one["status"] for one in record.requests),
        "given again, as a kill had erased it": sum(n > 1 for n in found.given.values()),
        "history rebuilt": sum(one["history_rebuilt"] for one in receipts.values()),
        "errors in the daemon's logs": sum(
            log.read_text().count(" ERROR ") for log in world.home.glob("daemon.log*")
        ),
        "database in MB": round(
            sum(file.stat().st_size for file in world.home.glob("threadline.db*")) / 1e6, 1
        ),
        "seconds": _seconds(starts, [one["at"] for one in ended]),
    }


def shortfalls(report):
    """Why the soak has failed. Empty if it has passed."""
    found = [f"{len(faults)} {kind}" for kind, faults in report["faults"].items() if faults]
    flat = report["memory"]["flat"]
    if not flat:
        found.append(
            "memory or open files grew"
            if flat is False
            else "too little of the memory was measured"
        )
    found += report["failures"]
    if report["memory"]["daemons"] > report["restarts"] + 1:
        found.append("the daemon died by itself")
    if report["troubles left out"]:
        found.append("the messages ended before all troubles had come")
    return found


def _ending(state, code):
    return f"{state} ({code})" if code else state


def _stored(world, plan):
    """A message that is there twice gets a number that was never sent."""
    found = {}
    for thread in plan.names:
        for message in world.client.show(thread)["messages"]:
            number = int(message["text"].split()[0].removeprefix("MK-"))
            found[thread, -1 - number if (thread, number) in found else number] = brief(message)
    return found


def _branch(world):
    log = world.git("log", "--format=%H %s", "main").splitlines()
    command = ["git", "archive", "main"]
    archive = subprocess.check_output(command, cwd=world.folder, env=world.env)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        files = {one.name: tar.extractfile(one).read().decode() for one in tar if one.isfile()}
    return Branch(dict(line.split(" ", 1) for line in log), files)


def _seconds(starts, ends):
    """The time of all pieces, without the pauses between them."""
    bounds = zip(starts, [*starts[1:], float("inf")], strict=True)
    return round(sum(max([a, *(at for at in ends if at < b)]) - a for a, b in bounds))
