"""One question to a cheap model, with no tools, no hooks and no saved session."""

import asyncio
import json
from contextlib import suppress

from threadline.core.models import Cost
from threadline.harness import rows
from threadline.harness.base import Chore
from threadline.harness.claude.vocabulary import STREAM, cost_of

CHEAPEST = "haiku"


async def run(program: str, chore: Chore) -> tuple[str | None, Cost | None]:
    bare = ["--tools", "", "--strict-mcp-config", "--no-session-persistence", "--safe-mode"]
    process = await asyncio.create_subprocess_exec(
        *(program, *STREAM, *bare, f"--model={chore.model or CHEAPEST}"),
        f"--system-prompt={chore.instructions}",
        cwd=chore.folder,
        env={**chore.env, "MAX_THINKING_TOKENS": "0"},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    line = {"type": "user", "client_composed": True}
    line["message"] = {"role": "user", "content": chore.text}
    try:
        output, _ = await process.communicate(f"{json.dumps(line)}\n".encode())
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    for row in rows.parse(output.split(b"\n")):
        if row.get("type") == "result":
            answered = row.get("num_turns") and not row.get("is_error")
            return row.get("result") if answered else None, cost_of(row)
    return None, None
