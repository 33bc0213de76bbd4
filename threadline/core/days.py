"""Parses days and finds their bounds, in the time zone of this process."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from threadline.core.errors import UsageError


def parse_day(text: str) -> date:
    word = text.strip().lower()
    if word in ("today", "yesterday"):
        return date.today() - timedelta(days=word == "yesterday")
    with suppress(ValueError):
        if re.fullmatch(r"2\d{3}(-?)\d\d\1\d\d", word):
            return date.fromisoformat(word)
    raise UsageError("bad_usage", "Give the day as today, yesterday, 2026-12-25 or 20261225.")


def midnights(day: date) -> list[float]:
    """Each midnight from seven days before `day` to its end. Not every day has 24 hours."""
    return [datetime.combine(day + timedelta(days=n), time()).timestamp() for n in range(-7, 2)]
