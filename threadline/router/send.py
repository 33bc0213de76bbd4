"""A request to send a message, and the checks that need no stored state."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from threadline.core.attachments import check_sizes, image_format
from threadline.core.errors import UsageError
from threadline.core.models import (
    Access,
    Steer,
)
from threadline.core.parts import Part
from threadline.core.text import check_message
from threadline.router import schemas


def _command(text: str) -> str:
    if "\0" in text or not text.strip():
        raise UsageError("bad_usage", 'A check is a shell command, as in: --check "make test"')
    return text


Command = Annotated[str, Field(max_length=10_000), AfterValidator(_command)]


class Attachment(BaseModel):
    """A file that comes with a message. In JSON, its content is base64."""

    model_config = ConfigDict(extra="forbid", val_json_bytes="base64", ser_json_bytes="base64")

    name: str = Field(min_length=1, max_length=1000)
    content: bytes

    def as_part(self) -> Part:
        image = image_format(self.content)
        return Part(raw=self.content, filename=self.name, media_type=image and f"image/{image}")


class Send(BaseModel):
    """A request to send a message."""

    model_config = ConfigDict(extra="forbid", validate_by_name=True, val_json_bytes="base64")

    target: str = Field(max_length=4096)
    text: str
    thread: str | None = None
    id: str | None = Field(None, min_length=1, max_length=200)  # The sender's own, for repeats.
    latest: bool = False  # The target is a folder; continue its latest thread.
    branch: bool = False  # The target is a thread; start a child of it.
    worktree: bool = False
    no_reply: bool = False
    now: bool = False
    interrupt: bool = False
    attachments: list[Attachment] = []
    answer_schema: dict[str, Any] | None = Field(None, validation_alias="schema")
    model: str | None = Field(None, min_length=1, max_length=200)  # For a new thread, as is access.
    access: Access | None = None
    check: Command | None = None
    agent: str | None = Field(None, max_length=200)  # For a child, in place of its parent's.
    after: list[Annotated[str, Field(max_length=200)]] = Field([], max_length=100)
    at: float | None = Field(None, gt=0, lt=2**35)  # Unix time.

    @property
    def steer(self) -> Steer | None:
        return "interrupt" if self.interrupt else "now" if self.now else None

    @property
    def deferred(self) -> bool:
        return bool(self.after or self.at)

    def validate_all(self) -> None:
        check_message(self.text)
        check_sizes([len(one.content) for one in self.attachments])
        if self.agent is not None and not self.branch:
            raise UsageError("bad_usage", "agent goes with branch. Give the agent as the target.")
        if self.now and self.interrupt:
            raise UsageError("bad_usage", "Give --now or --interrupt, not both.")
        if self.now and (self.answer_schema is not None or self.check):
            option = "--check" if self.answer_schema is None else "--schema"
            why = f"With --now, a message shares its turn's answer, so it can't have a {option}."
            raise UsageError("bad_usage", f"{why} Use --interrupt, or leave one out.")
        if self.answer_schema is not None:
            schemas.check(self.answer_schema)
