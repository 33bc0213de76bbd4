"""How a child thread ends: by completing, or by being finished, abandoned or promoted."""

from dataclasses import dataclass

from threadline.changes import landing, worktrees
from threadline.core import inbox
from threadline.core.errors import ThreadlineError
from threadline.core.journal import ThreadMoved
from threadline.core.models import OWNER, Lifecycle, Message, Thread
from threadline.core.states import FINAL
from threadline.core.turn import cancelled
from threadline.harness.base import Harness
from threadline.router.controller import ThreadController
from threadline.router.controllers import Controllers
from threadline.router.policy import child_result
from threadline.router.pool import WorkerPool
from threadline.router.replies import Replies
from threadline.store.database import Clock
from threadline.store.journal import OUTCOMES
from threadline.store.store import Store


@dataclass
class Children:
    """Moves a child from active to complete or abandoned, and tells its parent once."""

    _store: Store
    _clock: Clock
    _pool: WorkerPool
    _controllers: Controllers
    _replies: Replies

    def give_up_if_failed(self, thread: Thread) -> None:
        """Ends a delegated child if a turn of its own work has ended unanswered."""
        questions = self._store.questions
        if thread.state == "active" and thread.delegated and questions.last_failed_work(thread.id):
            self._move(thread, "completing")
            self._abandon_children(thread)
            self._replies.release(questions.asked_by(thread.id))
            ending = cancelled("abandoned", "The child ended before it came to this.")
            queue = self._store.messages.queue(thread.id)
            waiting = [*queue, *self._store.messages.deferred(thread.id)]
            own = {one.id: ending for one in waiting if one.is_own_work and one.kind != "task"}
            self._replies.end_messages(thread.id, own)

    def pass_question_on(
        self, controller: ThreadController, turns_messages: list[str], question: str
    ) -> None:
        """Keeps a child that asks from completing, and gives the question to its parent.

        That settles the task, and the parent's next message takes the task's place.
        """
        thread = controller.thread
        if not (thread.delegated and thread.parent and thread.state == "active"):
            return
        messages = self._store.messages.get_all(turns_messages)
        about_task = not messages or any(one.is_own_work for one in messages)
        if about_task or any(one.sender in (OWNER, thread.parent) for one in messages):
            controller.note_question()
            if not any(one.sender == OWNER for one in messages):  # The parent may never answer.
                item = inbox.of_question(thread, question)
                self._store.inbox.put_only(item.model_copy(update={"parent": thread.parent}))
        if any(one.sender == thread.parent and one.kind == "request" for one in messages):
            return self._replies.release(self._tasks(thread))  # That request's answer has it.
        if not about_task:
            return
        how = f"It goes on once you send your answer to thread {thread.label}."
        text = f"Child {thread.label} asks:\n\n{question}\n\n{how}"
        self._replies.post(thread.id, thread.parent, "answer", text, self._tasks(thread))

    async def complete(self, controller: ThreadController, harness: Harness) -> None:
        """Takes the next step to completion, unless a message has come meanwhile."""
        store, thread = self._store, controller.thread
        parent = store.threads.get(thread.parent or "")
        branch = await _commit_worktree(thread, parent) if thread.state == "completing" else None
        was, thread = thread.state, controller.refresh()
        if thread.state != was or store.messages.has_queue(thread.id):
            return
        with controller.commit():  # With the new state, so that the result comes once.
            if thread.state == "active":
                self._move(thread, "completing")
            elif thread.parent:
                result = child_result.describe(store, controller, harness, branch, self._clock())
                self._replies.post(thread.id, thread.parent, "result", result, self._tasks(thread))
                store.messages.mark_read([one.id for one in store.messages.oldest(thread.id)])
                self._end(thread, "complete", result=result)

    def finish(self, thread: Thread) -> None:
        if _needs_moving(thread, "complete") and thread.state == "active":
            self._move(thread, "completing", delegated=False)

    async def until_finished(self, thread: Thread) -> None:
        """Returns once the child's parent has the result in its queue."""

        def ended() -> bool:
            return (now := self._store.threads.get(thread.id)) is None or now.state != "completing"

        await self._store.until(thread.id, ended)

    def abandon(self, thread: Thread) -> None:
        if _needs_moving(thread, "abandoned"):
            with self._controllers.changing(thread.id) as controller:
                asked = self._store.questions.asked_of(thread.id)
                self._replies.release([one for one in asked if one.sender == thread.parent])
                controller.stop(cancelled("abandoned", "The thread was abandoned."), queue=True)
                self._end(thread, "abandoned")
                self._store.inbox.settle_outcomes(thread.id)

    def promote(self, thread: Thread) -> None:
        if thread.parent is None:
            return
        with self._store.transaction():
            for task in (tasks := self._tasks(thread)):  # The parent still gets an answer.
                task.kind = "request"
                self._store.messages.change(task.id, kind=task.kind)
            self._replies.send_back([task for task in tasks if task.state in FINAL])
            self._move(thread, "active", parent=None, delegated=False, archived=False, brief=None)
            self._store.threads.make_root(thread.id)
            self._store.inbox.take_from_parent(thread.id)
            self._pool.wake_all()

    def _tasks(self, thread: Thread) -> list[Message]:
        return [one for one in self._store.questions.asked_of(thread.id) if one.kind == "task"]

    def _end(self, thread: Thread, state: Lifecycle, **fields: object) -> None:
        self._move(thread, state, archived=True, **fields)
        self._store.inbox.settle(thread.id, ["question"])
        self._abandon_children(thread)
        for sibling in self._store.questions.asked_by(thread.parent or ""):
            self._pool.wake(sibling.thread)  # A sibling may be held by limits.children.

    def _abandon_children(self, thread: Thread) -> None:
        """Nobody is left to take their results."""
        for child in self._store.threads.children(thread.id):
            if child.delegated and child.state in ("active", "completing"):
                self.abandon(child)

    def _move(self, thread: Thread, state: Lifecycle, **fields: object) -> None:
        with self._controllers.changing(thread.id) as controller:
            self._store.threads.change(thread.id, state=state, updated_at=self._clock(), **fields)
            self._store.journal.record(thread.id, ThreadMoved(state=state))
            self._store.touch(OUTCOMES)
            controller.refresh()


async def _commit_worktree(thread: Thread, parent: Thread | None) -> str | None:
    """Returns a line that says where the child's work is."""
    if not ((worktree := thread.worktree) and worktree.base):
        return None
    try:
        await landing.check_no_operation(worktree.path)
        await worktrees.commit(worktree, thread.title)
        where = f"is on branch {worktree.branch}"
    except ThreadlineError as error:
        where = f"isn't committed to {worktree.branch} ({error.message})"
    how = ""
    if parent and parent.access == "full":
        if thread.merges_into(parent):
            how = " The merge tool lands it in your folder."
        elif parent.origin == OWNER:
            how = f" The merge tool lands it in {worktree.source}."
    return f"Its work {where}, in the worktree {worktree.path}.{how}"


def _needs_moving(thread: Thread, wanted: Lifecycle) -> bool:
    if thread.parent is None:
        why = f"Thread {thread.label} isn't a child. To hide it: threadline archive"
        raise ThreadlineError("not_a_child", f"{why} {thread.label}")
    if thread.state in ("complete", "abandoned") and thread.state != wanted:
        why = f"Thread {thread.label} is {thread.state} already."
        raise ThreadlineError("already_settled", why)
    return thread.state != wanted
