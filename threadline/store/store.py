"""All the stores of the core, on one database."""

from collections.abc import Callable
from functools import partial

from threadline.core.models import OWNER
from threadline.store.agents import AgentStore
from threadline.store.approvals import ApprovalStore
from threadline.store.artifacts import ArtifactStore
from threadline.store.budgets import BudgetStore
from threadline.store.changes import ChangeStore
from threadline.store.charges import ChargeStore
from threadline.store.database import Database
from threadline.store.inbox import InboxStore
from threadline.store.journal import Follower, Journal
from threadline.store.messages import MessageStore
from threadline.store.peers import PeerStore
from threadline.store.questions import QuestionStore
from threadline.store.reader import Reader
from threadline.store.requests import RequestStore
from threadline.store.settings import SettingStore
from threadline.store.space import SpaceStore
from threadline.store.states import StateStore
from threadline.store.threads import ThreadStore
from threadline.store.worktrees import WorktreeStore


class Store:
    """The stores by subject, and transactions over them. A feature's subclass adds its queries."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.agents, self.threads, self.states = AgentStore(db), ThreadStore(db), StateStore(db)
        self.messages, self.questions = MessageStore(db), QuestionStore(db)
        self.approvals, self.budgets = ApprovalStore(db), BudgetStore(db)
        self.changes, self.peers = ChangeStore(db), PeerStore(db)
        self.worktrees, self.inbox = WorktreeStore(db), InboxStore(db)
        self.charges, self.artifacts = ChargeStore(db), ArtifactStore(db)
        self.space = SpaceStore(db)
        self.requests, self.settings = RequestStore(db), SettingStore(db)
        self.reader = Reader(db)
        self.journal, self.follower = Journal(db), partial(Follower, db)
        self.transaction, self.together = db.transaction, db.together
        self.on_rollback, self.touch, self.next_change = db.on_rollback, db.touch, db.next_change
        self.notify, self.notify_all = db.notify, db.notify_all
        self.check_once = db.check_once

    async def until(self, subject: str, condition: Callable[[], object]) -> None:
        """Tests the condition now, and after each commit that touches the subject."""
        while not condition():
            await self.next_change(subject).wait()

    def speaker(self, sender: str) -> tuple[str, str | None]:
        """The sender's kind, and its name if it has one."""
        if peer := self.peers.get(sender):
            return "peer", peer.name
        thread = self.threads.get(sender)
        if thread and thread.remote:
            return "outside agent", thread.agent
        kind = "MCP client" if thread and thread.is_client else "thread"
        return kind, thread.name if thread else None

    def sender_words(self, sender: str) -> str:
        """Names a sender for a model. With the kind in front, no name can pass for the owner."""
        if sender == OWNER:
            return OWNER
        kind, name = self.speaker(sender)
        return f"{kind} {name or sender}"
