"""Change summaries in a repository of 50,000 files."""

import asyncio
import time

from integration.bench.kit import Row, in_turn, sandbox, timed, to_the_model
from integration.reviewing import repository, write
from threadline.changes.diffs import render
from threadline.changes.snapshots import Snapshots
from threadline.core.config import Changes

FILES = 50_000


def large_folder():
    with sandbox() as world, asyncio.Runner() as loop:
        world.git("config", "--global", "gc.auto", "0")
        repository(world, {f"d{n // 5000}/e{n // 50}/f{n}.py": f"x = {n}\n" for n in range(FILES)})
        time.sleep(1)  # Git reads again each file that is no older than its index.
        world.git("status")
        snapshots = Snapshots(world.root, str(world.folder))
        taken = [loop.run(snapshots.take(Changes()))]

        async def summarise():
            taken.append(await snapshots.take(Changes()))
            diff, _ = await render(snapshots, await snapshots.between(*taken[-2:]))
            assert len(diff.files) == 1

        def ours(number):
            write(world, {"d0/e0/f0.py": f"x = 'edit {number}'\n"})
            return timed(loop.run, summarise())

        summary, status = in_turn(30, ours, lambda _: timed(world.git, "status"))

        def delivery(enabled):
            def once(number):
                world.configure(f"[changes]\nenabled = {enabled}")
                text, sent = f"MK-{enabled}{number}x", []
                time.sleep(0.5)  # The last turn's snapshot has ended.
                took = to_the_model(world, text, lambda: sent.append(world.send(text, enabled)))
                world.final(*sent)
                return took

            return once

        on, off = in_turn(40, delivery("true"), delivery("false"), warm_up=12)
    yield Row("Summary of one edit in 50,000 files", summary, "`git status`", status, times=3)
    yield Row("Call to model, in 50,000 files", on, "summaries off", off, more=10)
