"""Peers and invitations, as they are stored."""

from typing import Literal

from pydantic import BaseModel, Field

from threadline.core.models import Access


class Trust(BaseModel):
    """What the owner lets a peer do here."""

    shares: dict[str, Access] = {}  # By agent.
    worktrees: dict[str, bool] = {}  # By agent: whether each new thread gets a worktree.
    hold: bool = False
    rate: int | None = Field(None, gt=0)  # Messages an hour; None for the configured number.
    day_usd: float | None = Field(None, gt=0, allow_inf_nan=False)


class Invitation(BaseModel):
    """An offer to become a peer, which nobody has taken up yet."""

    name: str
    ticket: str  # The public half of the key that the invitation's code stands for.
    trust: Trust
    expires_at: float


class Peer(BaseModel):
    """Someone else who may send here: another home through a relay, or an A2A client."""

    id: str  # Made from the key, for a home. The name is only the owner's word for the peer.
    name: str | None
    via: Literal["relay", "a2a"] = "relay"
    state: Literal["joining", "active", "revoked", "left"]
    trust: Trust = Trust()
    key: str  # For an A2A client, the digest of its token.
    card: bytes = b""
    relay: str = ""
    link: str = ""
    code: str | None = None  # Kept until the inviter has answered.
    offers: dict[str, Access] = {}  # What the peer shares with us.
    features: list[str] = []  # What its release understands beyond release 0.1.0's messages.
    announced: str = ""  # Our latest offer to the peer: our relay and shares.
    # Sequence numbers: the first three of our frames to the peer, and the last of its frames.
    written: int = 0
    tried: int = 0  # A relay may have the frames up to this one.
    confirmed: int = 0
    received: int = 0
    heard_at: float | None = None
    challenge: str | None = None  # A ping's nonce. No frame is posted until the peer answers.
    copied: int = 0  # With a challenge: `written` in the copy. The peer should have no more.
    restored: Literal["ours", "theirs"] | None = None  # Whose home, if a restore ended the link.

    @property
    def label(self) -> str:
        return self.name or self.id

    @property
    def addresses(self) -> dict[str, Access]:
        """What this home can send to at the peer, with its access there."""
        return {f"{agent}@{self.label}": access for agent, access in self.offers.items()}

    @property
    def ended(self) -> bool:
        return self.state in ("revoked", "left")

    @property
    def why_ended(self) -> str:
        """A sentence to follow the news that the link has ended, if the cause is known."""
        home = "This home" if self.restored == "ours" else f"The home of {self.label}"
        return f" {home} was restored from an older copy." if self.restored else ""
