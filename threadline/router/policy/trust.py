"""What a peer may do here, checked before anything is spawned or spent."""

import time
from contextlib import suppress

from threadline.core.errors import NotFoundError, ThreadlineError, UsageError, did_you_mean
from threadline.core.models import Access, Approval, Message, Thread, exceeds, new_id
from threadline.core.peers import Peer
from threadline.core.text import check_name, one_line
from threadline.core.turn import cancelled
from threadline.harness.registry import harness_named
from threadline.router.hub import Hub
from threadline.router.policy import limits
from threadline.store.store import Store


def free_name(store: Store, name: str, same: Peer | None = None) -> str:
    """For a new peer. An invitation under that name stops working."""
    other = store.peer_named(name := check_name(name))
    if other and not other.ended and not (same and same.id == other.id):
        why = f"{name} names a peer already. Choose another name, or first run:"
        raise ThreadlineError("name_taken", f"{why} threadline peer revoke {name}")
    store.remove_invitation(name)
    return name


def check_shares(store: Store, shares: dict[str, Access]) -> dict[str, Access]:
    for name, access in shares.items():
        if (agent := store.agent(name.lower())) is None:
            hint = did_you_mean(name, (one.name for one in store.agents()))
            hint = hint or f" Add it with: threadline agent add {one_line(name, 70)} DIR"
            raise NotFoundError("unknown_agent", f"There is no agent {one_line(name, 70)}.{hint}")
        harness_named(agent.profile.harness).limit(agent.profile, access)
    return {name.lower(): access for name, access in shares.items()}


def admit(hub: Hub, peer: Peer) -> None:
    """Counts one more message from it."""
    store, config = hub.store, hub.config.peers
    rate, hour = peer.trust.rate or config.rate, f"rate {peer.id} {int(time.time() // 3600)}"
    if store.budget(hour)[0] >= rate:
        raise ThreadlineError("rate_limit", f"You may send {rate} messages an hour. Try later.")
    if store.open_from(peer.id) >= config.max_open:
        raise ThreadlineError("queue_full", "Too many of your messages are waiting. Try later.")
    if limits.peer_is_spent(hub, peer):
        raise ThreadlineError("cost_limit", "You have used up today's allowance. Try tomorrow.")
    store.spend(hour, 1)


def hold(hub: Hub, peer: Peer, message: Message) -> None:
    now = time.time()
    approval = Approval(
        id=new_id("a", 5),
        kind="message",
        thread=message.thread,
        message=message.id,
        request="",
        tool="message",
        detail=f"from {peer.label}: {one_line(message.text, 200)}",
        input={"from": peer.label, "text": message.text},
        rules=[],
        open=False,
        created_at=now,
        expires_at=now + hub.config.peers.keep,
    )
    hub.store.save_approval(approval)


def enforce(hub: Hub, peer: Peer) -> None:
    """Brings all that it has started into line with what it may do now."""
    for thread in hub.store.threads_from(peer.id):
        allowed = peer.trust.shares.get(thread.agent or "")
        if allowed and lower(hub, thread, allowed):
            continue
        if hub.store.open_count(thread.id) or hub.store.entry(thread.id).launch:
            with hub.pool.changing(thread.id) as controller:
                controller.stop(
                    cancelled("unshared", "That agent is no longer shared."), queue=True
                )
    for transport in hub.transports.values():
        transport.refresh()


def lower(hub: Hub, thread: Thread, access: Access) -> bool:
    """A running turn goes on in a new process. False if its harness can't enforce the level."""
    if not exceeds(thread.profile.access, access):
        return True
    with suppress(UsageError):
        profile = harness_named(thread.profile.harness).limit(thread.profile, access)
        hub.store.change_thread(thread.id, profile=profile)
        with hub.pool.changing(thread.id) as controller:
            if controller.entry.launch:
                controller.entry.launch.closing = True
        return True
    return False
