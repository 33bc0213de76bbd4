"""Runs git without blocking the event loop."""

import asyncio
import os
from contextlib import suppress

from threadline.core.errors import ThreadlineError
from threadline.core.text import one_line
from threadline.system.environment import find_program


class GitError(ThreadlineError):
    def __init__(self, why: str) -> None:
        super().__init__("git_failed", f"git failed: {one_line(why, 300).rstrip('.')}.")


def environment() -> dict[str, str]:
    """Without the variables by which a hook's shell would point git at its own repository."""
    kept = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_GLOBAL")
    return {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith(kept)}


async def git(
    *args: str,
    cwd: str,
    env: dict[str, str] | None = None,
    feed: bytes = b"",
    limit: int = 2**28,
    okay: tuple[int, ...] = (0,),
) -> bytes:
    """Its output, or the first `limit` bytes of it. Cancelling the call kills git."""
    program = find_program("git", "Install it from your package manager.")
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *(program, "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", *args),
            cwd=cwd,
            env=environment() | (env or {}),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
        )
    except OSError as error:
        raise GitError(f"{error.filename}: {error.strerror}") from None
    assert process.stdin and process.stdout and process.stderr
    complaints = asyncio.create_task(process.stderr.read())
    try:
        process.stdin.write(feed)
        process.stdin.close()
        try:
            return await process.stdout.readexactly(limit)
        except asyncio.IncompleteReadError as whole:
            output = whole.partial
        if await process.wait() not in okay:
            raise GitError((await complaints).decode(errors="replace") or f"git {args[0]} died")
        return output
    finally:
        complaints.cancel()
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()


def words(output: bytes) -> list[bytes]:
    return output.split(b"\0")[:-1]
