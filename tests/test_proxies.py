"""Which of the daemon's own requests go by the environment's proxy."""

import os
from unittest import mock

import pytest

from threadline.system.proxies import proxy_for

PROXY = "http://proxy.invalid:3128"


def chosen(url, **env):
    with mock.patch.dict(os.environ, env, clear=True):
        return proxy_for(url)


@pytest.mark.parametrize(
    "host",
    [
        *("127.0.0.1", "127.8.9.10", "127.1", "0.0.0.0", "me:secret@127.0.0.1"),
        *("[::1]", "[::ffff:127.0.0.1]", "localhost", "LocalHost.", "relay.localhost"),
    ],
)
def test_loopback_never_goes_by_proxy(host):
    assert chosen(f"http://{host}:8080/v1", http_proxy=PROXY) is None
    assert chosen(f"https://{host}", HTTPS_PROXY=PROXY, no_proxy="example.com") is None


@pytest.mark.parametrize("host", ["10.0.0.1", "127.0.0.1.invalid", "notlocalhost", "[2001:db8::1]"])
def test_other_hosts_go_by_proxy(host):
    assert chosen(f"http://{host}", http_proxy=PROXY) == PROXY
    assert chosen(f"http://{host}", http_proxy="proxy.invalid:3128") == PROXY
    assert chosen(f"https://{host}", http_proxy=PROXY) is None


@pytest.mark.parametrize("exempt", ["*", ".example.com", "a.org, relay.example.com:81"])
def test_no_proxy_is_obeyed(exempt):
    assert chosen("http://me@relay.example.com:81", http_proxy=PROXY, no_proxy=exempt) is None
