from urllib.request import proxy_bypass_environment

import pytest

from threadline.system.environment import with_direct_loopback

LOOPBACK = "127.0.0.1,localhost,::1"
SPACED = "localhost 127.0.0.1 corp"


@pytest.mark.parametrize(
    ("given", "lower", "upper"),
    [
        ({}, LOOPBACK, LOOPBACK),
        ({"no_proxy": ""}, LOOPBACK, LOOPBACK),
        ({"no_proxy": "corp"}, f"corp,{LOOPBACK}", f"corp,{LOOPBACK}"),
        ({"NO_PROXY": "corp"}, f"corp,{LOOPBACK}", f"corp,{LOOPBACK}"),
        ({"no_proxy": "a", "NO_PROXY": "b"}, f"a,{LOOPBACK}", f"b,{LOOPBACK}"),
        ({"no_proxy": "::1, localhost"}, "::1, localhost,127.0.0.1", "::1, localhost,127.0.0.1"),
        ({"no_proxy": "127.0.0.1:80"}, f"127.0.0.1:80,{LOOPBACK}", f"127.0.0.1:80,{LOOPBACK}"),
        ({"no_proxy": SPACED}, f"{SPACED},{LOOPBACK}", f"{SPACED},{LOOPBACK}"),
        ({"no_proxy": "*"}, "*", f"*,{LOOPBACK}"),
        ({"NO_PROXY": "*"}, "*", f"*,{LOOPBACK}"),
        ({"no_proxy": "a", "NO_PROXY": "*"}, f"a,{LOOPBACK}", f"*,{LOOPBACK}"),
    ],
)
@pytest.mark.parametrize("proxy", ["http_proxy", "HTTPS_PROXY", "ALL_PROXY"])
def test_loopback_is_added_once_and_the_users_hosts_are_kept(proxy, given, lower, upper):
    env = with_direct_loopback({proxy: "http://proxy.example", **given})
    assert env == {proxy: "http://proxy.example", "no_proxy": lower, "NO_PROXY": upper}
    assert with_direct_loopback(env) == env
    assert proxy_bypass_environment("127.0.0.1:4000", {"no": env["no_proxy"]})


def test_with_no_proxy_only_the_variable_that_yields_to_the_other_is_set():
    assert with_direct_loopback({}) == {"NO_PROXY": LOOPBACK}
