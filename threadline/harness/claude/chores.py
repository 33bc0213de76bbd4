"""A job for a cheap model, with none of Claude's tools, no hooks and no saved session."""

import asyncio
import json
import subprocess
import time
from contextlib import suppress

from threadline.core.models import Cost
from threadline.harness import rows
from threadline.harness.base import Chore, Toolbox
from threadline.harness.claude.vocabulary import STREAM, cost_of, our_tools, tokens_of
from threadline.system import process as processes

CHEAPEST = "haiku"

_ENV = {"MAX_THINKING_TOKENS": "0"}
# --safe-mode would take our tools away too, so each part of it is asked for by itself.
_PLAIN = ["--settings", '{"disableAllHooks": true}', "--disable-slash-commands"]
_PLAIN_ENV = {"CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1", "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}


def _command(program: str, chore: Chore) -> list[str]:
    bare = ["--tools", "", "--strict-mcp-config", "--no-session-persistence"]
    model, prompt = f"--model={chore.model or CHEAPEST}", f"--system-prompt={chore.instructions}"
    return [program, *STREAM, *bare, model, prompt]


def _input(chore: Chore) -> bytes:
    message = {"role": "user", "content": chore.text}
    return f"{json.dumps({'type': 'user', 'client_composed': True, 'message': message})}\n".encode()


def _outcome(output: bytes) -> tuple[str | None, Cost | None]:
    printed = list(rows.parse(output.split(b"\n")))
    for row in printed:
        if row.get("type") == "result":
            answered = row.get("num_turns") and not row.get("is_error")
            return row.get("result") if answered else None, cost_of(row)
    return None, tokens_of(printed)


async def run(program: str, chore: Chore) -> tuple[str | None, Cost | None]:
    process = await asyncio.create_subprocess_exec(
        *_command(program, chore),
        "--safe-mode",
        cwd=chore.folder,
        env=chore.env | _ENV,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        output, _ = await process.communicate(_input(chore))
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    return _outcome(output)


async def run_long(program: str, chore: Chore, toolbox: Toolbox) -> tuple[bool, Cost | None]:
    """It reads and writes files, so that it doesn't notice the daemon come and go."""
    source, output, mark = toolbox.files / "input", toolbox.files / "output", toolbox.files.name
    child = None
    running = await asyncio.to_thread(processes.marked, mark) if output.exists() else None
    # Claude prints a line before it asks the model, so an empty file means that it never did.
    if not (running or (output.exists() and output.stat().st_size)):
        tools = our_tools(toolbox.files, toolbox.url, toolbox.token)
        limits = [f"--max-turns={toolbox.steps}", "--permission-mode", "dontAsk"]
        source.write_bytes(_input(chore))
        with source.open("rb") as stdin, output.open("wb") as stdout:
            child = subprocess.Popen(
                [*_command(program, chore), *_PLAIN, *tools, *limits],
                cwd=chore.folder,
                env=chore.env | _ENV | _PLAIN_ENV | {processes.MARK: mark},
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        running = processes.identify(child.pid, time.time())
    time_left = source.stat().st_mtime + toolbox.time_limit - time.time()
    if running and not await processes.ended(running, time_left):
        await processes.terminate(running, with_children=True)
    if child:
        await asyncio.to_thread(child.wait)
    said, cost = _outcome(output.read_bytes())
    return said is not None, cost
