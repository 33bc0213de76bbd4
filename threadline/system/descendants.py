"""Records which processes each agent starts, in case their environment can't be read later.

A command's shell has a Unix session of its own, and is handed to init when the agent dies. If its
environment is hidden too, only this record ties the shell to the agent.
"""

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from threadline.core.work import Process
from threadline.system.process_table import LAUNCH_VARIABLE, UNREADABLE, environment, start_time

SCAN_INTERVAL = 1.0


@dataclass(frozen=True)
class _Member:
    """An agent, or a process that descends from it."""

    agent: Process
    started: float
    session: int | None = None  # Set if a member began its Unix session.


class DescendantTracker:
    """Maps processes to the agents that started them. A thread scans for new pids periodically."""

    def __init__(self) -> None:
        self._agents: list[Process] = []
        self._scanning = False
        self._lock = threading.Lock()  # Guards the two fields above.
        self._members: dict[int, _Member] = {}
        # A session holds only descendants of the process that began it, whose pid is its id.
        self._sessions: dict[int, Process] = {}

    def follow(self, agent: Process) -> None:
        with self._lock:
            self._agents.append(agent)
            if not self._scanning:
                threading.Thread(target=self._run, name="descendants", daemon=True).start()
                self._scanning = True

    def forget(self, agent: Process) -> None:
        with self._lock, suppress(ValueError):
            self._agents.remove(agent)

    def agent_of(self, process: psutil.Process) -> Process | None:
        """The followed agent that is known to have started this process, directly or not."""
        with suppress(*UNREADABLE):
            member = self._members.get(process.pid)
            same = member and member.started == start_time(process)
            agent = member.agent if member and same else self._sessions.get(os.getsid(process.pid))
            return agent if agent in self._agents else None
        return None

    def _run(self) -> None:
        followed: set[Process] = set()
        seen: set[int] = set()
        while agents := self._agents_or_stop():
            with suppress(*UNREADABLE):
                # An agent that an earlier daemon started has descendants that aren't new.
                seen = self._scan(agents, seen if agents <= followed else set())
                followed = agents
            time.sleep(SCAN_INTERVAL)

    def _agents_or_stop(self) -> set[Process]:
        with self._lock:
            self._scanning = bool(self._agents)
            return set(self._agents)

    def _scan(self, agents: set[Process], seen: set[int]) -> set[int]:
        """Records the agents' new descendants. Returns the pids that needn't be read again."""
        pids = set(psutil.pids())
        members = {pid: member for pid, member in self._members.items() if member.agent in agents}
        members |= {agent.pid: _Member(agent, agent.started) for agent in agents}
        sessions = _sessions_of(members)
        members = {pid: member for pid, member in members.items() if pid in pids}
        new = {}
        for pid in pids - seen - members.keys():
            with suppress(*UNREADABLE):
                process = psutil.Process(pid)
                new[pid] = process, process.ppid(), os.getsid(pid), start_time(process)
        seen = (seen & pids) | new.keys()
        while found := [pid for pid, row in new.items() if row[1] in members or row[2] in sessions]:
            for pid in found:
                process, parent, session, started = new.pop(pid)
                # A daemon that an agent's command starts drops the variable, to outlive the agent.
                if (variables := environment(process)) and LAUNCH_VARIABLE not in variables:
                    continue
                agent = members[parent].agent if parent in members else sessions[session]
                sessions[pid] = agent
                members[pid] = _Member(agent, started, session if session in sessions else None)
        # The sessions of members that have just ended are kept for one more interval.
        self._members, self._sessions = members, sessions
        return seen


def _sessions_of(members: dict[int, _Member]) -> dict[int, Process]:
    """The sessions that the members are in, and those that they could begin."""
    joined = {member.session: member.agent for member in members.values() if member.session}
    return joined | {pid: member.agent for pid, member in members.items()}


tracker = DescendantTracker()
