"""A running ACP agent. It has one prompt open at a time, and each line is sent to it once."""

import asyncio
import logging
import time
from dataclasses import replace

from threadline.core import envelope
from threadline.core.models import Approval, Reason
from threadline.core.next_action import STARTING
from threadline.core.session_events import Confirmed, Ended, Event, ToolDone, Wrote
from threadline.core.text import one_line
from threadline.core.work import Launch, ResumeEntry, WorkState
from threadline.harness import rows
from threadline.harness.acp import background, prompts
from threadline.harness.acp.agents import Agent
from threadline.harness.acp.cursor import AcpCursor, Setup, timed_rows
from threadline.harness.acp.handshake import STEPS, Handshake
from threadline.harness.acp.log_reader import LogReader
from threadline.harness.acp.record import Record
from threadline.harness.acp.run import BUSY, Run, cost_of
from threadline.harness.base import MAX_SPOOL_BYTES, Files, Prompt, Session
from threadline.harness.feed import Feed
from threadline.harness.rows import Row
from threadline.system.pacing import Paced
from threadline.system.process import reap, terminate

log = logging.getLogger(__name__)

HAD_A_PROMPT = "It had been given the message."
START_TIMEOUT = 120  # Seconds without output, during the handshake.
QUIET_TIMEOUT = 2.0  # The protocol marks no end for work that an agent began by itself.
OWN_WORK_INTERVAL = 0.5
CANCEL_INTERVAL = 0.5  # Some agents miss a cancel that comes right behind the prompt.
MAX_PROMPTS = 20  # In one run.
_NOBODY_TO_ASK = "That call was refused. If you have a question, put it in your final answer."


