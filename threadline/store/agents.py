"""The queries for the agents that the owner has added."""

from threadline.core.models import Agent
from threadline.store.journal import Queries


class AgentStore(Queries):
    """Stores agents by name."""

    def get(self, name: str) -> Agent | None:
        return self._db.first(Agent, "SELECT * FROM agents WHERE name = ?", name)

    def all(self) -> list[Agent]:
        return self._db.select(Agent, "SELECT * FROM agents ORDER BY name")

    def add(self, agent: Agent) -> None:
        self._db.insert("agents", agent)

    def update(self, agent: Agent) -> None:
        """Keeps the agent's place among the others, by which the oldest is known."""
        sql = "UPDATE agents SET about = ?, max_running = ? WHERE name = ?"
        self._db.run(sql, agent.about, agent.max_running, agent.name)

    def remove(self, name: str) -> None:
        self._db.run("DELETE FROM agents WHERE name = ?", name)
