"""A state machine over the real router: no order of sends, errors and crashes breaks a promise.

The daemon can die after any SQL statement that writes, and an agent at any time.
"""

import itertools
import logging
import re
from logging.handlers import BufferingHandler

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from integration.model_server import inputs_of
from integration.sandbox import tool
from tests.simulation.agent import End
from tests.simulation.world import Simulation
from threadline.core.states import FINAL

LETTER = re.compile(r'<threadline-\w+ from="([\w ]+)" thread="\w+" message="([\w-]+)"')
OUTCOMES = ["interrupted", "cut_short", "taken_over", "transient", "login", "api_error"]
OUTCOMES += ["refused", "stopped_by_hook", "no_answer"]
THREADS = ["a", "b"]  # They compete for one slot.

threads = st.sampled_from(THREADS)


def letters(text):
    return [message for _, message in LETTER.findall(text)]


class Router(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = world = Simulation()
        self.machine, self.model = world.machine, world.model
        self.accepted, self.markers = {name: [] for name in THREADS}, {}
        self.shown, self.read, self.checked = {}, set(), 0
        self.steering, self.uses_tools = set(), False
        self.errors = BufferingHandler(1000)
        self.errors.setLevel(logging.ERROR)
        logging.getLogger().addHandler(self.errors)
        world.configure("[sessions]\nmax_warm = 1")
        world.ask("Hello", "bob")

    @initialize(
        busy=st.booleans(), late=st.sampled_from(["start", "drop", None]), tools=st.booleans()
    )
    def first_messages(self, busy, late, tools):
        self.machine.late_inputs, self.uses_tools = late, tools
        self.model_stalls(busy)
        for thread in THREADS:
            self.send(thread, from_bob=False)

    def open_messages(self):
        return [message for message, shown in self.shown.items() if shown.state not in FINAL]

    # Senders

    @rule(thread=threads, senders=st.lists(st.booleans(), min_size=1, max_size=3))
    def messages_come(self, thread, senders):
        for from_bob in senders:
            self.send(thread, from_bob)

    @rule(thread=threads, statements=st.integers(1, 60))
    def daemon_dies_as_a_message_comes(self, thread, statements):
        self.daemon_will_die(statements)
        self.send(thread, from_bob=False)

    @rule(
        thread=threads,
        how=st.sampled_from(["now", "now", "interrupt"]),
        statements=st.integers(1, 120),
    )
    def owner_steers(self, thread, how, statements):
        if statements <= 60:
            self.daemon_will_die(statements)
        self.steering.add(self.send(thread, from_bob=False, **{how: True}))

    def send(self, thread, from_bob, **options):
        marker = f"MK-{len(self.markers)}"
        text = f"{marker} {tool('Read', file_path='notes') if self.uses_tools else ''}"
        if from_bob:
            message = self.world.client_in("bob").send(thread, text, no_reply=True)["id"]
        else:
            folder = str(self.world.folder)
            message = self.world.client.send(folder, text, thread=thread, **options)["id"]
        self.accepted[thread].append(message)
        self.markers[message] = marker
        return message

    @precondition(open_messages)
    @rule(which=st.integers(0, 3))
    def cancel(self, which):
        waiting = self.open_messages()
        self.world.client.cancel(waiting[which % len(waiting)])

    @rule(thread=threads, command=st.sampled_from(["stop", "reset", "continue_thread"]))
    def owner_steps_in(self, thread, command):
        getattr(self.world.client, command)(thread)

    # The daemon

    @rule(statements=st.integers(1, 60))
    def daemon_will_die(self, statements):
        assert self.world.app
        self.world.daemon.statements_left = statements

    @rule()
    def daemon_dies(self):
        self.world.kill_daemon()

    @rule(seconds=st.sampled_from([0.1, 3, 30]))
    def time_passes(self, seconds):
        assert self.world.app
        self.world.advance(seconds)

    # The agents

    @rule(stalls=st.booleans())
    def model_stalls(self, stalls):
        self.model.release(self.model.stall)
        self.model.stall = f"gate {len(self.model._gates)}" if stalls else None
        self.world.loop.settle()

    @rule(outcome=st.sampled_from(OUTCOMES))
    def next_run_fails(self, outcome):
        self.model.script = [End(outcome)]

    @rule(read=st.booleans(), confirm=st.booleans())
    def agents_lag(self, read, confirm):
        self.machine.agents_read, self.machine.agents_confirm = read, confirm
        for agent in self.machine.living():
            agent.read_next()
        self.world.loop.settle()

    @precondition(lambda self: self.machine.living())
    @rule(loses_transcript=st.booleans())
    def agent_dies(self, loses_transcript):
        (agent := self.machine.living()[0]).exit()
        if loses_transcript:
            del self.machine.transcripts[agent.session]
        self.world.loop.settle()

    @rule(thread=threads, loses_transcript=st.booleans())
    def agent_dies_in_a_turn(self, thread, loses_transcript):
        self.model_stalls(True)
        self.send(thread, from_bob=False)
        self.promises_hold()
        if self.machine.living():
            self.agent_dies(loses_transcript)

    # The promises

    @invariant()
    def promises_hold(self):
        self.check_new_requests()
        self.check_receipts()
        sessions = [agent.session for agent in self.machine.living()]
        assert len(sessions) == len(set(sessions)), "one writer"
        assert len(sessions) <= 1, "sessions.max_warm"
        assert not self.errors.buffer

    def check_new_requests(self):
        requests, self.checked = self.model.requests[self.checked :], len(self.model.requests)
        for request in requests:
            read = letters(request.inputs)
            newest = inputs_of(request.body["messages"][-1:])
            senders = {sender for sender, one in LETTER.findall(newest) if one not in self.steering}
            assert len(senders) <= 1, "one sender a turn"
            final = {one for one, shown in self.shown.items() if shown.state in FINAL}
            assert not final & set(letters(newest)), "a final message is never sent"
            for accepted in (one for one in self.accepted.values() if set(one) & set(read)):
                assert len(read) == len(set(read)), "once"
                queued = [one for one in read if one not in self.steering]
                assert queued == [one for one in accepted if one in queued], "in order"
                for message in final.intersection(accepted):
                    if self.shown[message].state == "answered":
                        assert self.markers[message] in request.markers, "no silent amnesia"
                    elif self.shown[message].state == "cancelled" and message in read:
                        assert re.search(
                            rf"(not to be done|Your work on).*{message}", request.inputs
                        )
            self.read.update(read)

    def check_receipts(self):
        for message, marker in self.markers.items():
            now, before = self.world.stored.messages.get(message), self.shown.get(message)
            if now.state in ("delivered", "answered"):
                assert message in self.read, "delivered means that the agent has it"
            assert (marker in (now.reply or "").split()) == (now.state == "answered")
            if before and before.state in FINAL:
                assert (now.state, now.reply, now.cost) == (before.state, before.reply, before.cost)
            self.shown[message] = now

    def teardown(self):
        """Left in peace, every message becomes final."""
        try:
            self.world.kill_daemon()
            self.model.script = []
            self.model_stalls(False)
            self.agents_lag(read=True, confirm=True)
            for message in self.markers:
                self.world.final(message)
            self.promises_hold()
        finally:
            logging.getLogger().removeHandler(self.errors)
            self.world.close()


TestRouter = Router.TestCase
TestRouter.settings = settings(max_examples=30, stateful_step_count=40)


def test_a_message_is_answered_once_whichever_statement_the_daemon_dies_after(world):
    world.configure("[sessions]\nidle_timeout = 1")
    for statements in itertools.count(1):
        assert world.app
        (daemon := world.daemon).statements_left = statements
        receipt = world.ask("MK-a", thread := f"t{statements}")
        died, daemon.statements_left = not daemon.alive, None
        assert (receipt["reply"], len(world.turns(thread))) == ("seen: MK-a", 1)
        assert world.client.show(thread)["message_count"] == 1
        world.until(lambda: not world.machine.living(), "the idle process to be closed")
        if not died:
            break
    assert statements > 30


@pytest.mark.parametrize(
    ("how", "late", "tools"),
    [
        ("now", "start", tool("Read", file_path="notes")),
        ("now", "drop", ""),
        ("interrupt", "start", ""),
    ],
    ids=["joins", "comes too late", "interrupts"],
)
def test_a_steering_message_is_read_once_whichever_statement_the_daemon_dies_after(
    world, how, late, tools
):
    world.machine.late_inputs = late
    world.model.prompter = lambda request: "" if "MK-b" not in request.turn else "[[hold open]]"
    world.model.release("open")
    for statements in itertools.count(1):
        first = world.hold(f"MK-a {tools}{statements}", thread := f"t{statements}", thread)
        (daemon := world.daemon).statements_left = statements
        second = world.client.send(thread, "MK-b", **{how: True})["id"]
        world.model.release(thread)
        assert world.final(second)["reply"] == "seen: MK-a MK-b"
        assert world.final(first)["state"] in ("answered", "cancelled")
        died, daemon.statements_left = not daemon.alive, None
        world.client.delete(thread)
        if not died:
            break
    assert statements > 20
