"""Samples the daemon's memory, and says whether it is flat over the second half of a soak.

Flat means that the least-squares line through the resident size, against the number of ended
messages, rises by no more than `MAX_RISE` over that half.
"""

from itertools import groupby
from statistics import linear_regression, mean

import psutil

from threadline.system.process_table import BOOT_ID

MAX_RISE = 2.0  # MB.
SAMPLES = 200
WARM_UP = 0.1  # The share of all messages that a new daemon has for filling its caches.
LAST_DAEMON_KILL = 0.5 - WARM_UP
LEAST_SEEN = 0.25  # The share of the second half that the samples must cover.


def sample(pid, done):
    daemon = psutil.Process(pid)
    return {
        "done": done,
        "daemon": [pid, BOOT_ID],
        "mb": round(daemon.memory_info().rss / 1e6, 2),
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
        # Only a daemon that was started by a restart can be cold in the second half.
        warm = life[0]["done"] + WARM_UP * messages if life[0]["done"] > half * 0.9 else half
        counted += filter(None, [[one for one in life if one["done"] >= max(warm, half)]])
    seen = sum(life[-1]["done"] - life[0]["done"] for life in counted)
    every = [one for life in lives for one in life if one["done"] >= half]
    shown = [*every[: -1 : max(len(every) // 10, 1)], *every[-1:]]
    report = {
        "flat": None,
        "split by a restart": len(lives) > 1,
        "messages measured": seen,
        "samples (messages, MB, open files, threads)": [
            [one[name] for name in ("done", "mb", "files", "threads")] for one in shown
        ],
    }
    if seen < LEAST_SEEN * half:
        return report
    slope = linear_regression(_centred(counted, "done"), _centred(counted, "mb")).slope
    rise = {"MB per 1,000 messages": round(slope * 1000, 4), "rise in MB": round(slope * half, 2)}
    return report | {"flat": slope * half <= MAX_RISE} | rise


def _centred(lives, name):
    means = [mean(one[name] for one in life) for life in lives]
    return [one[name] - middle for life, middle in zip(lives, means, strict=True) for one in life]
