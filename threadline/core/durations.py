"""Lengths of time as people write them: 90, 90s, 10m, 2h, 7d."""

import re

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_duration(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([dhms]?)", text.strip().lower())
    if not match:
        raise ValueError('should be a length of time, such as "90s", "10m", "2h" or "7d"')
    return float(match[1]) * _UNITS[match[2] or "s"]


def format_duration(seconds: float) -> str:
    """Rounded down to the largest unit that fits."""
    for unit, size in _UNITS.items():
        if seconds >= size:
            return f"{int(seconds // size)}{unit}"
    return f"{round(max(0, seconds), 1):g}s"
