"""Prints the steps of a turn for people: as a record, or as they come."""

from collections.abc import Iterator, Mapping
from typing import Any

import click

from threadline.client import Step, Update
from threadline.core.text import excerpt, one_line, printable
from threadline.phrases import step_outcome
from threadline_cli.output import style

LIVE_OUTPUT = 600  # Characters of a failed tool's output that a stream shows.


def record_lines(steps: list[Step]) -> Iterator[str]:
    for step in steps:
        lines = list(_lines(step["kind"], step))
        if step["kind"] == "tool":
            lines += _result_lines(step, step["output"] or "")
        yield from _indented(step, lines)


def live_lines(update: Update) -> list[str]:
    """The lines for one update of a stream. Its deltas and receipts have none."""
    if update["type"] == "tool_result":
        output = "" if update["ok"] else excerpt(update["output"], LIVE_OUTPUT)
        return _indented(update, list(_result_lines(update, output)))
    return _indented(update, list(_lines(update["type"], update)))


def _lines(kind: str, step: Mapping[str, Any]) -> Iterator[str]:
    match kind:
        case "text":
            yield from _quoted("│", step["text"])
        case "tool":
            first, _, rest = step["text"].partition("\n")
            yield style(f"● {step['tool']}", "cyan") + style(f" {first}".rstrip())
            yield from _quoted("  ┆", rest)
        case "approval":
            said = f"? {step['tool']} {one_line(step['text'], 200)}: {step['state']}"
            yield style(said, "yellow")
        case "progress":
            yield style(f"… {step['text']}", dim=True)
        case "message":
            yield style(f"→ {step['message']} joined the turn", "blue")
            yield from _quoted("  │", step["text"])


def _result_lines(step: Mapping[str, Any], output: str) -> Iterator[str]:
    yield from _quoted("  │", output, dim=True)
    failed = step["ok"] is False
    yield style(f"  └ {step_outcome(step)}", "red" if failed else None, dim=not failed)


def _quoted(mark: str, text: str, *, dim: bool = False) -> Iterator[str]:
    """Marks each line, so that none can pass for a step."""
    for line in printable(text).strip("\n").splitlines():
        yield style(f"{mark} {line}".rstrip(), dim=dim)


def _indented(step: Mapping[str, Any], lines: list[str]) -> list[str]:
    return [f"    {line}" if step.get("parent") else line for line in lines]


class PipeStream:
    """Writes a turn to standard output as it comes. The output ends with the whole answer."""

    def __init__(self) -> None:
        self._text = ""  # What has been written since the last line of ours.
        self._gap = ""  # Goes in front of the next delta.

    def show(self, update: Update) -> None:
        if update["type"] == "delta":
            self._write(self._gap + update["text"])
        elif update["type"] == "text" and not update["parent"]:
            self._gap = "\n\n"
        elif update["type"] == "withdraw":
            self._write_lines(["(That text is withdrawn.)"])
        elif lines := live_lines(update):
            self._write_lines(lines)

    def finish(self, reply: str | None) -> None:
        """A stream masks secrets, and a program needn't stream, so the reply may have more."""
        reply = (reply or "").strip("\n")
        if reply.startswith(self._text):
            self._write(reply.removeprefix(self._text))
        elif not self._text.endswith(reply):
            self._write_lines([])
            self._write(reply)
        self._write_lines([])

    def _write(self, text: str) -> None:
        self._text, self._gap = self._text + text, ""
        click.echo(style(text), nl=False)

    def _write_lines(self, lines: list[str]) -> None:
        for line in ["", *lines] if self._text else lines:
            click.echo(line)
        self._text = self._gap = ""
