"""Runs one piece of a soak: from where the record ends, until all messages have ended."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from integration.soak import memory, setup
from integration.soak.progress import Progress
from integration.soak.senders import Over, Senders
from integration.soak.troubles import Troubles


def run(world, plan, record, disk=None, show=lambda done: None):
    """No process of an earlier piece may be left. `show` is told of the progress."""
    progress = Progress(sum(len(one["receipts"]) for one in record.bursts))
    if progress.done < plan.messages:
        record.pieces.add(at=time.time())
    setup.prepare(world, plan, record)
    senders = Senders(world, plan, record, progress)

    def guarded(job):
        try:
            job()
        except Over:
            pass
        except BaseException as error:
            if not progress.over:  # Or running the soak again would hide this.
                record.failures.add(error=repr(error), at=time.time())
            progress.end()
            raise

    def watch_memory():
        step = max(plan.messages // memory.SAMPLES, 1)
        while progress.reaches((progress.done // step + 1) * step):
            with suppress(psutil.Error, ValueError):  # The daemon has just been killed.
                pid = int((world.home / "daemon.lock").read_text())
                if (sample := memory.sample(pid, progress.done))["mb"]:
                    record.memory.add(**sample)
            show(progress.done)

    others = [Troubles(world, plan, record.troubles, progress, disk).run, watch_memory]
    with ThreadPoolExecutor(plan.senders + len(others)) as pool:
        try:
            beside = [pool.submit(guarded, job) for job in others]
            for sender in [pool.submit(guarded, senders.run) for _ in range(plan.senders)]:
                sender.result()
        finally:
            progress.end()
    for job in beside:
        job.result()
