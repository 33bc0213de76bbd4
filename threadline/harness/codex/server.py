"""One running `codex app-server`. Each request has a name, and the feed gives a name once."""

import asyncio
import json
import time

import threadline
from threadline.core.models import Approval, Profile, Reason
from threadline.core.next_action import STARTING
from threadline.core.session_events import Confirmed, Event, PendingWork
from threadline.core.text import one_line
from threadline.core.work import Launch, ResumeEntry, WorkState
from threadline.harness import rows
from threadline.harness.base import Files, Prompt, Session
from threadline.harness.codex import access, recovery, rollouts, vocabulary
from threadline.harness.codex.cursor import ServerCursor
from threadline.harness.codex.path_policy import PathPolicy
from threadline.harness.codex.runs import Run
from threadline.harness.feed import Feed
from threadline.system.process import reap_orphans, terminate

POLICY_FILE = "fence.json"
LOST_OUTPUT_TIMEOUT = (
    2.0  # Seconds after the rollout ends a turn, before its report counts as lost.
)
_CLEANUP_DELAYS = (0, 0.5, 2, 10)  # Seconds after an interrupt. No event reports a lost command.
_SANDBOX = {"codex-linux-sandbox", "bwrap"}  # Each stage of its start can be the one that is lost.

_MUTED_NOTIFICATIONS = [
    *("item/agentMessage/delta", "item/plan/delta", "item/commandExecution/outputDelta"),
    *("item/reasoning/textDelta", "item/reasoning/summaryTextDelta", "turn/diff/updated"),
]


