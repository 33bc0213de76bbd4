"""Samples the daemon's memory, and says whether it is flat over the second half of a soak.

Flat means that the least-squares line through the daemon's own resident memory, against the number
of ended messages, rises by no more than `MAX_RISE` over that half. The pages of its libraries are
left out, since the system drops and reloads them as it likes.
"""

from itertools import groupby
from statistics import linear_regression, mean

import psutil

from threadline.system.process_table import BOOT_ID

MAX_RISE = 2.0  # MB.
MAX_MORE_FILES = 20  # Each running session takes a few.
SAMPLES = 200
LEAST_SEEN = 0.25  # The share of the second half that the samples must cover.


def warm_up(messages):
    """How many messages a new daemon has for filling its caches, all of which have a limit."""
    return min(messages / 5, 10_000)


def may_kill_daemon(done, messages):
    return done < messages / 2 - warm_up(messages)


def sample(pid, done):
    daemon = psutil.Process(pid)
    held = daemon.memory_info()
    return {
        "done": done,
        "daemon": [pid, BOOT_ID],
        "mb": round((held.rss - getattr(held, "shared", 0)) / 1e6, 2),
        "with libraries": round(held.rss / 1e6, 2),
        "files": daemon.num_fds(),
        "threads": daemon.num_threads(),
    }


def verdict(samples, messages):
    """If a restart has split the half, its daemons share one slope, each at its own level."""
    half = messages / 2
    lives = [list(life) for _, life in groupby(samples, lambda one: one["daemon"])]
    lives = [life for life in lives if life[-1]["done"] >= half]
    counted = []
    for life in lives:
        start = max(half, life[0]["done"] + warm_up(messages))  # A restart leaves a cold daemon.
        counted += filter(None, [[one for one in life if one["done"] >= start]])
    seen = sum(life[-1]["done"] - life[0]["done"] for life in counted)
    every = [one for life in lives for one in life if one["done"] >= half]
    shown = [*every[: -1 : max(len(every) // 10, 1)], *every[-1:]]
    report = {
        "flat": None,
        "daemons": len(lives),
        "messages measured": seen,
        "samples (messages, MB, MB with libraries, open files, threads)": [
            [one[name] for name in ("done", "mb", "with libraries", "files", "threads")]
            for one in shown
        ],
    }
    if seen < LEAST_SEEN * half:
        return report
    megabytes, files = (
        linear_regression(_centred(counted, "done"), _centred(counted, name)).slope * half
        for name in ("mb", "files")
    )
    rise = {"rise in MB": round(megabytes, 2), "rise in open files": round(files, 1)}
    return report | {"flat": megabytes <= MAX_RISE and files <= MAX_MORE_FILES} | rise


def _centred(lives, name):
    means = [mean(one[name] for one in life) for life in lives]
    return [one[name] - middle for life, middle in zip(lives, means, strict=True) for one in life]
