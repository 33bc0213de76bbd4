"""Applies what a session reports to its thread's state, the journal and the budgets."""

from dataclasses import dataclass

from threadline.core import inbox
from threadline.core import session_events as said
from threadline.core.text import one_line
from threadline.core.turn import Turn, blocked, failed
from threadline.router.attachments import Attachments
from threadline.router.controller import ThreadController
from threadline.router.controllers import Controllers
from threadline.router.policy.accounts import Accounts
from threadline.router.policy.approvals import Approvals
from threadline.router.policy.children import Children
from threadline.router.policy.limits import Limits
from threadline.router.pool import WorkerPool
from threadline.router.replies import Replies
from threadline.router.worker.steps import StepRecorder
from threadline.store.store import Store

_DECLINED = failed("declined", "The session held the message, and didn't let it in.")


@dataclass
class EventHandler:
    """Call `apply` inside the commit that stores the read position, so no event counts twice."""

    _store: Store
    _pool: WorkerPool
    _controllers: Controllers
    _steps: StepRecorder
    _replies: Replies
    _approvals: Approvals
    _children: Children
    _limits: Limits
    _accounts: Accounts
    _attachments: Attachments

    def apply(self, controller: ThreadController, event: said.Event) -> None:
        thread, turn = controller.thread.id, controller.work.running_turn
        match event:
            case said.Opened():
                other = self._store.states.thread_of_session(event.session_id)
                if (
                    other and other.id != thread
                ):  # What a person now says mustn't reach that thread.
                    with self._controllers.changing(other.id) as former:
                        former.unbind()
                controller.note_session(event)
            case said.Located():
                controller.note_session(event)
            case said.Mode():
                controller.note_mode(event)
            case said.SessionLeft():
                controller.close_process()
            case said.NotesDelivered():
                controller.notes_delivered(event.keys)
            case said.PermissionRequested():
                self._approvals.ask(thread, controller.work.confirmed_turn, event)
            case said.PermissionWithdrawn():
                self._approvals.withdraw(thread, event.request)
            case said.Declined() if turn and event.input_id == turn.active_id:
                controller.request_end(_DECLINED)
            case said.Confirmed():
                controller.confirm_input(event.input_id)
            case said.Withdrawn():
                controller.withdraw_input(event.input_id)
            case said.Blocked():
                controller.withdraw_input(event.input_id, blocked(event.why))
            case said.Wrote():
                self._steps.text(controller, event)
            case said.ToolDone():
                self._steps.result(controller, event)
            case said.ToolUsed():
                self._steps.tool(controller, event)
                if turn and not event.private:
                    controller.note_tool(turn)
                    self._account_works(controller, turn)
            case said.Progress() if turn:
                self._steps.progress(controller, turn.messages[0], event.text)
            case said.Produced() if turn:
                self._attachments.add_artifact(thread, turn.messages[0], event)
            case said.Ended():
                self._run_ended(controller, event)

    def _run_ended(self, controller: ThreadController, event: said.Ended) -> None:
        thread, turn, error = controller.thread, controller.work.running_turn, None
        self._limits.charge(thread, event.cost)
        if event.limit:
            self._accounts.pause(thread, controller.entry.config_dir, event.limit, event.text)
        asked = []
        if turn and event.input_id == turn.active_id:
            asked = list(turn.messages)
            self._steps.text(controller, said.Wrote(event.last_text, at=event.at))
            if event.outcome == "answered":
                self._account_works(controller, turn)
            controller.end_run(turn, event)
        elif event.outcome == "answered" and event.text:
            self._store.messages.add_remark(thread.id, event.text, event.cost)
            if event.needs_input and not thread.delegated:
                self._store.inbox.put_only(inbox.of_question(thread, event.text))
        else:
            error = self._follow_up_error(controller, event) or controller.work.follow_up_error
        controller.note_run(event, error)
        if event.needs_input:
            self._children.pass_question_on(controller, asked, event.text)

    def _follow_up_error(self, controller: ThreadController, event: said.Ended) -> str | None:
        """A child's result depends on its follow-up runs, so a passing error gets a new turn."""
        thread, why = controller.thread, one_line(event.text, 300) or event.outcome
        passing = event.outcome in ("transient", "login", "usage_limit")
        if passing and thread.delegated and thread.state == "active":
            text = f"Your last run was cut short ({why}). Go on, and give your full answer."
            self._replies.post(thread.id, thread.id, "answer", text, [])
            return None
        return None if event.outcome == "answered" else why

    def _account_works(self, controller: ThreadController, turn: Turn) -> None:
        # Only a try that began after the limit was reached shows that the limit has been lifted.
        if turn.try_now and self._accounts.unpause(controller.thread, controller.entry.config_dir):
            self._pool.wake_all()
