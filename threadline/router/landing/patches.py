"""Merges a remote thread's patch into a folder here."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel, TypeAdapter

from threadline.changes import combining, landing, worktrees
from threadline.changes.git import GitError, environment, git, git_text
from threadline.changes.listing import find_top
from threadline.core.changes import summarise
from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.folder_work import Merge, Target
from threadline.core.models import (
    OWNER,
    CheckResult,
    Reason,
    Thread,
    Worktree,
    WorktreeStart,
    new_id,
)
from threadline.core.text import one_line
from threadline.harness.registry import Harnesses
from threadline.home import Home
from threadline.router.config_file import CurrentConfig
from threadline.router.landing.merge_texts import COMMIT_REFUSED, check_failed
from threadline.router.landing.merges import MergeRequest, Merges
from threadline.router.landing.patch_checks import APPLY, check_patches
from threadline.router.scripts import Script, ScriptResult, Scripts
from threadline.router.targets import find_folder
from threadline.store.store import Store
from threadline.system.scratch import directory


class _Landing(BaseModel):
    """A commit that has a thread's work up to one segment. It has landed where a branch has it."""

    seq: int
    commit: str
    target: Target
    at: float
    script: str | None  # The script that moves the branch, until its end has been seen.


_LANDINGS = TypeAdapter(list[_Landing])


@dataclass
class PatchMerges:
    """The commit is made in a worktree of its own, and lands as a local thread's does."""

    _home: Home
    _store: Store
    _config: CurrentConfig
    _harnesses: Harnesses
    _scripts: Scripts
    _merges: Merges

    async def merge(self, thread: Thread, asked: MergeRequest) -> Merge:
        if asked.keep or not asked.squash:
            raise UsageError("bad_usage", "--keep and --no-squash don't go with a peer's thread.")
        folder = find_folder(os.path.expanduser(asked.into or asked.cwd or ""))
        if (top := await find_top(folder)) is None:
            why = f"A merge needs a git repository, and {one_line(folder, 200)} isn't in one."
            raise UsageError("no_repository", f"{why} Run it in your checkout, or give --into.")
        merge = Merge(
            id=new_id("g", 6),
            requester=OWNER,
            repository=await landing.repository_of(top),
            message=asked.message or thread.title,
            check=CheckResult(command=asked.check) if asked.check else None,
        )
        path = self._home.join("worktrees", thread.id)
        scratch = Worktree(source=top, path=path, branch=f"threadline/{thread.id}")
        async with self._merges.taking(merge.repository):
            try:
                await self._merge(thread, merge, scratch)
            except ThreadlineError as error:
                merge.error = Reason.of(error)
            finally:
                await worktrees.remove(scratch, top)
        merge.stage = "failed" if merge.error else "merged"
        return merge

    async def _merge(self, thread: Thread, merge: Merge, scratch: Worktree) -> None:
        top, key = scratch.source, f"merged {thread.id} {merge.repository}"
        earlier = _LANDINGS.validate_json(self._store.settings.get(key) or "[]")
        if earlier and earlier[-1].script:  # A daemon died, or the request was dropped.
            await self._finish(key, earlier, top)
        merge.target = target = await landing.find_target(top, None)
        had = [one.seq for one in earlier if await _has(top, target.head, one.commit)]
        every = await self._store.changes.read(thread.id, None, patches=True)
        segments = [one for one in every if (one.seq or 0) > max(had, default=0)]
        await check_patches(segments)
        tree = await _patched(top, target.head, [one.patch for one in segments if one.patch])
        if not (paths := await combining.changed_paths(top, target.head, tree)):
            return
        await landing.check_ready(top, target, paths)
        merge.changes = summarise([one.diff for one in segments])[0]
        merge.commit = commit = await self._commit(merge, target, scratch, tree)
        await landing.check_ready(top, target, paths)
        name, seq = new_id("x"), segments[-1].seq or 0
        earlier.append(_Landing(seq=seq, commit=commit, target=target, at=time.time(), script=name))
        self._store.settings.save(key, _LANDINGS.dump_json(earlier).decode())
        self._start(name, landing.land_command(target, commit), top, environment({}))
        self._merges.mark_overlap(thread, target)
        result = await self._finish(key, earlier, top)
        self._merges.mark_overlap(thread, target)  # For the runs that have begun meanwhile.
        if not await _has(top, await combining.resolve(top, target.ref), commit):
            why = f"{target.branch} has moved, or git refused, so nothing landed. Merge again."
            raise ThreadlineError("git_failed", f"{why}\n{result.output}")

    async def _finish(self, key: str, landings: list[_Landing], top: str) -> ScriptResult:
        """Waits for the last landing's git, and puts the checkout back if git stopped halfway."""
        last = landings[-1]
        assert last.script
        result = await self._scripts.wait(last.script)
        await self._scripts.remove(last.script)
        last.script = None
        self._store.settings.save(key, _LANDINGS.dump_json(landings).decode())
        if not result.passed and await landing.find_target(top, None) == last.target:
            killed_after = last.at if result.was_killed else None
            await landing.roll_back(last.target, last.commit, killed_after=killed_after)
        return result

    async def _commit(self, merge: Merge, target: Target, scratch: Worktree, tree: str) -> str:
        """Checks the files out, runs the check on them, and commits them as the user would."""
        combined = await combining.commit_tree(scratch.source, tree, merge.message, target.head)
        scratch.start = WorktreeStart(commit=combined)
        await worktrees.create(scratch)
        if check := merge.check:
            env = self._harnesses.environment()
            result = await self._run(["/bin/sh", "-c", check.command], scratch.path, env)
            merge.check = result.as_run_of(check)
            if not result.passed:
                raise ThreadlineError(**dict(check_failed(check)))
        command = landing.commit_command(scratch.source, target.head, [(combined, merge.message)])
        result = await self._run(command, scratch.path, environment({}))
        result.require("commit_failed", COMMIT_REFUSED)
        return await git_text("rev-parse", "HEAD", cwd=scratch.path)

    def _start(self, name: str, argv: list[str], folder: str, env: dict[str, str]) -> None:
        self._scripts.start(name, Script(argv, folder, env, self._config().checks.time_limit))

    async def _run(self, argv: list[str], folder: str, env: dict[str, str]) -> ScriptResult:
        """The script is stopped if the request is dropped."""
        self._start(name := new_id("x"), argv, folder, env)
        try:
            result = await self._scripts.wait(name)
        finally:
            await self._scripts.remove(name)
        result.output = result.ending(self._config().checks.time_limit)
        return result


async def _has(top: str, head: str | None, commit: str) -> bool:
    """A commit that never landed may have been pruned."""
    exists = await combining.resolve(top, f"{commit}^{{commit}}")
    return bool(exists) and await combining.is_ancestor(top, commit, head)


async def _patched(top: str, head: str | None, patches: list[bytes]) -> str:
    """The tree of `head` with the patches. A patch that the tree has already is skipped."""
    with directory() as scratch:
        run = partial(git, cwd=top, env={"GIT_INDEX_FILE": f"{scratch}/index"})
        await run("read-tree", await combining.tree_of(top, head))
        for patch in patches:
            try:
                await run(*APPLY, "--cached", stdin=patch)
            except GitError as error:
                with suppress(GitError):
                    await run(*APPLY, "--cached", "--reverse", "--check", stdin=patch)
                    continue
                why = f"The patch doesn't fit your branch, so nothing landed. {error.message}"
                remedy = "Bring both sides to one commit."
                raise ThreadlineError("conflict", f"{why} {remedy}") from None
        return (await run("write-tree", "--missing-ok")).decode().strip()
