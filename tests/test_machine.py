"""A state machine over the core: no order of sends, cancels, errors and crashes breaks a promise.

The controller, the turn and the store are the real ones. The agent is a list of what it was sent.
"""

import re
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from threadline.core.config import Config
from threadline.core.models import Cost, Message, Profile, Reason
from threadline.core.route import decide
from threadline.core.session_events import Confirmed, Ended
from threadline.core.states import FINAL
from threadline.core.turn import cancelled
from threadline.router.controller import ThreadController
from threadline.router.threads import open_thread
from threadline.store.store import Store

LETTER = re.compile(r'<threadline-\w+ from="([\w ]+)" thread="\w+" message="([\w-]+)">')
OUTCOMES = ["answered", "interrupted", "cut_short", "taken_over", "transient", "login", "api_error"]
OUTCOMES += ["usage_limit", "stopped_by_hook", "no_answer"]


class Agent:
    def __init__(self):
        self.alive = False
        self.transcript = []  # What it was sent, in its present session.
        self.unread = None  # An input that it has been offered and hasn't taken.
        self.running = None
        self.spool = []

    def remembered(self, transcript):
        return set(re.findall(r"<threadline-(\w+)", "".join(self.transcript)))

    def letters(self):
        return [message for text in self.transcript for _, message in LETTER.findall(text)]


class Thread(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.store = Store(Path(self.folder, "threadline.db"))
        self.store.run("PRAGMA synchronous = OFF")
        self.thread = open_thread(self.store, "demo", None, Profile(folder="/"))
        self.agent = Agent()
        self.accepted, self.finals, self.ever_read, self.answers = [], {}, set(), {}
        self.restart_daemon()

    @initialize(senders=st.lists(st.sampled_from(["owner", "bob"]), max_size=6))
    def backlog(self, senders):
        for sender in senders:
            self.send(sender, 600)

    @property
    def turn(self):
        return self.controller.entry.turn

    def messages(self):
        return self.store.messages(self.thread.id)

    # Senders

    @rule(sender=st.sampled_from(["owner", "bob"]), size=st.sampled_from([1, 600]))
    def send(self, sender, size):
        name = f"m-{len(self.accepted)}"
        self.accepted.append(name)
        times = {"created_at": 0, "updated_at": 0}
        with self.store.transaction():
            self.store.add_message(
                Message(id=name, thread=self.thread.id, sender=sender, text="x" * size, **times)
            )

    @precondition(lambda self: len(self.finals) < len(self.accepted))
    @rule(which=st.integers(0, 3))
    def cancel(self, which):
        waiting = [message for message in self.messages() if message.state not in FINAL]
        message, ending = waiting[which % len(waiting)], cancelled("cancelled", "")
        with self.controller.commit():
            if message.state == "queued":
                self.controller.close({message.id: ending})
            else:
                self.turn.end(ending, only=message.id)

    # The daemon

    @rule()
    def restart_daemon(self):
        self.controller = ThreadController(
            SimpleNamespace(store=self.store, config=Config()), self.thread
        )
        self.controller.harness = self.agent

    @rule()
    def step(self):
        controller, agent = self.controller, self.agent
        with controller.commit():
            while agent.spool:
                controller.apply(agent.spool.pop(0))
            if self.turn and self.turn.active_id and not agent.alive:
                controller.crashed(Reason(code="agent_exited", message=""))
            if self.turn and self.turn.ending and agent.unread:
                agent.unread = None
                controller.withdraw()
            if self.turn:
                controller.finish(self.turn.settle())
            if not controller.next_turn() or self.turn.active_id:
                return
            route = decide(alive=agent.alive, rival=False, transcript=bool(agent.transcript))
            if route != "inject":
                controller.recall("transcript" if route == "resume" else None, "/")
                agent.alive = True
            controller.hand_over(route, capacity=1000, notes={})
            agent.unread = self.turn.active_id, controller.input_id().text

    # The agent

    @precondition(lambda self: self.agent.unread)
    @rule(tells=st.booleans())
    def agent_reads(self, tells):
        agent = self.agent
        (agent.running, text), agent.unread = agent.unread, None
        if self.ever_read & self.answers.keys() and not agent.transcript:
            assert "session was lost" in text, "no silent amnesia"
        assert len({sender for sender, _ in LETTER.findall(text)}) <= 1, "one sender a turn"
        agent.transcript.append(text)
        for message in self.messages():
            if message.id in agent.letters() and message.state == "cancelled":
                assert re.search(rf"not to be done.*{message.id}\b", "\n".join(agent.transcript))
        self.ever_read.update(agent.letters())
        if tells:
            agent.spool.append(Confirmed(agent.running))

    @precondition(lambda self: self.agent.running)
    @rule(outcome=st.sampled_from(OUTCOMES))
    def agent_ends(self, outcome):
        agent = self.agent
        if outcome == "answered":
            self.answers |= dict.fromkeys(self.turn.messages, agent.running)
        agent.spool.append(Ended(agent.running, outcome, agent.running, Cost(input_tokens=7)))
        agent.running = None

    @rule()
    def turn_goes_well(self):
        self.step()
        if self.agent.unread:
            self.agent_reads(tells=True)
        if self.agent.running:
            self.agent_ends("answered")

    @precondition(lambda self: self.agent.alive)
    @rule(loses_transcript=st.booleans())
    def agent_dies(self, loses_transcript):
        self.agent.alive, self.agent.unread, self.agent.running = False, None, None
        if loses_transcript:
            self.agent.transcript = []

    # The promises

    @invariant()
    def a_session_reads_each_message_once_and_in_order(self):
        read = self.agent.letters()
        assert read == [message for message in self.accepted if message in read]

    @invariant()
    def receipts_are_true_and_final_ones_stay(self):
        for message in self.messages():
            if message.state in ("delivered", "answered"):
                assert message.id in self.ever_read
            assert message.reply == (
                self.answers[message.id] if message.state == "answered" else None
            )
            if message.state in FINAL or message.id in self.finals:
                shown = message.model_dump(exclude={"carrier"})
                assert self.finals.setdefault(message.id, shown) == shown

    def teardown(self):
        """Left in peace, every message becomes final."""
        try:
            for _ in range(2 * len(self.accepted) + 2):
                self.turn_goes_well()
            assert all(message.state in FINAL for message in self.messages())
            self.a_session_reads_each_message_once_and_in_order()
            self.receipts_are_true_and_final_ones_stay()
        finally:
            self.store.close()
            shutil.rmtree(self.folder)


TestThread = Thread.TestCase
TestThread.settings = settings(max_examples=80, stateful_step_count=60)
