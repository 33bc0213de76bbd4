"""An agent's answer, put together from the pieces in which a model writes it."""

from pydantic import BaseModel


class Answer(BaseModel):
    """All text after the last tool call, and earlier text with which the model tried to end.

    Text that leads up to a tool call only narrates the work, so the call drops that text.
    """

    finished: list[str] = []
    latest: str = ""
    continues: bool = True  # No tool call came first, so this may continue an earlier run's text.
    cut: bool = False  # The stream broke, so the next piece may go on or may start over.

    @property
    def text(self) -> str:
        # A hook that prolongs the turn often gets the same words again.
        parts = dict.fromkeys(part for part in (*self.finished, self.latest) if part.strip())
        return "\n\n".join(parts)

    def add(self, text: str) -> None:
        starts_over = self.cut and text.startswith(self.latest)
        self.latest, self.cut = text if starts_over else self.latest + text, False

    def draft(self, unfinished: str) -> str:
        """The latest text, with the piece that the model is still writing."""
        starts_over = self.cut and unfinished and unfinished.startswith(self.latest)
        may_start_over = self.cut and self.latest.startswith(unfinished)
        return unfinished if starts_over else self.latest + ("" if may_start_over else unfinished)

    def drop_latest(self) -> str:
        """Returns the dropped text."""
        dropped, self.latest = self.latest, ""
        self.continues = self.continues and bool(self.finished)
        return dropped

    def finish(self) -> str:
        """Keeps and returns the latest text: the model tried to end with it, but must go on."""
        kept, self.latest = self.latest, ""
        if kept.strip():
            self.finished.append(kept)
        return kept

    def then(self, later: "Answer") -> "Answer":
        """Joins an answer that was cut off to the next run's, which may go on or start over."""
        parts = [*later.finished, later.latest]
        if not later.continues:  # The model was told that this text is kept.
            parts.insert(0, self.latest)
        elif not parts[0].startswith(self.latest):
            parts[0] = self.latest + parts[0]
        return Answer(finished=[*self.finished, *parts[:-1]], latest=parts[-1])
