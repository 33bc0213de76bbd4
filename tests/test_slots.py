from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from threadline.core.slots import Slots

CAP = 2
threads = st.sampled_from("abcde")


class Sharing(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.slots, self.idle, self.line = Slots(CAP), {}, []

    @rule(thread=threads)
    def take(self, thread):
        if thread in self.idle:
            return
        self.line += [thread] if thread not in self.line else []
        its_turn = self.line.index(thread) < CAP - len(self.idle)
        assert self.slots.request(thread, "wanted") == its_turn
        if its_turn:
            self.line.remove(thread)
            self.idle[thread] = False

    @rule(thread=threads, idle=st.booleans())
    def work_or_rest(self, thread, idle):
        if thread in self.idle:
            self.idle[thread] = idle
            self.slots.request(thread, "idle" if idle else "busy")

    @rule(thread=threads)
    def release(self, thread):
        self.slots.request(thread, "none")
        self.idle.pop(thread, None)
        self.line = [other for other in self.line if other != thread]

    @invariant()
    def only_idle_sessions_make_room_and_no_more_than_needed(self):
        assert len(self.idle) <= CAP
        needed = max(0, len(self.idle) + len(self.line) - CAP)
        assert all(self.idle[thread] for thread in self.slots.evicted())
        assert len(self.slots.evicted()) == min(needed, sum(self.idle.values()))


TestSharing = Sharing.TestCase
