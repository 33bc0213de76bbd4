"""How `--at` reads a time."""

import time
from datetime import datetime

import pytest

from tests.refusals import refusal
from threadline.core.days import format_moment, parse_moment

NOW = datetime.fromisoformat("2026-03-28T22:00+01:00").timestamp()  # Clocks go forward tonight.


@pytest.fixture(autouse=True)
def central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "understood"),
    [
        ("23:30", "Sat 2026-03-28 23:30 CET"),
        ("22:00", "Sun 2026-03-29 22:00 CEST"),
        ("9:05:30", "Sun 2026-03-29 09:05:30 CEST"),
        ("02:30", "Sun 2026-03-29 03:30 CEST"),
        (" 11 PM ", "Sat 2026-03-28 23:00 CET"),
        ("12am", "Sun 2026-03-29 00:00 CET"),
        ("12:15pm", "Sun 2026-03-29 12:15 CEST"),
        ("Tomorrow", "Sun 2026-03-29 00:00 CET"),
        ("tomorrow 23:00", "Sun 2026-03-29 23:00 CEST"),
        ("today 11pm", "Sat 2026-03-28 23:00 CET"),
        ("2026-12-25", "Fri 2026-12-25 00:00 CET"),
        ("2026-12-25 9:30", "Fri 2026-12-25 09:30 CET"),
        ("2026-12-25T09:30", "Fri 2026-12-25 09:30 CET"),
        ("2026-12-25T09:30:00Z", "Fri 2026-12-25 10:30 CET"),
        ("90s", "Sat 2026-03-28 22:01:30 CET"),
        ("in 1h 30m", "Sat 2026-03-28 23:30 CET"),
        ("+6H", "Sun 2026-03-29 05:00 CEST"),
        ("1.5d", "Mon 2026-03-30 11:00 CEST"),
    ],
)
def test_a_time_is_understood(text, understood):
    assert format_moment(parse_moment(text, NOW)) == understood


@pytest.mark.parametrize(
    "text", ["", "t", "9", "20261225", "25:00", "13pm", "9:", "soon", "-5m", "2026-02-30", "1e9s"]
)
def test_anything_else_is_refused_with_examples(text):
    assert "Give the time as" in refusal(parse_moment, text, NOW).message


@pytest.mark.parametrize(
    ("text", "why"),
    [("today", "has passed"), ("2026-01-01", "has passed"), ("999999999d", "ten years")],
)
def test_a_time_out_of_range_is_refused(text, why):
    assert why in refusal(parse_moment, text, NOW).message
