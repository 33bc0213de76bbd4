"""Follows one run of an agent: what the model has written, and how the run ended."""

import re
from dataclasses import replace

from pydantic import BaseModel, Field

from threadline.core.answer import Answer
from threadline.core.models import Cost, Denial
from threadline.core.session_events import Ended, Outcome
from threadline.core.text import append_text, well_formed
from threadline.harness import rows
from threadline.harness.acp.agents import Agent
from threadline.harness.acp.logs import LoggedRun
from threadline.harness.acp.tool_calls import ToolCall
from threadline.harness.rows import Row

LOGIN_NEEDED = -32000
BUSY = "another turn is already in progress"  # Kimi refuses a prompt with these words.
RETRY_PAUSE = 0.4  # Seconds. No known agent tries a broken stream again sooner.
_MAX_PIECES = 50
_SIGNS: dict[Outcome, str] = {
    "login": r"\b40[1237]\b|authenticat|unauthori[sz]ed|api.key|credit|billing",
    "refused": r"\b4(00|13|22)\b|too long|context limit",
    "transient": rf"\b(408|429|5[02]\d)\b|rate.limit|overloaded|{BUSY}|network|connect|timed? ?out",
    "no_answer": "empty response",
    "agent_limit": "maximum number of actions",
}


class Piece(BaseModel):
    """Text that came without a pause, or one chunk that looks like the agent's error."""

    text: str
    is_error: bool = False


class Run(BaseModel):
    """The agent's work on one input. `input_id` is None for work that it began by itself."""

    input_id: str | None
    confirmed: bool = False
    prompt_count: int = 1  # After a refusal, some agents must be asked to go on.
    pieces: list[Piece] = []  # Since the latest tool call began, or a subagent returned.
    written_at: float = 0
    will_report_end: bool = False  # For work that the agent began by itself.
    used_tool: bool = False
    refused: bool = False  # Threadline has refused a call in the open prompt.
    calls: dict[str, ToolCall] = Field({})
    denied: list[Denial] = []
    cost: Cost | None = None

    @property
    def prompt_id(self) -> str:
        """The id of the prompt that is open."""
        return f"prompt-{self.input_id}-{self.prompt_count}"

    @property
    def error(self) -> str | None:
        return self.pieces[-1].text if self.pieces and self.pieces[-1].is_error else None

    @property
    def text(self) -> str:
        pieces = self.pieces[:-1] if self.error else self.pieces
        return without_repeats([piece.text for piece in pieces])

    def write(self, text: str, at: float, agent: Agent) -> bool:
        """Adds a chunk. Returns whether the model wrote it."""
        if not text or (agent.notice_text and re.match(agent.notice_text, text)):
            return False
        text = well_formed(text)
        is_error = bool(agent.error_text and re.match(agent.error_text, text, re.DOTALL))
        paused = at - self.written_at > RETRY_PAUSE and len(self.pieces) < _MAX_PIECES
        if is_error or paused or self.error or not self.pieces:
            self.pieces.append(Piece(text=text, is_error=is_error))
        else:
            append_text(self.pieces[-1], "text", text)
        self.written_at = at
        return not is_error

    def take_text(self) -> str:
        """Removes and returns the text so far, which has only led up to a tool call."""
        text, self.pieces = self.text + (self.error or ""), []
        return text

    def agrees_with(self, logged: LoggedRun) -> bool:
        """Whether the log has caught up with what the agent has sent."""
        last = self.pieces[-1].text[-20:] if self.pieces else ""
        return logged.over and bool(logged.error or logged.text.endswith(last))

    def ended(self, response: Row, logged: LoggedRun | None, at: float) -> Ended:
        text = well_formed(logged.text) if logged else self.text
        error = logged.error if logged else self.error
        reason = rows.at_path(response, "result.stopReason")
        outcome, said = _outcome(response, "max_tokens" if logged and logged.cut else reason, error)
        if outcome == "answered" and not text.strip():
            outcome, said = "no_answer", ""
        cost = (logged and logged.cost) or self.cost  # The log's covers all prompts of the run.
        ended = Ended(self.input_id, outcome, well_formed(said), cost, self.denied, at=at)
        if outcome == "answered" or said == _OUT_OF_TOKENS:
            answer = Answer(latest=text, continues=not self.used_tool)
            return replace(ended, text=said or text, answer=answer)
        return ended  # An agent may not keep a broken answer, so it is asked for the whole again.


def without_repeats(pieces: list[str]) -> str:
    """Joins the pieces, without the beginnings of tries that a later try has sent again.

    The protocol can't take text back. A retry shows only as a pause and then the same text, as in
    ["The ", "sum is", "The sum is 4."]. The last try starts at the latest piece before which there
    are only beginnings of it.
    """
    for start in range(len(pieces) - 1, 0, -1):
        if not (pieces[start].startswith(pieces[0]) or pieces[0].startswith(pieces[start])):
            continue  # Saves joining a long text for each of its pieces.
        rest, earlier = "".join(pieces[start:]), ""
        for piece in pieces[:start]:
            earlier = earlier + piece if rest.startswith(earlier + piece) else piece
            if not rest.startswith(earlier):
                break
        else:
            if re.search(r"[^\W\d_].*\S", earlier):  # "1" and then "1" may well be 11.
                return rest
    return "".join(pieces)


_OUT_OF_TOKENS = "The model reached its limit of output tokens"


def _outcome(response: Row, reason: object, error: str | None) -> tuple[Outcome, str]:
    if isinstance(failure := response.get("error"), dict):
        said = error_text(failure)
        return "login" if failure.get("code") == LOGIN_NEEDED else _cause(said), said
    match reason:
        case "end_turn" if error:
            return _cause(error), error.removeprefix("Error: ")
        case "end_turn":
            return "answered", ""
        case "cancelled":
            return "cut_short", ""
        case "max_tokens":
            return "cut_short", _OUT_OF_TOKENS
        case "max_turn_requests":
            return "agent_limit", "The agent reached its limit of requests in a turn"
        case "refusal":
            return "agent_failed", "The model refused to go on"
    return "bad_output", f"The agent ended its turn for a reason that isn't in ACP: {reason}"


def error_text(error: Row) -> str:
    """A JSON-RPC error in words. Gemini gives an HTTP status as the code."""
    code, details = error.get("code"), rows.first_text(error.get("data"), ("details",))
    status = f"HTTP {code}: " if isinstance(code, int) and 400 <= code < 600 else ""
    return status + ": ".join(filter(None, (str(error.get("message", "")), details)))


def _cause(said: str) -> Outcome:
    """The protocol has no kinds of error, so the first sign in the text decides."""
    found = ((re.search(sign, said, re.IGNORECASE), cause) for cause, sign in _SIGNS.items())
    return min(((at.start(), cause) for at, cause in found if at), default=(0, "api_error"))[1]


def cost_of(usage: object) -> Cost | None:
    names = {
        "input_tokens": "inputTokens",
        "output_tokens": "outputTokens",
        "cache_read_tokens": "cachedReadTokens",
        "cache_write_tokens": "cachedWriteTokens",
    }
    counts = {ours: rows.at_path(usage, theirs) for ours, theirs in names.items()}
    counts = {name: count for name, count in counts.items() if isinstance(count, int) and count > 0}
    return Cost.model_validate(counts) if counts else None
