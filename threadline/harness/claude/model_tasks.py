"""A job for a cheap model, with none of Claude's tools, no hooks and no saved session."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from threadline.core.errors import UsageError
from threadline.core.models import Cost
from threadline.harness import probe, rows
from threadline.harness.base import ModelTask, TaskTools
from threadline.harness.claude import carryover, install
from threadline.harness.claude.settings import Settings, tools_obstacle
from threadline.harness.claude.vocabulary import STREAM, cost_of, our_tools, tokens_of
from threadline.system import process as processes
from threadline.system import scratch

CHEAPEST = "haiku"
TIMEOUT = 60  # For a task with no tools.

_ENV = {"MAX_THINKING_TOKENS": "0"}
# --safe-mode would take our tools away too, so each part of it is asked for by itself.
_PLAIN_ENV = {"CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1", "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}


def readable(env: dict[str, str], folder: str, paths: list[Path]) -> list[Path]:
    """Those of a project's files that Claude's settings let a model read. May block."""
    if program := shutil.which("claude", path=env.get("PATH")):
        installation = install.inspect(program, env, folder)
    else:
        installation = install.assumed(env)
    return Settings(installation, [], folder, folder).readable(paths)


def _project_folder(task: ModelTask) -> str:
    """A thread's worktree may be gone by now."""
    folders = (task.profile.folder if task.profile else None, task.source)
    return next((one for one in folders if one and os.path.isdir(one)), task.folder)


def _working_folder(program: str, task: ModelTask) -> str:
    """A wrapper may choose the account by the folder. Claude loads no settings from either."""
    return task.folder if probe.is_agent_executable(program, "claude") else _project_folder(task)


def _command(program: str, task: ModelTask, files: Path, *, needs_tools: bool) -> list[str]:
    """Raises a `UsageError` if the project's text must not be sent. May block."""
    folder = _project_folder(task)
    if task.profile and folder == task.folder:
        why = "The project's folder is gone, so the API endpoint of its settings is unknown."
        raise UsageError("no_folder", why)
    installation = install.inspect(program, task.env, folder)
    args = task.profile.args if task.profile else []
    settings = Settings(installation, args, folder, task.source or folder)
    if needs_tools and (
        cause := tools_obstacle(installation, settings.environment(settings.layers))
    ):
        why = f"Claude is managed with {cause}, which rules out Threadline's tools."
        raise UsageError("managed_claude", f"{why} Only your administrator can change that.")
    path = files / "settings.json"  # By file, because arguments are public.
    restricted = bool(task.profile and task.profile.access != "full")
    carried = carryover.for_task(settings, task.env, restricted=restricted)
    path.write_text(json.dumps(carried.isolated(files).values))
    bare = ["--tools", "", "--no-session-persistence", "--settings", str(path)]
    bare.append(f"--setting-sources={'user' if settings.loads('user') else ''}")
    bare.append("--disable-slash-commands" if needs_tools else "--safe-mode")
    bare += [] if installation.managed_mcp else ["--strict-mcp-config"]
    model, prompt = f"--model={task.model or CHEAPEST}", f"--system-prompt={task.instructions}"
    return [program, *STREAM, *bare, model, prompt]


def _input(task: ModelTask) -> bytes:
    message = {"role": "user", "content": task.text}
    return f"{json.dumps({'type': 'user', 'client_composed': True, 'message': message})}\n".encode()


def _outcome(output: bytes) -> tuple[str | None, Cost | None]:
    printed = list(rows.parse(output.split(b"\n")))
    for row in printed:
        if row.get("type") == "result":
            answered = row.get("num_turns") and not row.get("is_error")
            return row.get("result") if answered else None, cost_of(row)
    return None, tokens_of(printed)


async def run(program: str, task: ModelTask) -> tuple[str | None, Cost | None]:
    with scratch.directory() as files:
        command = await asyncio.to_thread(_command, program, task, Path(files), needs_tools=False)
        output = Path(files, "output")  # A wrapper's child could keep a pipe open.
        with output.open("wb") as stdout:
            process = await asyncio.create_subprocess_exec(
                *command,
                cwd=_working_folder(program, task),
                env=scratch.without_missing_tmpdir(task.env) | _ENV,
                stdin=asyncio.subprocess.PIPE,
                stdout=stdout,
                stderr=asyncio.subprocess.DEVNULL,
                start_new_session=True,
            )
        try:
            async with asyncio.timeout(TIMEOUT):
                await process.communicate(_input(task))
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # A wrapper may not have used exec.
        return _outcome(output.read_bytes())


async def run_with_tools(
    program: str, task: ModelTask, toolbox: TaskTools
) -> tuple[bool, Cost | None]:
    """It reads and writes files, so that it doesn't notice the daemon come and go."""
    source, output, mark = toolbox.files / "input", toolbox.files / "output", toolbox.files.name
    child = None
    running = await asyncio.to_thread(processes.marked, mark) if output.exists() else None
    # Claude prints a line before it asks the model, so an empty file means that it never did.
    if not (running or (output.exists() and output.stat().st_size)):
        command = await asyncio.to_thread(_command, program, task, toolbox.files, needs_tools=True)
        tools = our_tools(toolbox.files, toolbox.url, toolbox.token)
        limits = [f"--max-turns={toolbox.steps}", "--permission-mode", "dontAsk"]
        env = task.env | _ENV | _PLAIN_ENV | {processes.MARK: mark}
        source.write_bytes(_input(task))
        with source.open("rb") as stdin, output.open("wb") as stdout:
            child = subprocess.Popen(
                [*command, *tools, *limits],
                cwd=_working_folder(program, task),
                env=scratch.without_missing_tmpdir(env),
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        running = processes.identify(child.pid, time.time())
    # The clock may be set at any time, so it is used only for a run that another daemon started.
    time_left = toolbox.time_limit - (0 if child else time.time() - source.stat().st_mtime)
    if running and not await processes.ended(running, time_left):
        await processes.terminate(running, with_children=True)
    if child:
        await asyncio.to_thread(child.wait)
    said, cost = _outcome(output.read_bytes())
    return said is not None, cost
