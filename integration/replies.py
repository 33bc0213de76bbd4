"""What the scripted model can send besides one whole block: untidy replies, and refusals."""

import json
import re
import uuid
from dataclasses import dataclass, field

PAUSE = re.compile(r"\{\{(pause \w+|break)\}\}")


@dataclass
class Reply:
    """Each block is a text, or a content block of the Messages API."""

    blocks: list
    stop_reason: str | None = None
    cut: bool = False  # The connection drops after the last block.
    error: str | None = None  # The stream ends there with an error of this type.

    def __post_init__(self):
        self.blocks = [
            {"type": "text", "text": b} if isinstance(b, str) else b for b in self.blocks
        ]
        calls = any(block["type"] == "tool_use" for block in self.blocks)
        self.stop_reason = self.stop_reason or ("tool_use" if calls else "end_turn")


@dataclass
class Refusal:
    status: int
    error: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)

    def __post_init__(self):
        self.error = {"type": "api_error", "message": f"scripted {self.status}", **self.error}


def tool_call(name, **arguments):
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": arguments}


def subscription_limit(resets_at):
    """Claude honours it only when logged in with a subscription, and Codex always."""
    headers = {"status": "rejected", "reset": int(resets_at), "representative-claim": "seven_day"}
    return Refusal(
        429,
        {"type": "usage_limit_reached", "resets_at": int(resets_at)},
        {f"anthropic-ratelimit-unified-{name}": str(value) for name, value in headers.items()}
        | {"x-codex-primary-used-percent": "100", "x-codex-primary-reset-at": str(int(resets_at))},
    )


def normalised(answer):
    """A bare status or a bare block is short for a Refusal or a Reply."""
    if isinstance(answer, Reply | Refusal):
        return answer
    return Refusal(answer) if isinstance(answer, int) else Reply([answer])


def whole(text):
    return PAUSE.sub("", text)


def deltas(text, event):
    """A delta event for each piece of the text. Between two comes the pause or the break."""
    return [piece if at % 2 else event(piece) for at, piece in enumerate(PAUSE.split(text))]


def event_stream(events):
    """Server-sent events, as bytes. A pause or a break stays as it is."""
    return [
        one
        if isinstance(one, str)
        else f"event: {one['type']}\ndata: {json.dumps(one)}\n\n".encode()
        for one in events
    ]
