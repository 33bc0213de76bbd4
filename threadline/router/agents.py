"""Adds and removes agents."""

from threadline.core.errors import NotFoundError, UsageError, did_you_mean
from threadline.core.models import Agent
from threadline.core.text import check_name, one_line
from threadline.harness.registry import harness_named
from threadline.router.hub import Hub
from threadline.router.launcher import is_variable
from threadline.router.policy import trust
from threadline.router.targets import find_folder
from threadline.router.threads import check_name_is_free


def add(hub: Hub, agent: Agent) -> Agent:
    store, profile = hub.store, agent.profile
    agent.name, profile.personal = check_name(agent.name), False
    profile.folder = find_folder(profile.folder)
    for name in filter(lambda name: not is_variable(name), profile.env):
        why = f"{one_line(name, 40)!r} can't name a variable. Use letters, digits and _."
        raise UsageError("bad_usage", why)
    harness_named(profile.harness).validate(profile)
    if store.agent(agent.name) == agent:  # The same again is no mistake.
        return agent
    check_name_is_free(store, agent.name)
    with store.transaction():
        store.add_agent(agent)
        for thread in store.threads_of_agent(agent.name):
            trust.lower(hub, thread, profile.access)
    return agent


def remove(hub: Hub, name: str) -> Agent:
    if (agent := hub.store.agent(name.lower())) is None:
        hint = did_you_mean(name, (agent.name for agent in hub.store.agents()))
        raise NotFoundError("unknown_agent", f"There is no agent {one_line(name, 70)}.{hint}")
    with hub.store.transaction():
        hub.store.remove_agent(agent.name)
        for peer in hub.store.peers():  # Or a later agent of that name would be shared unasked.
            if peer.trust.shares.pop(agent.name, None):
                hub.store.update("peers", peer.id, {"trust": peer.trust})
                trust.enforce(hub, peer)
        for invitation in hub.store.invitations():
            if agent.name in invitation.trust.shares:
                hub.store.remove_invitation(invitation.name)
    return agent
