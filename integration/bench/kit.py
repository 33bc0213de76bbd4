"""What the benchmarks share: a world to run in, a stopwatch, and a row of results."""

import math
import os
import statistics
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from unittest import mock

from integration.world import World

PAUSE = 0.1  # For what each side still does after it has answered.


@contextmanager
def sandbox(model=None):
    with closing(World(model)) as world, mock.patch.dict(os.environ, world.env, clear=True):
        yield world


def timed(action, *arguments, **options):
    """In milliseconds."""
    started = time.perf_counter()
    action(*arguments, **options)
    return (time.perf_counter() - started) * 1000


def in_turn(rounds, *measures, warm_up=2):
    """The samples of each. They take turns, so that the machine's moods fall on all alike."""
    samples = [[measure(number) for measure in measures] for number in range(warm_up + rounds)]
    return [list(column) for column in zip(*samples[warm_up:], strict=True)]


def settled(measure):
    def once(number):
        time.sleep(PAUSE)
        return measure(number)

    return once


def to_the_model(world, marker, send, *arguments):
    """From a call to the first request that has the marker."""
    started = time.time()
    send(*arguments)
    return (world.model_gets(marker).at - started) * 1000


def p99(samples):
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1]


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


@dataclass
class Row:
    """It has at most one target: `times` or `more` than its baseline, `at_least`, or `under`."""

    name: str
    ours: list
    beside: str = ""
    theirs: list = field(default_factory=list)
    unit: str = "ms"
    times: float | None = None
    more: float | None = None
    at_least: float | None = None
    under: float | None = None

    def judge(self):
        """The result and the target in words, and the share of the allowance that is used."""
        ours, unit = statistics.median(self.ours), self.unit
        if self.under:
            return "", f"under {self.under:g} {unit}", ours / self.under
        if not self.theirs:
            return "", "", None
        theirs = statistics.median(self.theirs)
        if self.more:
            return (
                f"{ours - theirs:+.1f} {unit}",
                f"at most +{self.more:g}",
                (ours - theirs) / self.more,
            )
        ratio = f"{ours / theirs:.2f}\u00d7"
        if self.at_least:
            return ratio, f"at least {self.at_least:g}\u00d7", self.at_least * theirs / ours
        if self.times:
            return ratio, f"at most {self.times:g}\u00d7", ours / theirs / self.times
        return ratio, "", None

    def line(self):
        def spread(samples):
            # For a rate, the bad end is the low one.
            worst = min(samples) if self.unit == "/s" else p99(samples)
            tail = f" ({figure(worst)})" * (len(samples) > 1)
            return f"{figure(statistics.median(samples))}{tail} {self.unit}"

        result, target, used = self.judge()
        verdict = "" if used is None else "met" if used <= 1 else "**missed**"
        baseline = f"{self.beside}: {spread(self.theirs)}" if self.theirs else ""
        cells = [self.name, spread(self.ours), baseline, result, target, verdict, len(self.ours)]
        return f"| {' | '.join(map(str, cells))} |"
