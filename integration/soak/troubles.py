"""Kills the daemon, agents and tmux, reaches usage limits and fills the disk, as the plan says."""

import os
import random
import sqlite3
import time
from contextlib import closing, suppress

import psutil

from integration.sandbox import until
from integration.soak.memory import may_kill_daemon
from threadline.core.turn import CRASH_TRIES

EARLY = ["daemon", "daemon", "agent", "tmux"]
LATE = ["agent"] * 4 + ["tmux"]  # One daemon lives on, so that its memory can be watched.
FULL_SECONDS = 2, 12  # The least and the most for which the disk stays full.


class Troubles:
    """The seed fixes which trouble comes when. The moment at which one lands still varies."""

    def __init__(self, world, plan, log, progress, disk):
        self._world, self._plan, self._log = world, plan, log
        self._progress, self._disk, self._chance = progress, disk, random.Random()

    def run(self):
        progress, past = self._progress, [one["kind"] for one in self._log]
        kills = sum(kind in EARLY for kind in past)
        for due, kind in self._plan.troubles()[len(past) :]:
            if not progress.reaches(due):
                return
            time.sleep(self._chance.uniform(0, 0.1 if self._plan.on_programs else 0.3))
            if kind == "kill":
                until(lambda kills=kills: self._kill(kills) or progress.over, "a victim", 600)
                kills += 1
                continue
            self._log.add(kind=kind, at=time.time())
            self._world.model.reach_usage_limit() if kind == "usage limit" else self._fill_disk()

    def _fill_disk(self):
        """Also takes the room that others free meanwhile."""
        end = time.monotonic() + self._chance.uniform(*FULL_SECONDS)
        try:
            until(lambda: self._disk.fill() or time.monotonic() > end)
        finally:
            self._disk.free()

    def _kill(self, count):
        early = may_kill_daemon(self._progress.done, self._plan.messages)
        victims = EARLY if early else LATE
        victim = victims[count % len(victims)]
        with suppress(psutil.Error, sqlite3.OperationalError):
            agents = self._agents()
            # One more death would fail that turn's messages, as it is meant to.
            spared = any(crashes >= CRASH_TRIES for crashes, _ in agents.values())
            found = [one for one in self._world.processes() if _is_a(victim, one, agents)]
            if found and not spared:
                at_work = [one for one in found if one.pid in agents and agents[one.pid][0] >= 0]
                (chosen := self._chance.choice(at_work or found)).kill()
                thread = agents[chosen.pid][1] if victim == "agent" else None
                self._log.add(kind=victim, thread=thread, at=time.time())
                return True
        return False

    def _agents(self):
        """By pid: how often each agent has died in its turn (-1 with no turn), and its thread."""
        sql = (
            "SELECT json_extract(work, '$.launch.process.pid'),"
            " max(ifnull(json_extract(work, '$.turn.crashes'), -1)), name"
            " FROM resume_entries JOIN threads ON id = thread WHERE live GROUP BY 1"
        )
        uri = f"{(self._world.home / 'threadline.db').as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as db:
            return {pid: (crashes, name) for pid, crashes, name in db.execute(sql)}


def _is_a(victim, process, agents):
    with suppress(psutil.Error, OSError):
        if victim == "agent":
            return process.pid in agents
        if victim == "daemon":
            return "threadline.daemon" in process.cmdline()
        return "new-session" in process.cmdline() and process.pid == os.getsid(process.pid)
    return False
