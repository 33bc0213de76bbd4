"""Adds and removes agents."""

from dataclasses import dataclass

from threadline.core.errors import UsageError
from threadline.core.models import Agent
from threadline.core.text import check_name, one_line
from threadline.harness.registry import Harnesses
from threadline.router.policy.trust import Sharing
from threadline.router.pool import WorkerPool
from threadline.router.targets import find_agent, find_folder
from threadline.router.threads import ThreadOpener
from threadline.store.store import Store


@dataclass
class Agents:
    """Keeps the list of agents, and the threads and shares that depend on it, in step."""

    _store: Store
    _harnesses: Harnesses
    _opener: ThreadOpener
    _sharing: Sharing
    _pool: WorkerPool

    def add(self, agent: Agent) -> Agent:
        store, profile = self._store, agent.profile
        agent.name, profile.personal = check_name(agent.name), False
        profile.folder = find_folder(profile.folder)
        for name in (name for name in profile.env if not (name.isascii() and name.isidentifier())):
            why = f"{one_line(name, 40)!r} can't name a variable. Use letters, digits and _."
            raise UsageError("bad_usage", why)
        self._harnesses[profile.harness].validate(profile)
        agent.about = one_line(agent.about or "", 500) or None
        # Adding the same agent again is no mistake, and sets its description and its cap.
        if (known := store.agents.get(agent.name)) and known.profile == profile:
            store.agents.update(agent)
        else:
            self._opener.check_name_is_free(agent.name)
            with store.transaction():
                store.agents.add(agent)
                for thread in store.threads.of_agent(agent.name):
                    self._sharing.lower(thread, profile.access)
        self._pool.wake_all()  # Its cap may have changed.
        return agent

    def remove(self, name: str) -> Agent:
        store, agent = self._store, find_agent(self._store, name)
        with store.transaction():
            store.agents.remove(agent.name)
            for peer in store.peers.all():  # A later agent of that name mustn't be shared unasked.
                if peer.trust.shares.pop(agent.name, None):
                    store.peers.change(peer.id, trust=peer.trust)
                    self._sharing.enforce(peer)
            for invitation in store.peers.invitations():
                if agent.name in invitation.trust.shares:
                    store.peers.remove_invitation(invitation.name)
        self._pool.wake_all()
        return agent
