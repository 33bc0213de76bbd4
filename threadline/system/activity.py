"""Measures whether the commands that a process has started are busy."""

from contextlib import suppress
from typing import NamedTuple

import psutil

from threadline.system.process import started_since
from threadline.system.process_table import UNREADABLE, descendants


class Activity(NamedTuple):
    cpu_seconds: float
    listening: bool


def activity_below(pid: int, started_after: float) -> Activity:
    """Sums the activity of the descendants that started after that time. This call blocks."""
    cpu_seconds, listening = 0.0, False
    for process in descendants(pid):
        with suppress(*UNREADABLE, RuntimeError):
            if started_since(process, started_after):
                cpu_seconds += sum(process.cpu_times()[:4])  # Its own, and its ended children's.
                sockets = process.net_connections("tcp")
                listening |= any(socket.status == psutil.CONN_LISTEN for socket in sockets)
    return Activity(cpu_seconds, listening)
