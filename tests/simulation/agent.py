"""An agent that is only a task on the event loop. Like a real one, it asks the scripted model."""

import asyncio
import json
import time
from dataclasses import dataclass, replace
from pathlib import Path

from integration.replies import Refusal, normalised
from threadline.core import session_events as said
from threadline.core.models import Cost, new_id

COST = Cost(usd=0.01, input_tokens=100, output_tokens=10)  # Of one run.
OUR_TOOLS = "mcp__threadline__"
TOOLS = {"read": ["Read"], "edit": ["Read", "Write"], "full": ["Read", "Write", "Bash"]}


@dataclass
class End:
    """For `model.script`: ends a run with the given `session_events.Outcome`."""

    outcome: str


class Agent:
    """One process. `Write` writes a file. `Bash` asks for permission, and only notes its command.

    The tool `Background` leaves work pending until the model's gate of that name is released. Its
    other arguments are fields of `PendingWork`.
    """

    def __init__(self, machine, start, pid):
        self.pid, self.launch, self.session = pid, start.launch.id, start.entry.session_id
        self.output, self.inbox, self.offered, self.pending = [], [], set(), []
        self.alive, self.rules, self.answers, self.on_output = True, [], {}, set()
        self.late_inputs, self.draft = machine.late_inputs, ""
        self._machine, self._start, self._run = machine, start, None
        self._conversation = machine.transcripts.setdefault(self.session, [])

    @property
    def running(self):
        return self._run is not None

    def read_next(self):
        if self.alive and self.inbox and self._machine.agents_read and not self.running:
            prompt = self.inbox.pop(0)
            self._begin(prompt.id, prompt.text)

    def interrupt(self):
        if self.running and (self._machine.agents_obey or not self.alive):
            self._run.cancel()

    def write(self, draft):
        self.draft = draft
        self._wake_daemon()

    def exit(self):
        self.alive = False
        self.interrupt()
        self._wake_daemon()

    def _begin(self, input_id, text):
        self._conversation.append({"role": "user", "content": text})
        if input_id and self._machine.agents_confirm:
            self._say(said.Confirmed(input_id))
        self._run = self._machine.run(self._work(input_id))
        self._run.add_done_callback(lambda run: self._end(input_id, run))

    def _end(self, input_id, run):
        self._run = None
        ended = said.Ended(input_id, "interrupted") if run.cancelled() else run.result()
        self.draft, self.inbox = "", [] if self.late_inputs == "drop" else self.inbox
        if (spool := self._start.files.spool).exists():
            spool.touch()  # Its time tells the router when the run ended.
        self._say(replace(ended, cost=COST))
        self.read_next()

    async def _work(self, input_id):
        model = self._machine.model
        while True:
            answer, seconds, gate = model.plan(self._request())
            await asyncio.sleep(seconds)
            if gate:
                await gate.wait()
            if isinstance(answer, End):
                return said.Ended(input_id, answer.outcome, answer.outcome)
            if isinstance(answer := normalised(answer), Refusal):
                return _refused(input_id, answer)
            self._conversation.append({"role": "assistant", "content": answer.blocks})
            if (last := answer.blocks[-1])["type"] == "text":
                return said.Ended(input_id, "answered", last["text"])
            if last["name"] == "AskUserQuestion":
                self._conversation.append({"role": "assistant", "content": "Asked."})
                question = last["input"]["questions"][0]["question"]
                return said.Ended(input_id, "answered", question, needs_input=True)
            self._say(said.Wrote("".join(block.get("text", "") for block in answer.blocks)))
            output = await self._use(call := new_id("c"), last["name"], last["input"])
            self._say(said.ToolDone(call, output, ok=True))
            blocks = [{"type": "tool_result", "content": output}]
            while self.inbox and self._machine.agents_read:
                blocks.append({"type": "text", "text": (prompt := self.inbox.pop(0)).text})
                self._say(said.Confirmed(prompt.id))
            self._conversation.append({"role": "user", "content": blocks})

    def _request(self):
        return {
            "messages": list(self._conversation),
            "tools": [{"name": name} for name in TOOLS[self._start.profile.access]],
            "metadata": {"user_id": json.dumps({"session_id": self.session})},
        }

    async def _use(self, call, name, arguments):
        detail = str(next(iter(arguments.values()), ""))
        self._say(said.ToolUsed(name, detail, writes=name in ("Write", "Bash"), call=call))
        if name.startswith(OUR_TOOLS):
            token = self._start.launch.token
            return await self._machine.call_tool(token, name.removeprefix(OUR_TOOLS), arguments)
        if name == "Background":
            self.pending.append(
                work := said.PendingWork(
                    **{**arguments, "description": detail, "started_at": time.time()}
                )
            )
            self._machine.run(self._follow_up(work))
        elif name not in TOOLS[self._start.profile.access]:
            return "No such tool."
        elif name == "Read":
            return "Nothing is noted."
        elif name == "Write":
            Path(self._start.profile.folder, detail).write_text(arguments["content"])
        elif refusal := await self._ask(name, detail, arguments):
            return refusal.message
        else:
            self._machine.commands.append(detail)
        return "Done."

    async def _ask(self, name, detail, arguments):
        if (rule := f"{name}({detail})") in self.rules:
            return None
        answer = self.answers[request := new_id("r")] = asyncio.Future()
        self._say(said.PermissionRequested(request, name, detail, arguments, [rule]))
        try:
            return await answer
        finally:
            if answer.cancelled():
                self._say(said.PermissionWithdrawn(request))

    async def _follow_up(self, work):
        await self._machine.model.gate(work.description).wait()
        while self.running:
            await asyncio.wait([self._run])
        if self.alive:
            self.pending.remove(work)
            self._begin(None, f"The background work {work.description} has ended.")
            self._wake_daemon()

    def _say(self, event):
        if self.alive:
            self.output.append(event)
            self._wake_daemon()

    def _wake_daemon(self):
        for wake in list(self.on_output):
            wake()


def _refused(input_id, refusal):
    text = refusal.error["message"]
    if resets_at := refusal.error.get("resets_at"):
        return said.Ended(input_id, "usage_limit", text, limit=said.UsageLimit(resets_at))
    outcome = {400: "refused", 401: "login", 404: "api_error"}.get(refusal.status, "transient")
    return said.Ended(input_id, outcome, text)
