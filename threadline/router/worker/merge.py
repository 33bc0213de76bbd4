"""Takes a thread's merge through its stages. `core/folder_work.py` has the map of them."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from threadline.changes import combining, git, landing, worktree_state, worktrees
from threadline.changes.generated import Generated
from threadline.changes.included import copy_included
from threadline.core.changes import summarise
from threadline.core.errors import ThreadlineError
from threadline.core.folder_work import KeptWorktree, Merge, Target, WorktreeRemoval
from threadline.core.journal import WorkLanded
from threadline.core.models import CheckResult, Reason, Worktree
from threadline.core.text import listed
from threadline.router.config_file import CurrentConfig
from threadline.router.controller import ThreadController
from threadline.router.landing import projects
from threadline.router.landing.merge_texts import COMMIT_REFUSED, check_failed
from threadline.router.landing.merges import Merges
from threadline.router.landing.worktrees import Worktrees
from threadline.router.scripts import Script, ScriptResult
from threadline.router.worker.scripts import ThreadScripts
from threadline.store.database import Clock
from threadline.store.store import Store

MAX_ROUNDS = 10

_RUNNING = Reason(code="merge", message="The thread's work is being merged.")


@dataclass
class MergeStages:
    """Each stage's method returns a reason to wait if its script is still running."""

    _controller: ThreadController
    _store: Store
    _config: CurrentConfig
    _clock: Clock
    _scripts: ThreadScripts
    _merges: Merges
    _worktrees: Worktrees

    async def advance(self) -> Reason | None:
        merge, worktree = self._controller.work.folder.open_merge, self._controller.thread.worktree
        if not (merge and worktree):
            return None
        stages = {
            "waiting": self._begin,
            "resolving": self._begin,
            "combining": self._combine,
            "syncing": self._sync,
            "checking": self._check,
            "committing": self._commit,
            "landing": self._land,
            "tidying": self._end,
        }
        try:
            return await stages[merge.stage](merge, worktree)
        except ThreadlineError as error:
            if merge.landing_at and error.code not in ("overlap", "checkout_busy"):
                raise  # The work may have landed, so the worker keeps trying to find out.
            self._move(merge, stage="failed", error=Reason.of(error))
            return None

    async def _begin(self, merge: Merge, worktree: Worktree) -> None:
        if not self._merges.is_behind_another(self._controller):
            self._move(merge, stage="combining")

    async def _combine(self, merge: Merge, worktree: Worktree) -> None:
        path, tip = worktree.path, await self._own_work(merge, worktree)
        assert worktree.base
        if unresolved := await self._unresolved(merge, worktree, tip):
            return self._merges.ask_to_resolve(self._controller, merge, unresolved)
        target = await self._target(worktree)
        combined = await combining.combine_work(path, worktree.base, tip, target.head)
        paths = await combining.changed_paths(path, target.head, combined.tree)
        if paths := paths + [name.encode() for name in combined.conflicts]:
            await landing.check_ready(worktree.root, target, paths)
        await self._protect_starting_work(worktree, target, combined.conflicts)
        landing_diff = (await combining.difference(path, target.head, combined.tree)).diff
        message = f"Combine with {target.branch}"
        commit = await combining.commit_tree(path, combined.tree, message, tip, target.head)
        generated = await Generated.of(path)
        await generated.make_way_for(await combining.changed_paths(path, tip, commit))
        self._move(
            merge,
            stage="syncing",
            rounds=merge.rounds + 1,
            target=target,
            combined=commit,
            commit=None,
            conflicts=combined.conflicts,
            asked=None,
            changes=summarise([landing_diff])[0],
        )

    async def _own_work(self, merge: Merge, worktree: Worktree) -> str:
        """Commits the worktree's files, and returns the commit. Raises if they can't be merged."""
        if not worktree.base:
            raise ThreadlineError("no_worktree", "The thread's worktree wasn't made.")
        if merge.rounds >= MAX_ROUNDS:
            why = f"The branch or the worktree has changed {MAX_ROUNDS} times during the merge."
            raise ThreadlineError("checkout_busy", f"{why} Merge again.")
        self._merges.check_no_other_is_at_work(self._controller.thread)
        await landing.check_no_operation(worktree.path)
        if merge.recommit:
            title = "Resolve conflicts" if merge.asked else self._controller.thread.title
            await worktrees.commit(worktree, title)
            await worktrees.return_to_branch(worktree)
        return await git.git_text("rev-parse", "HEAD", cwd=worktree.path)

    async def _unresolved(self, merge: Merge, worktree: Worktree, tip: str) -> dict[str, bool]:
        """Returns the conflicts to tell the agent of. Raises if it has been told, to no avail."""
        assert worktree.base
        asked = self._store.messages.get(merge.asked or "")
        answered = asked and asked.state == "answered" and not asked.needs_input
        left = {name: False for name, marked in worktree.conflicts.items() if not marked}
        marked = await combining.paths_with_markers(worktree.path, worktree.base, tip)
        left = ({} if answered else left) | dict.fromkeys(marked, True)
        if left and asked:
            label = self._controller.thread.label
            why = f"The agent hasn't resolved the conflicts in: {listed(list(left))}."
            remedy = f"See threadline show {label}, and merge again once they are."
            raise ThreadlineError("conflict", f"{why} {remedy}")
        return left

    async def _target(self, worktree: Worktree) -> Target:
        """A parent's worktree first gets its own work committed, so that none is in the way."""
        parent = self._store.worktrees.holder(worktree.root)
        if parent and parent.worktree and not await landing.unfinished_operation(worktree.root):
            await worktrees.commit(parent.worktree, parent.title)
        return await landing.find_target(worktree.root, worktree.target)

    async def _protect_starting_work(
        self, worktree: Worktree, target: Target, conflicts: dict[str, bool]
    ) -> None:
        """The user's uncommitted work, which the worktree began with, mustn't land or be lost."""
        started_with = await worktree_state.starting_work(worktree, target.head)
        if whole := [path for path in started_with if conflicts.get(os.fsdecode(path)) is False]:
            why = f"The thread has changed files that you never committed: {listed(whole)}."
            remedy = "Commit them, or have the agent put its work elsewhere, and merge again."
            raise ThreadlineError("overlap", f"{why} {remedy}")
        if worktree.base and await worktree_state.has_only_copy(worktree, started_with):
            kept = KeptWorktree.of(self._controller.thread)
            self._store.worktrees.keep(await self._worktrees.keep_commit(kept, worktree.base))

    async def _sync(self, merge: Merge, worktree: Worktree) -> Reason | None:
        """Gives the thread's worktree the combined files, for its agent and for the check."""
        controller, target = self._controller, merge.target
        assert target and merge.combined
        if (base := target.head) is None:  # The branch has no commit yet.
            empty = await combining.tree_of(worktree.path, None)
            base = await combining.commit_tree(worktree.path, empty, "Nothing")
        theirs = (
            await worktree_state.starting_work(worktree, target.head) if merge.conflicts else []
        )

        def then(result: ScriptResult) -> None:
            if not result.passed and merge.rounds < MAX_ROUNDS:  # Someone has edited a file.
                return self._move(merge, stage="combining", recommit=True)
            result.require("git_failed", "Git couldn't update the thread's worktree.")
            controller.change_worktree(base=base, conflicts=merge.conflicts, outcome=None)
            if base != worktree.base:
                controller.tell(f"Your worktree now has the latest of {target.branch!r}.")
            if set(map(os.fsdecode, theirs)) & merge.conflicts.keys():
                what = f"You began with the user's uncommitted lines, in commit {worktree.base}."
                controller.tell(f"{what} They mustn't be merged, so keep only your own changes.")
            if merge.conflicts:
                self._merges.ask_to_resolve(controller, merge, merge.conflicts)
            elif merge.changes.total_files:
                self._move(merge, stage="checking")
            else:
                self._move(merge, stage="landing")

        command = landing.sync_command(worktree.branch, merge.combined)
        return await self._git(command, worktree.path, then)

    async def _check(self, merge: Merge, worktree: Worktree) -> Reason | None:
        """The check is chosen only now, since others may have written to the worktree meanwhile."""
        thread = self._controller.thread
        project, folder = projects.project_of(self._config(), thread)
        folder = folder if project.check and not merge.given_check else thread.profile.folder

        def then(check: CheckResult) -> None:
            stage, error = ("committing", None) if check.passed else ("failed", check_failed(check))
            self._move(merge, stage=stage, check=check, error=error, recommit=False)

        if (check := merge.check) is None or self._controller.work.folder.script is None:
            await copy_included(worktree.root, worktree.path)  # The sync may have removed some.
            own = project.check or self._last_failed_check()
            if not (command := merge.given_check or (projects.may_run_unasked(thread) and own)):
                self._move(merge, stage="committing", skipped_check=own)
                return None
            self._move(merge, check=(check := CheckResult(command=command)))
        return await self._scripts.check("merge", check, folder, then)

    def _last_failed_check(self) -> str | None:
        """The command of the thread's latest `send --check`, if that check failed."""
        checked = self._store.messages.last_checked(self._controller.thread.id)
        return checked.failed_check.command if checked and checked.failed_check else None

    async def _commit(self, merge: Merge, worktree: Worktree) -> Reason | None:
        path, target, combined = worktree.path, merge.target, merge.combined
        assert target and combined
        commits = [(combined, merge.message)]
        if not (merge.squash or self._controller.work.folder.script):
            first = worktree.first or worktree.base or combined
            commits = await landing.replayed(path, first, target.head, combined) or commits

        def then(result: ScriptResult) -> None:
            result.require("commit_failed", COMMIT_REFUSED)
            self._controller.change_worktree(first=worktree.base)
            self._move(merge, stage="landing")

        command = landing.commit_command(target.checkout or worktree.root, target.head, commits)
        try:
            return await self._git(command, path, then)
        except ThreadlineError:
            await git.git("reset", "--quiet", "--mixed", combined, "--", cwd=path, slow=True)
            raise

    async def _land(self, merge: Merge, worktree: Worktree) -> Reason | None:
        target = merge.target
        assert target
        if not (
            self._controller.work.folder.script or await self._prepare_to_land(merge, worktree)
        ):
            return None
        assert merge.commit
        self._merges.mark_overlap(self._controller.thread, target)  # As git starts, and as it ends.

        def then(result: ScriptResult) -> None:
            if not (result.passed or result.was_killed):
                why = f"Git refused to move {target.branch}, so nothing landed.\n{result.output}"
                self._move(merge, refusal=Reason(code="git_failed", message=why))

        command = landing.land_command(target, merge.commit)
        return await self._git(command, target.checkout or worktree.root, then, repeatable=False)

    async def _prepare_to_land(self, merge: Merge, worktree: Worktree) -> bool:
        """Returns whether git is to move the branch now. If not, moves the merge on.

        What has become of an earlier try is read from the branch itself.
        """
        path, target, commit = worktree.path, merge.target, merge.commit
        assert target
        now = await landing.find_target(worktree.root, worktree.target)
        if not merge.changes.total_files:
            await self._landed(merge, worktree)
        elif commit is None:
            self._move(merge, commit=await combining.resolve(path, "HEAD"))
        elif await combining.is_ancestor(path, commit, now.head):
            await self._landed(merge, worktree)
        elif now != target:
            self._move(merge, stage="combining", landing_at=0, refusal=None)
        elif merge.refusal:  # Git may have failed halfway, as on a full disk.
            await landing.roll_back(target, commit, killed_after=None)
            self._move(merge, stage="failed", error=merge.refusal)
        elif merge.landing_at:  # Git was killed, or never started.
            await landing.roll_back(target, commit, killed_after=merge.landing_at)
            self._move(merge, stage="combining", landing_at=0)
        else:
            paths = await combining.changed_paths(path, target.head, commit)
            await landing.check_ready(worktree.root, target, paths)
            self._move(merge, landing_at=self._clock())
            return True
        return False

    async def _landed(self, merge: Merge, worktree: Worktree) -> None:
        controller, target, base = self._controller, merge.target, merge.commit or worktree.base
        assert target
        kept = None if merge.keep else await self._worktrees.reason_to_keep(controller, base)
        parents_changes = await self._merges.changes_for_parent(controller.thread, merge)
        with controller.commit():
            controller.change_worktree(base=base, first=base, outcome="merged")
            if parents_changes:
                self._merges.add_changes(*parents_changes)
            event = WorkLanded(branch=worktree.branch, target=target.branch, folder=worktree.root)
            self._store.journal.record(controller.thread.id, event)
            controller.tell(f"Your work so far has been merged into {target.branch!r}.")
            if not projects.may_run_unasked(controller.thread):
                self._store.worktrees.distrust(worktree.root)
            if not (merge.keep or kept):
                controller.change_folder(removal=WorktreeRemoval(outcome="merged"))
            self._move(merge, stage="tidying", kept=kept)

    async def _end(self, merge: Merge, worktree: Worktree) -> None:
        self._move(merge, stage="merged")

    async def _git(
        self,
        argv: list[str],
        folder: str,
        then: Callable[[ScriptResult], object],
        *,
        repeatable: bool = True,
    ) -> Reason | None:
        """Runs a git script. Raises what `then` does."""
        script = Script(argv, folder, git.environment({}), self._config().checks.time_limit)
        ended = await self._scripts.run("merge", script, then, repeatable=repeatable)
        return None if ended else _RUNNING

    def _move(self, merge: Merge, **fields: object) -> None:
        self._merges.move(self._controller, merge.id, **fields)
