"""The relay, invitations and peers."""

from collections.abc import Sequence

from threadline.client.base import Base, path_of
from threadline.shapes import Invitation, Peer, Relay


def trust_of(
    agents: Sequence[str], access: str, worktree: bool | None, **limits: float | None
) -> dict[str, object]:
    """The request body for what a peer may do, without the settings that weren't given."""
    given: dict[str, object] = {name: value for name, value in limits.items() if value is not None}
    if worktree is not None:
        given["worktrees"] = dict.fromkeys(agents, worktree)
    return {"shares": dict.fromkeys(agents, access), **given}


class Peers(Base):
    """Links this user with peers, and sets what each peer may reach."""

    def relay(self) -> Relay:
        return self._request("GET", "/v1/relay")

    def use_relay(self, url: str, *, token: str | None = None) -> Relay:
        return self._request("POST", "/v1/relay", {"url": url, "token": token})

    def invite(
        self,
        name: str,
        agents: Sequence[str] = (),
        access: str = "read",
        *,
        hold: bool = False,
        rate: int | None = None,
        day_usd: float | None = None,
        worktree: bool | None = None,
        expires: float = 86400,
    ) -> Invitation:
        trust = trust_of(agents, access, worktree, hold=hold, rate=rate, day_usd=day_usd)
        body = {"name": name, "trust": trust, "expires": expires}
        return self._request("POST", "/v1/invitations", body)

    def join(self, code: str, name: str, *, token: str | None = None, timeout: float = 30) -> Peer:
        """Accepts an invitation. If the inviter doesn't answer in time, the peer is `joining`."""
        body = {"code": code, "name": name, "token": token, "timeout": timeout}
        return self._request("POST", "/v1/peers", body, slow=True)

    def peers(self) -> list[Peer]:
        """Lists the peers, after waiting up to 3 seconds for each to answer a ping."""
        return self._request("GET", "/v1/peers")

    def share(
        self,
        peer: str,
        agents: Sequence[str] = (),
        access: str = "read",
        *,
        hold: bool | None = None,
        rate: int | None = None,
        day_usd: float | None = None,
        worktree: bool | None = None,
    ) -> Peer:
        """Shares agents with the peer, or changes its limits. Other settings are kept."""
        body = {"trust": trust_of(agents, access, worktree, hold=hold, rate=rate, day_usd=day_usd)}
        return self._request("POST", path_of("peers", peer, "/share"), body)

    def unshare(self, peer: str, agents: Sequence[str]) -> Peer:
        return self._request("POST", path_of("peers", peer, "/share"), {"remove": list(agents)})

    def revoke_peer(self, peer: str) -> Peer:
        return self._request("POST", path_of("peers", peer, "/revoke"))

    def reset_key(self) -> Relay:
        return self._request("POST", "/v1/identity/reset")
