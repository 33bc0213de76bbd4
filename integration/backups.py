"""Copies of a home, each returned as the function that restores it."""

import shutil
import sqlite3
from contextlib import closing


def back_up(world, daemon=None):
    """Of the database alone. `daemon` takes "stop" and "start" in the place of our client."""
    database, copy = world.home / "threadline.db", world.root / "copy.db"
    with closing(sqlite3.connect(database)) as live, closing(sqlite3.connect(copy)) as kept:
        live.backup(kept)

    def restore(afresh=False):
        daemon("stop") if daemon else world.client.stop_daemon()
        for file in world.home.glob("threadline.db*"):
            file.unlink()
        if not afresh:
            shutil.copy(copy, database)
        daemon("start") if daemon else world.client.start_daemon()

    return restore


def back_up_home(world):
    """Of every file, with the daemon stopped."""
    world.client.stop_daemon()
    copy = world.root / "copy"
    shutil.copytree(world.home, copy, ignore=shutil.ignore_patterns("*.sock"))

    def restore():
        world.client.stop_daemon()
        shutil.rmtree(world.home)
        shutil.copytree(copy, world.home)
        world.client.start_daemon()

    return restore
