"""The relay, invitations and peers."""

from collections.abc import Sequence
from typing import cast

from threadline.client.base import Base, path_of
from threadline.shapes import (
    Invitation,
    Peer,
    Relay,
)


def trust_of(
    agents: Sequence[str], access: str, hold: bool | None, rate: int | None, day_usd: float | None
) -> dict[str, object]:
    trust = {
        "shares": dict.fromkeys(agents, access),
        "hold": hold,
        "rate": rate,
        "day_usd": day_usd,
    }
    return {name: value for name, value in trust.items() if value is not None}


class Peers(Base):
    def relay(self) -> Relay:
        return cast(Relay, self._transport.call("GET", "/v1/relay"))

    def use_relay(self, url: str, *, token: str | None = None) -> Relay:
        return cast(Relay, self._transport.call("POST", "/v1/relay", {"url": url, "token": token}))

    def invite(
        self,
        name: str,
        agents: Sequence[str] = (),
        access: str = "read",
        *,
        hold: bool = False,
        rate: int | None = None,
        day_usd: float | None = None,
        expires: float = 86400,
    ) -> Invitation:
        body = {
            "name": name,
            "trust": trust_of(agents, access, hold, rate, day_usd),
            "expires": expires,
        }
        return cast(Invitation, self._transport.call("POST", "/v1/invitations", body))

    def join(self, code: str, name: str, *, token: str | None = None, timeout: float = 30) -> Peer:
        """If the inviter doesn't answer in time, the peer is still `joining`."""
        body = {"code": code, "name": name, "token": token, "timeout": timeout}
        return cast(Peer, self._transport.call("POST", "/v1/peers", body, slow=True))

    def peers(self) -> list[Peer]:
        """Asks each whether it is there, and waits up to 3 seconds for the answers."""
        return cast(list[Peer], self._transport.call("GET", "/v1/peers"))

    def share(
        self,
        peer: str,
        agents: Sequence[str] = (),
        access: str = "read",
        *,
        hold: bool | None = None,
        rate: int | None = None,
        day_usd: float | None = None,
    ) -> Peer:
        """What isn't given stays as it is."""
        body = {"trust": trust_of(agents, access, hold, rate, day_usd)}
        return cast(Peer, self._transport.call("POST", path_of("peers", peer, "/share"), body))

    def unshare(self, peer: str, agents: Sequence[str]) -> Peer:
        body = {"remove": list(agents)}
        return cast(Peer, self._transport.call("POST", path_of("peers", peer, "/share"), body))

    def revoke_peer(self, peer: str) -> Peer:
        return cast(Peer, self._transport.call("POST", path_of("peers", peer, "/revoke")))

    def reset_key(self) -> Relay:
        return cast(Relay, self._transport.call("POST", "/v1/identity/reset"))
