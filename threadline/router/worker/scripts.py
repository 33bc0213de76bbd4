"""Runs one script at a time for a thread, without holding up its worker."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass

from threadline.changes.generated import Generated
from threadline.core.folder_work import RunningScript, ScriptPurpose
from threadline.core.models import CheckResult, Reason, new_id
from threadline.core.text import quoted
from threadline.harness.registry import Harnesses
from threadline.router.config_file import CurrentConfig
from threadline.router.controller import ThreadController
from threadline.router.landing import projects
from threadline.router.pool import WorkerPool
from threadline.router.scripts import Script, ScriptResult, Scripts
from threadline.router.secrets import Scrubber
from threadline.store.database import Clock
from threadline.store.store import Store


@dataclass
class ThreadScripts:
    """The script's id is stored before it starts, so a new daemon waits for the same run."""

    _controller: ThreadController
    _store: Store
    _config: CurrentConfig
    _clock: Clock
    _harnesses: Harnesses
    _pool: WorkerPool
    _scripts: Scripts
    _scrub: Scrubber
    _watch: asyncio.Task[ScriptResult] | None = None

    @property
    def umask(self) -> int:
        return self._scripts.umask

    def shell(self, command: str, folder: str) -> Script:
        """One of the owner's commands, with the environment that the thread's agent has."""
        thread, config = self._controller.thread, self._config()
        env = self._harnesses.environment(thread.profile)
        env |= projects.variables(self._store, config, thread)
        return Script(["/bin/sh", "-c", command], folder, env, config.checks.time_limit)

    async def run(
        self,
        purpose: ScriptPurpose,
        script: Script,
        then: Callable[[ScriptResult], object],
        *,
        repeatable: bool = True,
    ) -> bool:
        """Starts the script if it is new. Once it has ended, calls `then` in a commit, and is true.

        The result's output has been masked and shortened. A lost script is run again, unless it
        isn't `repeatable`.
        """
        controller, scripts = self._controller, self._scripts
        if (running := controller.work.folder.script) is None:
            with controller.commit():
                running = RunningScript(id=new_id("x"), purpose=purpose)
                controller.change_folder(script=running)
                controller.note_step(self._clock())
        if not scripts.was_started(running.id):
            scripts.start(running.id, script)
        if (result := scripts.result(running.id)) is None:
            self._wake_at_end(running.id)
            return False
        if result.status is not None or not repeatable:
            self._scrub.learn(controller.thread)
            result.output = self._scrub(result.output)
            result.output = result.ending(script.time_limit)
            await self._note_generated_files(running)
            with controller.commit():
                controller.change_folder(script=None)
                then(result)
        await scripts.remove(running.id)
        return True

    async def check(
        self,
        purpose: ScriptPurpose,
        check: CheckResult,
        folder: str,
        then: Callable[[CheckResult], object],
    ) -> Reason | None:
        """Like `run`, for a check. Returns the reason to wait, while the check is running."""
        script = self.shell(check.command, folder)
        ended = await self.run(purpose, script, lambda result: then(result.as_run_of(check)))
        running = f"The check is running: {quoted(check.command, 200)}."
        return None if ended else Reason(code=purpose, message=running)

    async def stop(self) -> None:
        if running := self._controller.work.folder.script:
            await self._scripts.remove(running.id)
            await self._note_generated_files(running)
            with self._controller.commit():
                self._controller.change_folder(script=None)

    def detach(self) -> None:
        if self._watch:
            self._watch.cancel()

    async def _note_generated_files(self, ended: RunningScript) -> None:
        """However a setup has ended, what it wrote isn't the thread's work."""
        worktree = self._controller.thread.worktree
        if ended.purpose == "setup" and worktree and os.path.isdir(worktree.path):
            await (await Generated.of(worktree.path)).add_uncommitted()

    def _wake_at_end(self, name: str) -> None:
        def wake(watch: asyncio.Task[ScriptResult]) -> None:
            if not watch.cancelled():
                self._pool.wake(self._controller.thread.id)

        self.detach()
        self._watch = asyncio.create_task(self._scripts.wait(name))
        self._watch.add_done_callback(wake)
