"""Runs a small job on a cheap model, with none of Claude's tools, no hooks and no saved session."""

import asyncio
import json
import os
import shutil
import time
from pathlib import Path
from subprocess import DEVNULL, Popen

from threadline.core.errors import UsageError
from threadline.core.models import Cost, Profile
from threadline.harness import probe, rows
from threadline.harness.base import ModelTask, TaskTools
from threadline.harness.claude import carryover, install
from threadline.harness.claude.settings import Settings, tools_obstacle
from threadline.harness.claude.vocabulary import STREAM, cost_of, our_tools, tokens_of, user_message
from threadline.system import process as processes
from threadline.system import scratch

CHEAPEST = "haiku"
TIMEOUT = 60  # For a task with no tools.

_ENV = {"MAX_THINKING_TOKENS": "0"}
# --safe-mode would take our tools away too, so a task with tools asks for its parts one by one.
_PLAIN_ENV = {"CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1", "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}


def readable(env: dict[str, str], folder: str, paths: list[Path]) -> list[Path]:
    """Filters a project's files by what Claude's settings let a model read. May block."""
    if program := shutil.which("claude", path=env.get("PATH")):
        installation = install.inspect(program, env, folder)
    else:
        installation = install.assumed(env)
    return Settings(installation, [], folder, folder).readable(paths)


def _project_folder(task: ModelTask) -> str:
    """The thread's folder, or its source if the worktree is gone, or else the task's folder."""
    folders = (task.profile.folder if task.profile else None, task.source)
    return next((path for path in folders if path and os.path.isdir(path)), task.folder)


def _command(task: ModelTask, files: Path, program: str, *, needs_tools: bool) -> list[str]:
    """Builds the command. Raises a `UsageError` if the text must not be sent. May block."""
    folder = _project_folder(task)
    if task.profile and folder == task.folder:
        why = "The project's folder is gone, so the API endpoint of its settings is unknown."
        raise UsageError("no_folder", why)
    installation = install.inspect(program, task.env, folder)
    args = task.profile.args if task.profile else []
    settings = Settings(installation, args, folder, task.source or folder)
    cause = needs_tools and tools_obstacle(installation, settings.environment(settings.layers))
    if cause:
        why = f"Claude is managed with {cause}, which rules out Threadline's tools."
        raise UsageError("managed_claude", f"{why} Only your administrator can change that.")
    path = files / "settings.json"  # A file, because arguments are public.
    restricted = bool(task.profile and task.profile.access != "full")
    carried = carryover.for_task(settings, task.env, restricted=restricted)
    path.write_text(json.dumps(carried.isolated(files).values))
    bare = ["--tools", "", "--no-session-persistence", "--settings", str(path)]
    bare.append(f"--setting-sources={'user' if settings.loads('user') else ''}")
    bare.append("--disable-slash-commands" if needs_tools else "--safe-mode")
    bare += [] if installation.managed_mcp else ["--strict-mcp-config"]
    model, prompt = f"--model={task.model or CHEAPEST}", f"--system-prompt={task.instructions}"
    return [program, *STREAM, *bare, model, prompt]


def _spawn(command: list[str], task: ModelTask, files: Path, env: dict[str, str]) -> Popen[bytes]:
    """Starts Claude on files. A pipe would end with the daemon, or be held by a wrapper's child."""
    # A wrapper may choose the account by the folder. Claude loads no settings from either folder.
    is_wrapper = not probe.is_agent_executable(command[0], "claude")
    (files / "input").write_text(f"{json.dumps(user_message(task.text))}\n")
    with open(files / "input", "rb") as stdin, open(files / "output", "wb") as stdout:
        return Popen(
            command,
            cwd=_project_folder(task) if is_wrapper else task.folder,
            env=scratch.without_missing_tmpdir(task.env | _ENV | env),
            stdin=stdin,
            stdout=stdout,
            stderr=DEVNULL,
            start_new_session=True,
        )


def _outcome(files: Path) -> tuple[str | None, Cost | None]:
    printed = list(rows.read(files / "output"))
    for row in printed:
        if row.get("type") == "result":
            answered = row.get("num_turns") and not row.get("is_error")
            return row.get("result") if answered else None, cost_of(row)
    return None, tokens_of(printed)


async def run_task(profile: Profile, task: ModelTask) -> tuple[str | None, Cost | None]:
    program = install.find(profile.env.get("PATH"))
    with scratch.directory() as folder:
        files = Path(folder)
        command = await asyncio.to_thread(_command, task, files, program, needs_tools=False)
        child = _spawn(command, task, files, {})
        try:
            running = processes.identify(child.pid, time.time())
            if running and not await processes.wait_for_exit(running, TIMEOUT):
                raise TimeoutError
        finally:
            processes.signal_group(child.pid)  # A wrapper may not have used exec.
            await asyncio.to_thread(child.wait)
        return _outcome(files)


async def run_task_with_tools(task: ModelTask, toolbox: TaskTools) -> tuple[bool, Cost | None]:
    """Starts the task, or waits for the process that an earlier daemon started for it."""
    program, files, child = install.find(task.env.get("PATH")), toolbox.files, None
    output, running = files / "output", None
    if output.exists():
        running = await asyncio.to_thread(processes.find_by_launch, files.name)
    # Claude prints a line before it asks the model, so an empty file means that it never asked.
    if not (running or (output.exists() and output.stat().st_size)):
        command = await asyncio.to_thread(_command, task, files, program, needs_tools=True)
        command += our_tools(files, toolbox.url, toolbox.token)
        command += [f"--max-turns={toolbox.steps}", "--permission-mode", "dontAsk"]
        child = _spawn(command, task, files, _PLAIN_ENV | {processes.LAUNCH_VARIABLE: files.name})
        running = processes.identify(child.pid, time.time())
    # The clock may be set at any time, so it is used only for a run that another daemon started.
    elapsed = 0 if child else time.time() - (files / "input").stat().st_mtime
    if running and not await processes.wait_for_exit(running, toolbox.time_limit - elapsed):
        await processes.terminate(running, with_children=True)
    if child:
        await asyncio.to_thread(child.wait)
    answer, cost = _outcome(files)
    return answer is not None, cost
