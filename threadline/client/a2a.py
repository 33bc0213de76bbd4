"""The A2A server's tokens, and outside A2A agents."""

from collections.abc import Sequence

from threadline.client.base import Base, path_of
from threadline.client.peers import trust_of
from threadline.shapes import A2AAgent, A2AStatus, A2AToken


class A2A(Base):
    """Manages who may call the A2A server, and which outside agents may be called."""

    def a2a(self) -> A2AStatus:
        """The server and the outside agents. Also applies a change of `a2a.listen`."""
        return self._request("GET", "/v1/a2a")

    def a2a_token(
        self,
        name: str,
        agents: Sequence[str] = (),
        access: str = "read",
        *,
        hold: bool | None = None,
        rate: int | None = None,
        day_usd: float | None = None,
        worktree: bool | None = None,
    ) -> A2AToken:
        """Makes a client's token, or replaces it. Settings that aren't given are kept."""
        body = {
            "name": name,
            "trust": trust_of(agents, access, worktree, hold=hold, rate=rate, day_usd=day_usd),
        }
        return self._request("POST", "/v1/a2a/tokens", body)

    def add_a2a_agent(self, name: str, url: str, *, token: str | None = None) -> A2AAgent:
        body = {"name": name, "url": url, "token": token}
        return self._request("POST", "/v1/a2a/agents", body, slow=True)

    def remove_a2a_agent(self, name: str) -> A2AAgent:
        return self._request("DELETE", path_of("a2a/agents", name))
