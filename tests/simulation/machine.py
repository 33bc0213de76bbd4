"""A computer in memory: the agents' processes and transcripts, with a harness and a launcher."""

import asyncio
import json
import re
from pathlib import Path

from integration.model_server import Model
from tests.simulation.agent import COST, Agent
from threadline.core.session_events import Confirmed, Ended, Withdrawn
from threadline.core.work import Pane, Process
from threadline.harness.base import Capabilities, Command, Harness, Session
from threadline.harness.cursor import Cursor
from threadline.router.launcher import Launcher
from threadline.router.scripts import Scripts


class Machine:
    """All that outlives a daemon."""

    def __init__(self, loop, call_tool):
        self.model, self.call_tool = Model(asyncio.Event), call_tool
        self.agents, self.prepared = {}, {}  # By launch.
        self.transcripts, self.rivals = {}, {}  # By session.
        self.commands, self.tasks = [], set()
        self.agents_read = self.agents_confirm = True
        self.agents_obey = True  # Whether an interrupt ends a run.
        # An input that comes too late to join a run starts the next, as in Claude, or is dropped,
        # as in Codex. With None, no input can join.
        self.late_inputs = "start"
        self.launch_error = None  # While set, no process can be started.
        self._loop = loop

    def run(self, work):
        self.tasks.add(task := self._loop.create_task(work))
        return task

    def agent(self, pid):
        return next(agent for agent in self.agents.values() if agent.pid == pid)

    def living(self):
        return [agent for agent in self.agents.values() if agent.alive]


class SimulatedSession(Session):
    def __init__(self, agent, launch, files):
        super().__init__(launch, files)
        self._agent, self.cursor = agent, Cursor(**launch.cursor)

    async def poll(self, entry, work, *, alive):
        agent = self._agent
        events, self.cursor.offset = agent.output[self.cursor.offset :], len(agent.output)
        self.running, self.pending = agent.running, list(agent.pending)
        self.busy, self.draft = self.running or bool(self.pending), agent.draft
        self.max_joining = 20 if agent.late_inputs else 0
        ends = [at for at, event in enumerate(events) if isinstance(event, Ended)]
        if ends and work.turn and agent.late_inputs == "drop":
            dropped = [one.id for one in work.turn.joining if Confirmed(one.id) not in events]
            events[ends[0] : ends[0]] = map(Withdrawn, dropped)
        return events

    async def join(self, prompt):
        if self._agent.running or self._agent.late_inputs == "start":
            await self.offer(prompt)
        return True

    async def offer(self, prompt):
        if prompt.id not in self._agent.offered:
            self._agent.offered.add(prompt.id)
            self._agent.inbox.append(prompt)
            self._agent.read_next()

    async def interrupt(self):
        self._agent.interrupt()

    async def withdraw(self, input_id):
        agent = self._agent
        taken = input_id in agent.offered and all(one.id != input_id for one in agent.inbox)
        agent.inbox = [prompt for prompt in agent.inbox if prompt.id != input_id]
        return not taken

    async def answer_request(self, approval, refusal):
        if not (answer := self._agent.answers[approval.request]).done():
            answer.set_result(refusal)

    async def allow(self, rules):
        self._agent.rules = rules


class SimulatedHarness(Harness):
    capabilities = Capabilities(access_levels=("read", "edit", "full"), asks_with="AskUserQuestion")

    def __init__(self, machine):
        self._machine = machine

    def program(self, profile):
        return "agent"

    def config_dir(self, env, folder=None):
        return "/sessions"

    def prepare(self, start):
        self._machine.prepared[start.launch.id] = start
        return Command(["agent"], {})

    def session(self, profile, entry, work, files):
        return SimulatedSession(self._machine.agents[files.launch], work.launch, files)

    def transcript(self, entry):
        return entry.session_id if self._machine.transcripts.get(entry.session_id) else None

    def remembered(self, transcript):
        return set(
            re.findall(r"<threadline-(\w+)", json.dumps(self._machine.transcripts[transcript]))
        )

    def rival(self, entry, ours):
        return self._machine.rivals.get(entry.session_id)

    async def run_task(self, profile, task):
        request = {"model": task.model, "messages": [{"role": "user", "content": task.text}]}
        answer, _, _ = self._machine.model.plan(request)
        return (answer["text"], COST) if isinstance(answer, dict) else (None, None)


class InstantScripts(Scripts):
    """Runs real scripts, in no virtual time. While `paused`, they seem to be running still."""

    paused = False

    def result(self, name):
        return None if self.paused else super().result(name)

    def start(self, name, script):
        super().start(name, script)
        self._children[name].wait()


class SimulatedLauncher(Launcher):
    def __init__(self, machine, home):
        self._machine, self._home = machine, home
        self.scripts = machine.scripts = InstantScripts(Path(home.path), 0o022)

    def check(self):
        pass

    def prepare(self, files, command, folder, umask, *, interactive):
        return command.argv

    async def start(self, files, label, argv):
        machine = self._machine
        await asyncio.sleep(0)
        if machine.launch_error:
            raise machine.launch_error
        start = machine.prepared.pop(files.launch)
        machine.agents[files.launch] = Agent(machine, start, pid=len(machine.agents) + 1)
        await asyncio.sleep(0)

    def claimant(self, files):
        agent = self._machine.agents.get(files.launch)
        return agent and (Process(pid=agent.pid, started=0), Pane(socket="", id=agent.launch))

    def forfeit(self, files):
        return files.launch not in self._machine.agents

    def is_alive(self, process):
        return self._machine.agent(process.pid).alive

    def watch(self, files, wake):
        return True

    def watch_exit(self, process, wake):
        self._machine.agent(process.pid).on_output.add(wake)

    def stop_watching(self, wake):
        for agent in self._machine.agents.values():
            agent.on_output.discard(wake)

    async def terminate(self, process):
        await asyncio.sleep(0)
        self._machine.agent(process.pid).exit()

    async def clean_up(self, launch, commands_since):
        await asyncio.sleep(0)
        return ""

    async def remove_dead_panes(self, keep):
        pass

    async def close(self):
        pass
