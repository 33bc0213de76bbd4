"""The routes for the daemon itself, with the checks that only a running daemon can make."""

import asyncio
import os
from dataclasses import dataclass, field

from pydantic import BaseModel

import threadline
from threadline import shapes
from threadline.api.feature import Feature
from threadline.api.routing import Call, route
from threadline.api.tools import Toolset
from threadline.core.attention import NEEDS_OWNER
from threadline.core.errors import UsageError
from threadline.daemon import doctor
from threadline.daemon.jobs import Jobs
from threadline.daemon.probe import Probe
from threadline.harness.base import Check
from threadline.router.launcher import Launcher
from threadline.router.service import Router
from threadline.store.store import Store
from threadline.system import descriptors

FEW_DESCRIPTORS = 1024


class Restart(BaseModel):
    python: str


@dataclass
class DaemonRoutes(Feature):
    """Reports on the daemon, stops it and restarts it."""

    _router: Router
    _launcher: Launcher
    _jobs: Jobs
    _features: list[Feature]
    _probes: set[Probe] = field(default_factory=set)
    successor: str | None = None  # The interpreter that is to run the next daemon.

    def tools_by_token(self) -> dict[str, Toolset]:
        return {probe.token: {} for probe in self._probes}

    @route("GET", "/daemon", sessions=True)
    @route("POST", "/daemon/start", sessions=True)
    async def status(self, call: Call) -> shapes.DaemonStatus:
        return {"running": True, "pid": os.getpid(), "version": threadline.__version__}

    @route("POST", "/daemon/stop")
    async def stop(self, call: Call) -> shapes.DaemonStatus:
        self._router.leave()
        return await self.status(call)

    @route("POST", "/daemon/restart")
    async def restart(self, call: Call) -> shapes.DaemonStatus:
        python = call.body(Restart).python
        if not (os.path.isfile(python) and os.access(python, os.X_OK)):
            raise UsageError("bad_request", "python must be the path of an interpreter.")
        self.successor = python
        return await self.stop(call)

    @route("GET", "/doctor", sessions=True)
    async def examine(self, call: Call) -> list[Check]:
        router, home = self._router, self._router.home
        self._probes.add(
            probe := Probe(home, self._launcher, router.url, router.harnesses.environment())
        )
        try:
            checks, delivery = await asyncio.gather(
                asyncio.to_thread(doctor.examine, home), probe.run()
            )
        finally:
            self._probes.remove(probe)
        checks += delivery + _jobs(self._jobs, home.log)
        if (limit := descriptors.limit()) < FEW_DESCRIPTORS:
            why = f"The daemon may open only {limit} files, so it serves {limit // 2} commands at "
            why += "once. Raise the hard limit (ulimit -Hn), and run: threadline daemon stop"
            checks.append(Check(name="limits", status="warning", message=why))
        if call.caller.thread is None:  # A session may not know of other threads.
            checks += _waiting_threads(router.store)
        return checks + [check for feature in self._features for check in feature.checks()]


def _jobs(jobs: Jobs, log: str) -> list[Check]:
    checks = []
    for name, failure in jobs.failures.items():
        times = "once" if failure.count == 1 else f"{failure.count} times"
        now = "It runs again" if failure.restarted else "It restarts after a pause"
        why = f'The background job "{name}" has failed {times}: {failure.cause}. {now}. See {log}.'
        status = "warning" if failure.restarted else "failed"
        checks.append(Check.model_validate({"name": "jobs", "status": status, "message": why}))
    return checks or [Check(name="jobs", status="ok", message="no background job has failed")]


def _waiting_threads(store: Store) -> list[Check]:
    """One check for each reason that holds up a thread until the owner acts."""
    checks: dict[str, Check] = {}
    for thread in filter(None, map(store.threads.get, store.states.unfinished())):
        if (reason := store.states.work(thread.id).waiting_on) and reason.code in NEEDS_OWNER:
            why = f"Thread {thread.label} is waiting: {reason.message}"
            check = Check(name="threads", status="warning", message=why)
            if reason.code == "fault":
                check.status = "failed"
            checks.setdefault(reason.code, check)
    return list(checks.values())
