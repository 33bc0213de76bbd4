"""The A2A server's tokens, and outside A2A agents."""

from collections.abc import Sequence
from typing import cast

from threadline.client.base import Base, path_of
from threadline.client.peers import trust_of
from threadline.shapes import A2AAgent, A2AStatus, A2AToken


class A2A(Base):
    def a2a(self) -> A2AStatus:
        """Also starts, moves or stops the server, if `a2a.listen` has changed."""
        return cast(A2AStatus, self._transport.call("GET", "/v1/a2a"))

    def a2a_token(
        self,
        name: str,
        agents: Sequence[str] = (),
        access: str = "read",
        *,
        hold: bool | None = None,
        rate: int | None = None,
        day_usd: float | None = None,
    ) -> A2AToken:
        """For a name that has one, it replaces that, and what isn't given stays as it is."""
        body = {"name": name, "trust": trust_of(agents, access, hold, rate, day_usd)}
        return cast(A2AToken, self._transport.call("POST", "/v1/a2a/tokens", body))

    def add_a2a_agent(self, name: str, url: str, *, token: str | None = None) -> A2AAgent:
        body = {"name": name, "url": url, "token": token}
        return cast(A2AAgent, self._transport.call("POST", "/v1/a2a/agents", body, slow=True))

    def remove_a2a_agent(self, name: str) -> A2AAgent:
        return cast(A2AAgent, self._transport.call("DELETE", path_of("a2a/agents", name)))
