import codecs

import pytest

from threadline.core.config import parse_config
from threadline.core.errors import ThreadlineError

CLEAN = b'[sessions]\nmax_warm = 3\nidle_timeout = "90s"\n'


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b'"90s"', b"90"),
        CLEAN.replace(b'"90s"', b'"1.5 M"'),
    ],
)
def test_other_ways_of_saving_give_the_same_settings(saved):
    assert parse_config(saved, "") == parse_config(CLEAN, "")
    assert parse_config(saved, "").sessions.idle_timeout == 90


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (CLEAN.decode().encode("utf-16"), "Save it as UTF-8"),
        (
            CLEAN.replace(b"sessions", b"Sessions"),
            "Sessions isn't a setting. Did you mean sessions",
        ),
        (CLEAN.replace(b"max_warm", b"max-warm"), "Did you mean sessions.max_warm"),
        (b"max_warm = 3", "Did you mean sessions.max_warm"),
        (b"sessions = 3", "written [sessions]"),
        (CLEAN.replace(b"3", b"0"), "sessions.max_warm should be greater than 0"),
        (CLEAN.replace(b"3", b"true"), "sessions.max_warm should be a valid integer"),
        (CLEAN.replace(b'"90s"', b'"soon"'), "sessions.idle_timeout should be a length of time"),
        (CLEAN.replace(b'"90s"', b"90s"), "line 3"),
        (b'[projects]\nsetup = "make"', 'Write [projects."~/src/api"]'),
        (b'[projects."/a"]\nSetup = "make"', "with setup or check below it"),
        (b'[projects."src/api"]\nsetup = "make"', "projects.src/api should"),
        (b'[projects."/a"]\ncheck = ["make"]', "check should be a valid string"),
        (b"a = " + b"[" * 100_000, "isn't valid TOML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_is_refused_with_its_cause(saved, cause):
    with pytest.raises(ThreadlineError) as refused:
        parse_config(saved, "config.toml")
    assert cause in refused.value.message
