"""Parses days and moments, and finds a day's bounds, in the time zone of this process."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from threadline.core.durations import parse_duration
from threadline.core.errors import UsageError

MAX_AHEAD = 3660 * 86400
_LENGTHS = re.compile(r"(?:in |\+)?((?:\d{1,9}(?:\.\d{1,9})? ?[dhms] ?){1,4})")
_DAY_AND_TIME = re.compile(
    r"(?P<day>today|tomorrow|\d{4}-\d\d-\d\d)?[ t]?"
    r"(?:(?P<hour>\d\d?)(?=:| ?[ap]m)(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?)?"
    r" ?(?P<half>[ap]m)?)?"
)


def parse_day(text: str) -> date:
    word = text.strip().lower()
    if word in ("today", "yesterday"):
        return date.today() - timedelta(days=word == "yesterday")
    with suppress(ValueError):
        if re.fullmatch(r"2\d{3}(-?)\d\d\1\d\d", word):
            return date.fromisoformat(word)
    raise UsageError("bad_usage", "Give the day as today, yesterday, 2026-12-25 or 20261225.")


def parse_since(text: str, now: float) -> float:
    """A moment that has passed, as Unix time."""
    word = text.strip().lower()
    with suppress(UsageError):
        word = str(parse_day(word))
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(word.upper()).timestamp()
    with suppress(ValueError):
        if not word.isdigit():  # 2026 might be a year.
            return now - parse_duration(word)
    raise UsageError("bad_usage", "--since takes 30m, 2h, 7d, today, yesterday or 2026-12-25.")


def midnights(day: date) -> list[float]:
    """Each midnight from seven days before `day` to its end. Not every day has 24 hours."""
    return [datetime.combine(day + timedelta(days=n), time()).timestamp() for n in range(-7, 2)]


def parse_moment(text: str, now: float) -> float:
    """A moment to come, as Unix time. A time of day means its next occurrence."""
    try:
        moment = _moment(" ".join(text.lower().split()), now)
    except (ValueError, OverflowError, OSError):
        examples = '03:00, 3am, "tomorrow 9:30", 2026-12-25, "2026-12-25 09:30", 45m or 1h30m'
        raise UsageError("bad_usage", f"Give the time as {examples}.") from None
    if moment < now:
        raise UsageError("bad_usage", f"{format_moment(moment)} has passed. Give a later time.")
    if moment > now + MAX_AHEAD:
        raise UsageError("bad_usage", "That time is over ten years away. Give an earlier time.")
    return moment


def format_moment(moment: float) -> str:
    local = datetime.fromtimestamp(moment).astimezone()
    return local.strftime(f"%a %Y-%m-%d %H:%M{':%S' if local.second else ''} %Z")


def _moment(word: str, now: float) -> float:
    if lengths := _LENGTHS.fullmatch(word):
        return now + sum(map(parse_duration, re.findall(r"[^dhms]+.", lengths[1].strip())))
    if not (word and (given := _DAY_AND_TIME.fullmatch(word))):
        if not re.match(r"2\d{3}-", word):
            raise ValueError
        return datetime.fromisoformat(word.upper()).timestamp()  # With an offset, say.
    hour, minute, second = (int(given[name] or 0) for name in ("hour", "minute", "second"))
    if not (given["day"] or given["hour"]) or (given["half"] and not 1 <= hour <= 12):
        raise ValueError
    if given["half"]:
        hour = hour % 12 + (12 if given["half"] == "pm" else 0)
    today = date.fromtimestamp(now)
    near = {"today": today, "tomorrow": today + timedelta(days=1)}
    days = [near.get(day) or date.fromisoformat(day)] if (day := given["day"]) else near.values()
    moments = [datetime.combine(day, time(hour, minute, second)).timestamp() for day in days]
    return next((moment for moment in moments if moment > now), moments[-1])
