"""What the owner, a parent and the thread's own agent are told of a merge."""

import json

from threadline.changes import combining
from threadline.core.folder_work import Merge
from threadline.core.models import CheckResult, Reason, Thread
from threadline.core.text import listed, quoted

COMMIT_REFUSED = "Git or a hook refused the commit, so nothing landed."


def check_failed(check: CheckResult) -> Reason:
    why = f"The check {quoted(check.command, 200)} failed, so nothing landed."
    return Reason(code="check_failed", message=why)


def outcome(thread: Thread, merge: Merge, parent: Thread | None) -> str:
    """What a parent is told of a merge."""
    name = f"The merge of {thread.label}"
    if merge.is_open:
        why = "has a conflict, which the child is resolving" if merge.asked else "is under way"
        return f"{name} {why}. Its outcome will come as a message, so you may end your turn."
    if merge.error:
        failed = merge.check if merge.error.code == "check_failed" else None
        output = f"\nThe end of its output:\n{failed.output}" if failed else ""
        return f"{name} has failed. {merge.error.message}{output}"
    if merge.stage == "cancelled":
        return f"{name} was cancelled."
    place = "your folder" if thread.merges_into(parent) else thread.source
    if merge.commit is None:
        return f"{name} had nothing to land: {place} has all of its work."
    lines = [f"{name} has landed in {place}, as commit {merge.commit[:12]}."]
    if merge.resolved:
        lines.append(f"The child resolved conflicts in: {listed(merge.resolved)}.")
    if merge.skipped_check:
        lines.append("The check wasn't run, as the work is from below full access.")
    return " ".join(lines)


def conflict_request(thread: Thread, conflicts: dict[str, bool]) -> str:
    assert thread.worktree
    paths = list(conflicts)
    lines = ["Your work conflicts with newer work on the branch that it is being merged into."]
    lines.append(f"Your worktree, {thread.worktree.path}, now has both. Resolve these files:")
    for path in paths[:100]:
        unmarked = "is binary, or one side deleted or moved it"
        how = "has conflict markers" if conflicts[path] else unmarked
        lines.append(f"- {json.dumps(path, ensure_ascii=False)} {how}")
    lines += [f"- and {len(paths) - 100} more with markers"] if paths[100:] else []
    sides = f"The markers call the sides {combining.OURS!r} and {combining.THEIRS!r}."
    lines.append(f"{sides} Keep the purpose of both, and leave each file as it should be.")
    lines.append("You needn't run git. The merge goes on when you end your turn.")
    return "\n".join(lines)
