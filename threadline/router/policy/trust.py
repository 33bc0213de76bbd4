"""What a peer may do here, checked before anything is spawned or spent."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.models import Access, Approval, Message, Thread, exceeds, new_id
from threadline.core.peers import Peer
from threadline.core.text import check_name, one_line
from threadline.core.turn import cancelled
from threadline.harness.registry import Harnesses
from threadline.router.config_file import CurrentConfig
from threadline.router.controllers import Controllers
from threadline.router.extensions import Extensions
from threadline.router.policy.limits import Limits
from threadline.router.targets import find_agent
from threadline.router.threads import find_checkout
from threadline.store.database import Clock
from threadline.store.store import Store

DISK_BLOCK = 4096  # The least space that a file takes.


@dataclass
class Sharing:
    """Holds peers, and the threads that they have opened, to what the owner has shared."""

    _store: Store
    _config: CurrentConfig
    _clock: Clock
    _harnesses: Harnesses
    _controllers: Controllers
    _extensions: Extensions
    _limits: Limits

    def claim_name(self, name: str, same: Peer | None = None) -> str:
        """Checks a new peer's name. An invitation under that name stops working."""
        other = self._store.peers.named(name := check_name(name))
        if other and not other.ended and not (same and same.id == other.id):
            why = f"{name} names a peer already. Choose another name, or first run:"
            raise ThreadlineError("name_taken", f"{why} threadline peer revoke {name}")
        self._store.peers.remove_invitation(name)
        return name

    def check_shares(self, shares: dict[str, Access]) -> dict[str, Access]:
        for name, access in shares.items():
            remedy = f" Add it with: threadline agent add {one_line(name, 70)} DIR"
            profile = find_agent(self._store, name, remedy).profile
            self._harnesses[profile.harness].limit(profile, access)
        return {name.lower(): access for name, access in shares.items()}

    def check_worktrees(self, worktrees: dict[str, bool]) -> dict[str, bool]:
        for name in filter(worktrees.get, worktrees):
            find_checkout(Path(find_agent(self._store, name).profile.folder))
        return {name.lower(): wanted for name, wanted in worktrees.items()}

    def admit(self, peer: Peer) -> None:
        """Counts one more message from the peer, or raises if the peer has reached a limit."""
        store, config = self._store, self._config().peers
        rate, hour = peer.trust.rate or config.rate, f"rate {peer.id} {int(self._clock() // 3600)}"
        if store.budgets.get(hour)[0] >= rate:
            raise ThreadlineError("rate_limit", f"You may send {rate} messages an hour. Try later.")
        if store.messages.open_from(peer.id) >= config.max_open:
            raise ThreadlineError("queue_full", "Too many of your messages are waiting. Try later.")
        if self._limits.peer_is_over_budget(peer):
            raise ThreadlineError("cost_limit", "You have used up today's allowance. Try tomorrow.")
        store.budgets.spend(hour, 1)

    def charge_for_files(self, peer: Peer, files: list[bytes]) -> None:
        """Refuses files over the day's allowance. A refused message's charge is rolled back."""
        if size := sum(len(content) + DISK_BLOCK for content in files):
            scope = f"files {peer.id} {date.fromtimestamp(self._clock())}"
            self._store.budgets.spend(scope, size)
            limit = (self._config().a2a if peer.via == "a2a" else self._config().peers).day_mb
            if self._store.budgets.get(scope)[0] > limit * 10**6:
                raise ThreadlineError("rate_limit", f"You may send {limit} MB of files in a day.")

    def hold(self, peer: Peer, message: Message) -> None:
        """Asks the owner to approve the message, whose files have been stored."""
        paths = [part.path for part in message.parts or () if part.path]
        attached = ", with attachments" if paths else ""
        approval = Approval(
            id=new_id("a", 5),
            kind="message",
            thread=message.thread,
            message=message.id,
            request="",
            tool="message",
            detail=f"from {peer.label}{attached}: {one_line(message.text, 200)}",
            input={"from": peer.label, "text": message.text} | ({"files": paths} if paths else {}),
            rules=[],
            open=False,
            created_at=message.created_at,
            expires_at=message.created_at + self._config().peers.keep,
        )
        self._store.approvals.save(approval)

    def enforce(self, peer: Peer) -> None:
        """Lowers or stops the peer's threads that have more access than is shared now."""
        store, ending = self._store, cancelled("unshared", "That agent is no longer shared.")
        for thread in store.threads.of_origin(peer.id):
            if (allowed := peer.trust.shares.get(thread.agent or "")) and self.lower(
                thread, allowed
            ):
                continue
            if store.messages.open_count(thread.id) or store.states.work(thread.id).launch:
                with self._controllers.changing(thread.id) as controller:
                    controller.stop(ending, queue=True)
        for transport in self._extensions.transports.values():
            transport.shares_changed()

    def lower(self, thread: Thread, access: Access) -> bool:
        """A running turn goes on in a new process. False if the level can't be enforced."""
        if exceeds(thread.access, access):
            try:
                profile = self._harnesses[thread.profile.harness].limit(thread.profile, access)
            except UsageError:
                return False
            self._store.threads.change(thread.id, location=profile)
            with self._controllers.changing(thread.id) as controller:
                controller.close_process()
        return True