class AcpSession(Session):
    """Sends prompts, cancels and verdicts to the agent. `AcpCursor` reads its updates."""

    cursor: AcpCursor
    cancels_unconfirmed = True  # Most agents show no sign of a prompt until the model answers.

    def __init__(self, launch: Launch, files: Files, agent: Agent) -> None:
        super().__init__(launch, files)
        self.cursor = AcpCursor.model_validate(launch.cursor)
        self._setup = Setup.of(files)
        self._agent, self._feed, self._record = agent, Feed(files), Record(self._setup.record)
        self._handshake = Handshake(launch, files, self._setup, self.cursor, self._record)
        self._log = LogReader(agent.log, self._setup.log_folder, self.cursor)
        self._heard_at = time.monotonic()
        self._cancelled_at = 0.0

    async def start(self) -> None:
        for name, method, params in self._handshake.requests():
            await self._send(name, {"id": name, "method": method, "params": params})

    async def poll(self, entry: ResumeEntry, work: WorkState, *, alive: bool) -> list[Event]:
        cursor, turn = self.cursor, work.running_turn
        raw_lines = Paced(cursor.new_lines(self.files.spool))
        lines = [line async for raw in raw_lines for line in timed_rows([raw])]
        events = self._follow_input(turn.active_id if turn else None)
        async for at, line in Paced(lines):
            try:
                await self._apply(line, at, events, stopping=bool(turn and turn.stopping))
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                log.warning("%s: skipped a line that isn't in ACP: %r", self.launch.id, error)
        events += await self._log.follow_ups()
        events += self._end_own_run(now=not alive)
        self._keep_record(events)
        run, only_text = cursor.run, all(_is_text(line) for _, line in lines)
        self.only_drafted = bool(lines or self.only_drafted) and only_text and not events
        self.pending = list(cursor.tasks.values())
        self.running = bool(run or self._log.following_up)
        self.busy = self.running or bool(self.pending)
        self.draft = run.text if run else ""
        self.started = cursor.ready or bool(cursor.failure)
        self.recheck = OWN_WORK_INTERVAL if cursor.tasks or (run and not run.input_id) else None
        self._heard_at = time.monotonic() if lines else self._heard_at
        await (self._respond() if alive else self._clean_up())
        return events

    def outdated(self, entry: ResumeEntry) -> bool:
        cursor = self.cursor
        return cursor.ready and (cursor.stale or cursor.offset - cursor.ready_at > MAX_SPOOL_BYTES)

    async def obstacle(self) -> Reason | None:
        if self.running:
            return Reason(code="turn", message="The agent is in a turn that it started itself.")
        return None if self.cursor.ready else STARTING

    async def offer(self, prompt: Prompt) -> Reason | None:
        if not self._feed.has_sent(name := Run(input_id=prompt.id).prompt_id):
            blocks = await asyncio.to_thread(self._blocks, prompt)
            await self._send(name, self._prompt(name, blocks))
        return None

    async def withdraw(self, input_id: str) -> bool:
        return self.files.withdraw(Run(input_id=input_id).prompt_id)

    async def interrupt(self) -> None:
        if time.monotonic() - self._cancelled_at > CANCEL_INTERVAL:
            self._cancelled_at, params = time.monotonic(), {"sessionId": self.cursor.session}
            cancel = {"method": "session/cancel", "params": params}
            await self._send(f"cancel-{time.time_ns()}", cancel)
        for key, request in self.cursor.permissions.items():  # Some agents wait for these.
            await self._send(f"reply-{key}", request.reply(None))

    async def answer_request(self, approval: Approval, refusal: Reason | None) -> None:
        if request := self.cursor.permissions.get(approval.request):
            if refusal and self.cursor.run:  # A file, since this call doesn't store the cursor.
                self.files.write(f"refused.{self.cursor.run.prompt_id}", refusal.message)
            reply = request.reply("reject_once" if refusal else "allow_once")
            await self._send(f"reply-{approval.request}", reply)

    async def allow(self, rules: list[str]) -> None:
        self.cursor.rules = rules

    def _blocks(self, prompt: Prompt) -> list[Row]:
        known, setup = self.cursor.replayed_only, self._setup
        text = prompts.without_messages(prompt, known)
        if setup.instructions and not (known or self._record.has_inputs()):
            text = f"{envelope.note(prompt.id, setup.instructions)}\n{text}"
        if self._agent.expands_mentions:
            text = prompts.without_mentions(text, setup.policy.folder)
        is_new = any(message.id not in known for message in prompt.messages)
        shows_images = is_new and rows.at_path(self.cursor.abilities, "promptCapabilities.image")
        return [_text(text), *(prompts.image_blocks(prompt) if shows_images else ())]

    def _prompt(self, name: str, blocks: list[Row]) -> Row:
        params = {"sessionId": self.cursor.session, "prompt": blocks}
        return {"id": name, "method": "session/prompt", "params": params}

    def _follow_input(self, input_id: str | None) -> list[Event]:
        """Begins a run once the input's prompt has gone to the agent, and ends a withdrawn run."""
        cursor, run = self.cursor, Run(input_id=input_id)
        if cursor.run and cursor.run.input_id not in (None, input_id):
            cursor.run = None
        if not (input_id and self._feed.has_sent(run.prompt_id)):
            return []
        events = self._end_own_run(now=True)
        cursor.run = cursor.run or run
        return events

    async def _apply(self, line: Row, at: float, events: list[Event], *, stopping: bool) -> None:
        """Adds to `events` as it goes, so that a line which breaks off halfway loses none."""
        cursor, agent = self.cursor, self._agent
        opening = not (cursor.ready or cursor.failure)
        match line:
            case {"method": str(), "id": _}:
                events += cursor.apply_request(line, at, agent, self._setup)
            case {"method": "session/update", "params": {"update": dict(update)} as params}:
                if cursor.ready and params.get("sessionId") == cursor.session:
                    events += cursor.apply_update(update, at, agent)
            case {"method": background.QWEN_TURN_ENDS}:
                events += self._end_own_run(now=True)
            case {"id": str(step)} if step in STEPS and opening:
                events += await self._handshake.apply(step, line)
            # An agent that can't read a request answers it with no id.
            case {"id": name} if cursor.run and cursor.run.input_id:
                if name == cursor.run.prompt_id or (name is None and "error" in line):
                    events += await self._end_prompt(cursor.run, line, at, stopping=stopping)

    async def _end_prompt(
        self, run: Run, response: Row, at: float, *, stopping: bool
    ) -> list[Event]:
        cursor, agent = self.cursor, self._agent
        reason = rows.at_path(response, "result.stopReason")
        logged = await self._log.ending_of(run) if reason == "end_turn" else None
        cursor.charge(run, cost_of(rows.at_path(response, "result.usage")), agent)
        if cursor.usd:
            self._record.add(usd=cursor.usd)
        ended, events = run.ended(response, logged, at), list(cursor.withdraw_requests())
        if ended.outcome == "no_answer" and self._go_on_after_refusal(run, stopping=stopping):
            return events
        failed = ended.outcome != "answered" and ended.answer is None
        if failed and not run.used_tool:
            ended = replace(ended, forgotten=bool(agent.drops_failed_prompts) or BUSY in ended.text)
            # Only a replay can show whether an unknown agent has kept the prompt.
            cursor.stale |= agent.drops_failed_prompts is None and not (stopping or run.confirmed)
        events += [*cursor.confirm(), *([Wrote(run.text, at=at)] if failed else []), ended]
        cursor.run = None
        return events

    def _go_on_after_refusal(self, run: Run, *, stopping: bool) -> bool:
        """Several agents end their turn at a refusal. They are told why, and asked to go on."""
        assert run.input_id
        refused = self.files.folder / f"refused.{run.prompt_id}"
        why = refused.read_text() if refused.exists() else _NOBODY_TO_ASK if run.refused else None
        later = run.model_copy(
            update={"prompt_count": run.prompt_count + 1, "pieces": [], "refused": False}
        )
        wanted = why and not stopping and run.prompt_count < MAX_PROMPTS
        if not (wanted or self._feed.has_sent(later.prompt_id)):
            return False
        note = envelope.note(run.input_id, f"{why} Go on without that call, and give your answer.")
        self.cursor.unsent[later.prompt_id] = self._prompt(later.prompt_id, [_text(note)])
        self.cursor.run = later
        return True

    def _end_own_run(self, *, now: bool) -> list[Event]:
        """Reports what the agent has said unasked, once it has gone quiet."""
        if (run := self.cursor.run) is None or run.input_id:
            return []
        asking = any(not self._feed.has_sent(f"reply-{key}") for key in self.cursor.permissions)
        is_quiet = abs(time.time() - run.written_at) > QUIET_TIMEOUT and not asking
        if not (now or (is_quiet and not run.will_report_end)):
            return []
        self.cursor.charge(run, None, self._agent)
        self.cursor.run, said = None, run.text or run.used_tool
        return [Ended(None, "answered", run.text, run.cost)] if said else []

    def _keep_record(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Confirmed):
                self._record.add(input=event.input_id)
            elif isinstance(event, Ended) and event.forgotten:
                self._record.add(lost=[event.input_id], launch=None)
            elif isinstance(event, ToolDone):
                self._record.add_output(event.output)

    async def _respond(self) -> None:
        """Sends the lines that are due, and ends an agent that has no session."""
        cursor = self.cursor
        for name in list(cursor.unsent):
            await self._send(name, cursor.unsent[name])
            del cursor.unsent[name]
        if not self.started and time.monotonic() - self._heard_at > START_TIMEOUT:
            why = f"It didn't answer within {START_TIMEOUT} seconds. Check that it speaks ACP."
            cursor.failure, self.started = why, True
        if cursor.failure:
            assert self.launch.process
            await terminate(self.launch.process, with_children=True)

    async def _clean_up(self) -> None:
        """Ends all that the agent has started, and leaves the router its last words."""
        assert self.launch.process
        await asyncio.to_thread(reap, self.launch.process.pid, self.launch.id, self.launch.at)
        if failure := self.cursor.failure:
            self.files.errors.write_text(one_line(failure, 1000))
        elif (run := self.cursor.run) and run.input_id and not run.confirmed:
            with self.files.errors.open("a") as errors:
                errors.write(f"\n{HAD_A_PROMPT}")

    async def _send(self, name: str, line: Row) -> None:
        await self._feed.give(name, {"jsonrpc": "2.0", **line})


def _text(text: str) -> Row:
    return {"type": "text", "text": text}


def _is_text(line: Row) -> bool:
    kind = rows.at_path(line, "params.update.sessionUpdate")
    return kind in ("agent_message_chunk", "agent_thought_chunk")
