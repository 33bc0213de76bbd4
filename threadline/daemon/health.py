"""The checks for `doctor` that only a running daemon can make."""

from threadline.api.routing import Services
from threadline.core.attention import NEEDS_OWNER
from threadline.daemon import probe
from threadline.daemon.jobs import Jobs
from threadline.harness.base import Check
from threadline.router.service import Router
from threadline.system import descriptors

FEW_DESCRIPTORS = 1024


async def examine(router: Router, services: Services, *, for_owner: bool) -> list[Check]:
    checks = await probe.run(router.hub, services.probe_tokens)
    checks += _jobs(services.jobs, router.hub.home.log)
    if (limit := descriptors.limit()) < FEW_DESCRIPTORS:
        why = (
            f"The daemon may open only {limit} files, so it serves {limit // 2} commands at once. "
            "Raise the hard limit (ulimit -Hn), and run: threadline daemon stop"
        )
        checks.append(Check(name="limits", status="warning", message=why))
    if for_owner:  # A session may not know of other threads.
        checks += _waiting_threads(router)
    if (listener := services.listener).problem:
        checks.append(Check(name="a2a", status="failed", message=listener.problem.message))
    elif listener.url:
        checks.append(Check(name="a2a", status="ok", message=listener.url))
    return checks


def _jobs(jobs: Jobs, log: str) -> list[Check]:
    checks = []
    for name, failure in jobs.failures.items():
        times = "once" if failure.count == 1 else f"{failure.count} times"
        now = "It runs again" if failure.restarted else "It restarts after a pause"
        why = f'The background job "{name}" has failed {times}: {failure.cause}. {now}. See {log}.'
        status = "warning" if failure.restarted else "failed"
        checks.append(Check.model_validate({"name": "jobs", "status": status, "message": why}))
    return checks or [Check(name="jobs", status="ok", message="no background job has failed")]


def _waiting_threads(router: Router) -> list[Check]:
    """One check for each reason that holds up a thread until the owner acts."""
    checks: dict[str, Check] = {}
    for controller in router.pool.controllers():
        if (reason := controller.entry.waiting_on) and reason.code in NEEDS_OWNER:
            why = f"Thread {controller.thread.label} is waiting: {reason.message}"
            check = Check(name="threads", status="warning", message=why)
            if reason.code == "fault":
                check.status = "failed"
            checks.setdefault(reason.code, check)
    return list(checks.values())
