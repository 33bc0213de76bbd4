"""Which addresses a push may go to. Nothing is connected to."""

import pytest

from threadline.features.a2a.guard import allowed

PRIVATE = """
    0.0.0.0 10.0.0.1 100.64.0.1 127.0.0.1 169.254.0.1 172.16.0.1 192.168.0.1 224.0.0.1
    255.255.255.255 :: ::1 fc00::1 fe80::1%eth0 fec0::1 ff02::1
    ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::1 2001::1
"""


@pytest.mark.parametrize("address", PRIVATE.split())
def test_a_private_address_is_refused(address):
    assert not allowed(address, [])


def test_a_public_address_or_a_listed_network_is_allowed():
    assert allowed("1.2.3.4", []) and allowed("2a00::1", [])
    assert allowed("10.1.0.1", ["::1/128", "10.1.0.0/16"])
    assert not allowed("10.2.0.1", ["10.1.0.0/16"])
