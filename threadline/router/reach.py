"""Who is calling, and what they may reach and read."""

from dataclasses import dataclass

from threadline.core.errors import ThreadlineError
from threadline.core.models import OWNER, Access, Message, Thread, exceeds
from threadline.store.store import Store


@dataclass(frozen=True)
class Caller:
    thread: Thread | None = None  # The session that calls; None for the owner.

    @property
    def id(self) -> str:
        return self.thread.id if self.thread else OWNER

    @property
    def access(self) -> Access:
        return self.thread.profile.access if self.thread else "full"

    def require_owner(self, what: str = "do this") -> None:
        if self.thread:
            why = f"A session can't {what}. Its owner can, from a terminal of their own."
            raise ThreadlineError("owner_only", why)

    def may_write_to(self, thread: Thread) -> bool:
        return not exceeds(thread.profile.access, self.access)

    def owns(self, store: Store, thread: Thread) -> bool:
        """A session owns its thread, those that it opened, and its descendants."""
        mine = self.id in (OWNER, thread.id, thread.opener)
        return mine or self.id in store.ancestors(thread.id)

    def check_owns(self, store: Store, thread: Thread) -> Thread:
        if not self.owns(store, thread):
            raise ThreadlineError("not_allowed", "That thread isn't this session's own.")
        return thread

    def check_sent(self, message: Message) -> Message:
        if self.id not in (OWNER, message.sender):
            raise ThreadlineError("not_allowed", "This session didn't send that message.")
        return message


THE_OWNER = Caller()
