"""Follows the subagents, background commands and timers of a headless Claude."""

import time
from typing import Any

from pydantic import BaseModel

from threadline.core.session_events import PendingWork
from threadline.core.text import well_formed
from threadline.harness.rows import Row

_WAKEUP = "wakeup"  # The key of the wake-up timer, of which there is at most one.
_FIRING_TIMEOUT = 120  # Claude may fire a timer this much later than it is due.
_RECURRING_TIMEOUT = 7 * 86400


class Timer(BaseModel):
    """A wake-up or cron job that the agent has set."""

    due_at: float
    recurring: bool = False

    @property
    def expires_at(self) -> float:
        return self.due_at + (_RECURRING_TIMEOUT if self.recurring else _FIRING_TIMEOUT)


class BackgroundTasks(BaseModel):
    """The work that outlasts a run, as Claude's output shows it."""

    running: dict[str, PendingWork] = {}
    timers: dict[str, Timer] = {}
    calls: dict[str, Row] = {}  # Some arguments of each tool call that hasn't returned.
    report_due: bool = False  # A task has ended, and the model hasn't been told yet.

    def pending(self) -> list[PendingWork]:
        timers = [timer for timer in self.timers.values() if timer.expires_at > time.time()]
        due = ["a timer"] * len(timers) + (["a task's report"] if self.report_due else [])
        return [*self.running.values(), *(PendingWork(description=words) for words in due)]

    def apply(self, line: Row) -> None:
        match line:
            case {"subtype": "background_tasks_changed", "tasks": list(tasks)}:
                now = {task["task_id"]: _work(task) for task in tasks}
                self.running = {key: self.running.get(key, work) for key, work in now.items()}
            case {"subtype": "task_notification"}:
                self.report_due = True
            case {"subtype": "init"}:
                self.report_due = False
            case {"type": "result"} if not line.get("user_message_uuids"):
                self._forget_fired()
            case {"type": "assistant", "message": {"content": [{"type": "tool_use"} as call]}}:
                given = call.get("input") or {}
                kept = {key: given[key] for key in ("id", "stop", "timeout") if key in given}
                self.calls[call["id"]] = {"tool": call["name"], **kept}
            case {"type": "user", "message": {"content": [{"tool_use_id": str(call)}, *_]}}:
                self._returned(self.calls.pop(call, {}), line.get("tool_use_result"))
                if not line.get("parent_tool_use_id"):  # A report goes in with a tool's result.
                    self.report_due = False

    def _returned(self, call: Row, result: Any) -> None:
        match call.get("tool"), result:
            case "Bash", {"backgroundTaskId": str(task)} as started if task in self.running:
                self.running[task].output = started.get("backgroundOutputPath")
                self.running[task].time_limited = "timeout" in call
            case "Monitor", {"taskId": str(task), "persistent": False} if task in self.running:
                self.running[task].time_limited = True
            case "CronCreate", {"id": str(key), "nextFireAt": int(at) | float(at)} as made:
                self.timers[key] = Timer(due_at=at / 1000, recurring=bool(made.get("recurring")))
            case "CronDelete", dict():
                self.timers.pop(str(call.get("id")), None)
            case "ScheduleWakeup", _ if call.get("stop"):
                self.timers.pop(_WAKEUP, None)
            case "ScheduleWakeup", {"scheduledFor": int(at) | float(at)}:
                self.timers[_WAKEUP] = Timer(due_at=at / 1000)

    def _forget_fired(self) -> None:
        """Drops the timers that were due, after a run that no input started."""
        for key, timer in list(self.timers.items()):
            if not timer.recurring and timer.due_at <= time.time():
                del self.timers[key]


def _work(task: Row) -> PendingWork:
    return PendingWork(
        description=well_formed(task.get("description") or "a task"),
        is_command=task.get("task_type") == "local_bash",
        started_at=task.get("start_time", 0) / 1000,
    )
