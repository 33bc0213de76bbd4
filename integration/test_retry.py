"""A peer's message can't be sent again."""

import urllib.request

from integration.relays import Relay, pair
from integration.sandbox import until


def test_a_peers_denied_message_cannot_be_retried_as_the_owners(world, bob):
    pair(world, bob, Relay(world).url, hold=True)
    bob.send("MK-denied")
    (held,) = until(world.client.approvals)
    world.client.deny(held["id"])
    refused = world.json("retry", held["message"])
    assert [one["sender_name"] for one in world.client.show(held["thread"])["messages"]] == ["bob"]
    assert refused["error"]["code"] == "not_retryable"
    page = urllib.request.urlopen(f"{world.client.ui()}threads/{held['thread']}").read().decode()
    assert "MK-denied" in page and "Retry" not in page
