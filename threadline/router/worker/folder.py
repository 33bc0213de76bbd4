"""Carries out a worker's actions on its thread's folder."""

import errno
import logging
import os
from dataclasses import dataclass
from typing import assert_never

from threadline.changes import combining, landing, worktrees
from threadline.core import actions as do
from threadline.core import inbox
from threadline.core.errors import ThreadlineError
from threadline.core.models import Reason
from threadline.core.text import one_line, quoted
from threadline.core.turn import failed
from threadline.router.config_file import CurrentConfig
from threadline.router.controller import ThreadController
from threadline.router.landing import projects
from threadline.router.landing.undos import Undos
from threadline.router.landing.worktrees import Worktrees
from threadline.router.screens import Screens
from threadline.router.scripts import ScriptResult
from threadline.router.worker.merge import MergeStages
from threadline.router.worker.scripts import ThreadScripts
from threadline.store.store import Store

log = logging.getLogger(__name__)


@dataclass
class FolderActions:
    """Makes and sets up the worktree, commits and checks each turn, and passes the rest on."""

    _controller: ThreadController
    _store: Store
    _config: CurrentConfig
    _scripts: ThreadScripts
    _merge: MergeStages
    _worktrees: Worktrees
    _undos: Undos
    _screens: Screens

    async def carry_out(self, action: do.FolderAction) -> Reason | None:
        """Returns what the thread now waits for, if a script is running."""
        match action:
            case do.MakeWorktree():
                await self._make_worktree()
            case do.RunSetup():
                return await self._run_setup()
            case do.CommitWork():
                await self._commit()
            case do.CheckWork():
                return await self._check()
            case do.StopScript():
                await self._scripts.stop()
            case do.AdvanceMerge():
                return await self._merge.advance()
            case do.ApplyUndo():
                await self._undos.apply(self._controller, self._scripts.umask)
            case do.RemoveWorktree():
                await self._worktrees.remove(self._controller)
            case _:
                assert_never(action)
        return None

    def close(self) -> None:
        self._scripts.detach()

    async def _make_worktree(self) -> None:
        controller = self._controller
        try:
            await self._worktrees.make(controller, self._scripts.umask)
        except ThreadlineError as error:
            if controller.work.turn and _is_a_full_disk(error):
                raise  # The messages aren't at fault, so the worker shows why and tries again.
            with controller.commit():
                controller.stop(failed(error.code, error.message), queue=True)
                controller.change_folder(creating=False, creation_error=Reason.of(error))
            if request := self._screens.next_request(controller.thread.id):
                request.finish(error)

    async def _run_setup(self) -> Reason | None:
        controller, worktree = self._controller, self._controller.thread.worktree
        assert worktree
        project, folder = projects.project_of(self._config(), controller.thread)
        shown = quoted(project.setup, 200)

        def then(result: ScriptResult) -> None:
            if result.passed:
                controller.change_worktree(setup_due=False)
            else:
                why = f"The setup {shown} failed, and the next message runs it again."
                controller.stop(failed("setup_failed", f"{why}\n{result.output}"), queue=True)

        if controller.work.folder.script is None:
            if not (project.setup and worktree.trusted):
                with controller.commit():
                    controller.change_worktree(setup_due=False)
                return None
            await worktrees.commit(worktree, "Changes from before the setup")
        if await self._scripts.run("setup", self._scripts.shell(project.setup, folder), then):
            return None
        return Reason(code="setup", message=f"The worktree's setup is running: {shown}.")

    async def _commit(self) -> None:
        """A failure holds up no answer. The next commit, or the merge, takes the files along."""
        controller, thread = self._controller, self._controller.thread
        turn, folder = controller.work.turn, controller.work.folder
        message = self._store.messages.get(turn.messages[0]) if turn and turn.held else None
        title = one_line(message.text.strip().partition("\n")[0], 72) if message else thread.title
        made = thread.worktree if thread.worktree and thread.worktree.base else None
        paths = None  # Unknown, unless the commit is made.
        try:
            if made and not await landing.unfinished_operation(made.path):
                tip = await worktrees.commit(made, folder.subject or title)
                paths = await combining.changed_paths(made.path, made.base, tip)
        except ThreadlineError as error:
            log.warning("%s: the work isn't committed: %s", thread.id, error.message)
        with controller.commit():
            controller.change_folder(uncommitted=False, subject=None)
            self._store.inbox.settle(thread.id, ["unmerged"])
            thread = controller.refresh()
            if made and paths != [] and thread.state != "abandoned" and not controller.deleted:
                self._store.inbox.put(inbox.of_unmerged(thread, paths or ()))

    async def _check(self) -> Reason | None:
        controller, turn = self._controller, self._controller.work.turn
        assert turn
        check = turn.check if turn.checking else None
        if not (check and (check.runs or check.carried or self._may_have_changed_files(turn.id))):
            with controller.commit():
                controller.end_check(None)
            return None

        folder = controller.thread.profile.folder
        return await self._scripts.check("check", check, folder, controller.end_check)

    def _may_have_changed_files(self, turn: str) -> bool:
        totals = self._store.changes.totals(self._controller.thread.id, turn)
        return bool(totals.total_files or totals.estimated)


def _is_a_full_disk(error: ThreadlineError) -> bool:
    """Git gives the cause only in words."""
    causes = map(os.strerror, (errno.ENOSPC, errno.EDQUOT))
    return error.code == "disk_full" or any(cause in error.message for cause in causes)
