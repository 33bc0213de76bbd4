"""Who is calling, and what they may reach and read."""

from dataclasses import dataclass

from threadline.core.errors import ThreadlineError
from threadline.core.models import OWNER, Access, Message, Thread, exceeds
from threadline.core.peers import Peer
from threadline.router.targets import find_message, find_thread
from threadline.store.store import Store


@dataclass(frozen=True)
class Caller:
    """The owner, a session or a peer, with the rules for what each may do."""

    thread: Thread | None = None  # The session that calls; with no peer either, the owner.
    peer: Peer | None = None
    cap: Access = "full"  # What the peer's own sender may do.
    hops: int = 0  # How far the peer says that its message has come.
    pid: int | None = None  # Of a process that isn't known as a session's.
    through_mcp: bool = False  # It calls by `threadline mcp`.
    user_started: bool = False  # It does so from a process that Threadline didn't start.
    request: str | None = None  # The key under which that call may be repeated.

    @property
    def id(self) -> str:
        return self.thread.id if self.thread else self.peer.id if self.peer else OWNER

    @property
    def origin(self) -> str:
        return self.thread.origin if self.thread else self.id

    @property
    def access(self) -> Access:
        return self.thread.access if self.thread else self.cap

    def access_to(self, store: Store, agent: str | None) -> Access | None:
        """The most access that the caller may have in that agent's threads, if any."""
        if self.origin == OWNER:
            return self.access
        shared = store.peers.shared(self.origin, agent or "")
        return shared and (self.access if exceeds(shared, self.access) else shared)

    def sees(self, thread: Thread) -> bool:
        """A caller that works for a peer learns of that peer's threads only."""
        return self.origin in (OWNER, thread.origin)

    def require_owner(self, what: str = "do this") -> None:
        if self.id != OWNER:
            why = f"A session can't {what}. Its owner can, from a terminal of their own."
            raise ThreadlineError("owner_only", why)

    def may_write_to(self, store: Store, thread: Thread) -> bool:
        allowed = self.access_to(store, thread.agent)
        reaches = self.sees(thread) and not thread.is_client
        return bool(reaches and allowed and not exceeds(thread.access, allowed))

    def owns(self, store: Store, thread: Thread) -> bool:
        """A session owns its thread, those that it opened, and its descendants."""
        mine = self.id in (OWNER, thread.id, thread.opener)
        return mine or self.id in store.threads.ancestors(thread.id)

    def own_thread(self, store: Store, word: str) -> Thread:
        """A session gets the same refusal whether or not there is such a thread."""
        if self.id == OWNER:
            return find_thread(store, word)
        if (thread := store.threads.get(word.lower())) and self.owns(store, thread):
            return thread
        raise ThreadlineError("not_allowed", "This session has no thread of that name or id.")

    def sent_message(self, store: Store, word: str) -> Message:
        if self.id == OWNER:
            return find_message(store, word)
        if (message := store.messages.get(word.lower())) and message.sender == self.id:
            return message
        raise ThreadlineError("not_allowed", "This session sent no message with that id.")


THE_OWNER = Caller()