class AppServer(Session):
    cursor: ServerCursor

    def __init__(
        self, profile: Profile, session_id: str | None, launch: Launch, files: Files
    ) -> None:
        super().__init__(launch, files)
        self.cursor = ServerCursor.model_validate(launch.cursor)
        self._profile, self._session, self._feed = profile, session_id, Feed(files)
        policy = files.folder / POLICY_FILE
        self._policy = (
            PathPolicy.model_validate_json(policy.read_bytes()) if policy.exists() else None
        )
        self._cleaned: dict[str, str] = {}
        self._cleanups: list[float] = []

    async def poll(self, entry: ResumeEntry, work: WorkState, *, alive: bool) -> list[Event]:
        cursor, unreported = self.cursor, await self._unreported(entry, work) if alive else None
        lines = list(rows.parse(cursor.new_lines(self.files.spool)))
        events = [
            event for line in lines for event in cursor.apply(line, self.launch.id, self._policy)
        ]
        if unreported and not lines:
            run, turn = unreported
            run.denied, cursor.output_lost = cursor.run.denied if cursor.run else [], True
            events += [Confirmed(run.input_id or ""), cursor.end(run, turn)]
        subagents = [thread for thread in cursor.turns if thread != cursor.thread]
        self.pending = [PendingWork(description="a subagent") for _ in subagents]
        self.running, self.waiting_on = (
            bool(cursor.run),
            cursor.run.retrying if cursor.run else None,
        )
        self.busy = bool(cursor.run or cursor.turns or cursor.commands)
        self.started = bool(cursor.thread or cursor.failure)
        if alive:
            await self._respond()
        return events

    async def _unreported(self, entry: ResumeEntry, work: WorkState) -> tuple[Run, rows.Row] | None:
        """The turn's end from the rollout, if the output has gone quiet without reporting it."""
        input_id = work.turn and work.turn.active_id
        if not input_id or time.time() - self.files.spool.stat().st_mtime < LOST_OUTPUT_TIMEOUT:
            return None
        if (
            path := rollouts.find(entry)
        ) and time.time() - path.stat().st_mtime > LOST_OUTPUT_TIMEOUT:
            return await asyncio.to_thread(recovery.ended_turn, path, input_id)
        return None

    def outdated(self, entry: ResumeEntry) -> bool:
        return self.cursor.output_lost or super().outdated(entry)

    async def obstacle(self) -> Reason | None:
        if self.cursor.run:  # An input would join that turn, and share its answer.
            return Reason(code="turn", message="Codex is in a turn that it started itself.")
        return None if self.cursor.thread else STARTING

    async def start(self) -> None:
        """Opens the thread, so that a message is sent under Codex's own id for it."""
        cursor = self.cursor
        client = {"name": "threadline", "version": threadline.__version__}
        wishes = {"experimentalApi": True, "optOutNotificationMethods": _MUTED_NOTIFICATIONS}
        await self._call("greet", "initialize", clientInfo=client, capabilities=wishes)
        if cursor.greeted:
            await self._feed.give("greeted", {"method": "initialized"})
            folder = None if self._policy else self._profile.folder  # Whose settings count too.
            await self._call("config", "config/read", cwd=folder)
        if cursor.config:
            settings = access.settings(self._profile, self.launch, cursor.config, self._policy)
            if self.launch.resumes:
                settings |= {"threadId": self._session, "excludeTurns": True}
            method = "thread/resume" if self.launch.resumes else "thread/start"
            await self._call("open", method, **settings)

    async def offer(self, prompt: Prompt) -> Reason | None:
        skills = self.cursor.skills.get(prompt.id) if "$" in prompt.text else []
        if skills is None:
            folders = [self._profile.folder]
            await self._call(f"skills-{prompt.id}", "skills/list", cwds=folders, forceReload=True)
        else:
            await self._call(
                f"turn-{prompt.id}",
                "turn/start",
                threadId=self.cursor.thread,
                clientUserMessageId=prompt.id,
                input=vocabulary.as_input(prompt.text, skills),
            )
        return None

    def withdraw(self, input_id: str) -> bool:
        return self._feed.withdraw(f"turn-{input_id}")

    async def interrupt(self) -> None:
        for thread, turn in self.cursor.turns.items():
            await self._end_commands("end", thread, turn)
            await self._call(f"interrupt-{turn}", "turn/interrupt", threadId=thread, turnId=turn)

    async def _end_commands(self, name: str, thread: str, turn: str) -> None:
        """An interrupt leaves them in the background, to write on in no turn's summary."""
        method = "thread/backgroundTerminals/terminate"
        for process in (pid for by, pid in self.cursor.commands.values() if by == turn):
            await self._call(f"{name}-{turn}-{process}", method, threadId=thread, processId=process)

    async def _clean_up_after_interrupts(self) -> None:
        """Codex tells late of a command that had only just started, or loses its sandbox."""
        interrupted, agent, now = self.cursor.interrupted, self.launch.process, time.monotonic()
        if interrupted != self._cleaned:
            self._cleaned, self._cleanups = (
                dict(interrupted),
                [now + delay for delay in _CLEANUP_DELAYS],
            )
        if agent and self._cleanups and self._cleanups[0] <= now:
            del self._cleanups[0]
            for thread, turn in interrupted.items():
                await self._end_commands(f"late{len(self._cleanups)}", thread, turn)
            await asyncio.to_thread(reap_orphans, agent.pid, self.launch.id, _SANDBOX)
        self.recheck = max(self._cleanups[0] - now, 0.01) if self._cleanups else None

    async def answer(self, approval: Approval, refusal: Reason | None) -> None:
        result = vocabulary.verdict(approval.tool, allowed=refusal is None)
        await self._reply({"id": json.loads(approval.request), "result": result})

    async def allow(self, rules: list[str]) -> None:
        self.cursor.rules = rules

    async def _respond(self) -> None:
        """Does what the output so far has made due."""
        while self.cursor.replies:
            await self._reply(self.cursor.replies[0])
            del self.cursor.replies[0]
        await self._clean_up_after_interrupts()
        if self.cursor.failure:
            # Codex would run on with no thread. The reason stands in for its last words.
            assert self.launch.process
            self.files.errors.unlink(missing_ok=True)
            self.files.errors.write_text(one_line(self.cursor.failure, 1000))
            await terminate(self.launch.process, with_children=True)

    async def _call(self, name: str, method: str, **params: object) -> None:
        await self._feed.give(name, {"id": name, "method": method, "params": params})

    async def _reply(self, reply: rows.Row) -> None:
        await self._feed.give(f"reply-{str(reply['id']).encode().hex()}", reply)
