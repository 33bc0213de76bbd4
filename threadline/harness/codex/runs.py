"""Follows one turn of a Codex thread: what the agent has written, and how the turn ended."""

from dataclasses import replace

from pydantic import AliasChoices, BaseModel, Field

from threadline.core.answer import Answer
from threadline.core.models import Cost, Denial, Reason
from threadline.core.session_events import Ended, Outcome, UsageLimit
from threadline.core.text import well_formed
from threadline.harness.codex import vocabulary
from threadline.harness.rows import Row

_NOT_TOOLS = {"agentmessage", "usermessage", "reasoning", "plan", "contextcompaction", "hookprompt"}


class Run(BaseModel):
    """The running turn of our Codex thread."""

    id: str
    # Release 0.1.0 stored the other name.
    input_id: str | None = Field(None, validation_alias=AliasChoices("input_id", "handoff"))
    confirmed: bool = False
    written: Answer = Field(default_factory=Answer)
    unfinished: str = ""  # The message that the model is writing.
    joined: list[str] = []  # The inputs that joined, for a run that is read from the rollout.
    answer: str = ""  # The latest commentary, which is the answer if nothing else is written.
    blocked: str = ""  # The reason that a hook gave for stopping the turn.
    retrying: Reason | None = None
    denied: list[Denial] = []

    @property
    def draft(self) -> str:
        return (
            self.written.draft(self._paragraph(self.unfinished))
            if self.unfinished
            else self.written.latest
        )

    def apply(self, item: Row, text: str) -> str:
        """Adds an item to the answer, and returns the text that the item closes.

        The rollout spells the same item types with a capital.
        """
        kind, text = item["type"].lower(), well_formed(text)
        if kind not in _NOT_TOOLS:
            return self.written.drop_latest()
        if kind == "agentmessage" and (item.get("delivery") or item.get("phase") == "commentary"):
            self.answer = text
            return "" if item.get("delivery") else text
        if kind == "agentmessage":
            self.written.add(self._paragraph(text))
            if item.get("phase"):  # The model has marked the text as part of its answer.
                return self.written.finish()
        return ""

    def _paragraph(self, text: str) -> str:
        return f"\n\n{text}" if self.written.latest and not self.written.cut else text

    def ended(self, turn: Row, cost: Cost | None, resets_at: float | None) -> Ended:
        outcome, text = self._outcome(turn)
        spent = (turn.get("error") or {}).get("codexErrorInfo") == "usageLimitExceeded"
        limit = UsageLimit(resets_at) if spent and resets_at else None
        if outcome == "answered" and not self.written.text:
            self.written.add(self.answer)
            self.written.finish()  # That text is a step already.
        text = self.written.text if outcome == "answered" else text
        ended = Ended(self.input_id, "usage_limit" if limit else outcome, text, cost, self.denied)
        return replace(ended, forgotten=not self.confirmed, answer=self.written, limit=limit)

    def _outcome(self, turn: Row) -> tuple[Outcome, str]:
        if turn["status"] == "interrupted":
            return "cut_short", ""
        if turn["status"] != "completed" or turn.get("error"):
            error = turn.get("error") or {"message": "The turn failed"}
            return vocabulary.error_outcome(error), error["message"]
        if self.input_id and not self.confirmed:  # Codex reports a blocked input as a success.
            return "blocked", self.blocked or "it gave no reason"
        if self.blocked and not self.written.text:
            return "stopped_by_hook", f"A hook stopped the turn: {self.blocked}"
        return "answered", ""
