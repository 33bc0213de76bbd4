"""`next_action` keeps its promises for any facts, and does what its own table says."""

import re
from dataclasses import replace
from typing import get_args

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rows import TIMES
from threadline.core import actions as do
from threadline.core import next_action as theory
from threadline.core.actions import DeliveryFacts, Facts, Hold, SessionFacts
from threadline.core.config import Config
from threadline.core.folder_work import (
    FolderWork,
    Merge,
    MergeStage,
    RunningScript,
    WorktreeRemoval,
)
from threadline.core.models import Profile, Reason, Thread, Worktree
from threadline.core.next_action import State, next_action, state_of
from threadline.core.turn import CANCELLED, Ending, Turn
from threadline.core.work import Launch, WorkState

WHY = Reason(code="why", message="A reason.")
THREAD = Thread(id="t", name=None, agent=None, location=Profile(folder="/"), root="t", **TIMES)
QUEUED = Facts(0, Config(), THREAD, WorkState(turn=Turn(id="u")))
STARTS_WORK = (do.StartProcess, do.AddInput, do.OfferInput)


@st.composite
def any_facts(draw):
    dice = draw(st.randoms(use_true_random=True))

    def maybe(value=True, otherwise=None, chance=0.25):
        return value if dice.random() < chance else otherwise

    launch = Launch(id="l", at=0, url="", interactive=maybe(True, False), route=maybe("spawn"))
    launch.closing, launch = maybe(True, False, 0.1), maybe(launch, chance=0.7)
    turn = maybe(Turn(id="u", messages=["m"], refusal=maybe("No.", chance=0.1)), chance=0.7)
    if turn and launch and maybe(chance=0.5):
        turn.add_input("i").state = maybe("confirmed", "sent", 0.5)
        turn.ending = maybe({"m": CANCELLED}, {}, 0.5)
    session = SessionFacts(*(maybe(True, False) for _ in range(4)), maybe(WHY))
    child = {"delegated": maybe(True, False), "state": maybe("completing", "active")}
    worktree = maybe(Worktree(source="/", path="/w", branch="b"), chance=0.05)
    if turn and not turn.active_id:
        turn.held = maybe(Ending(state="answered"), chance=0.1)
    merge = Merge(id="g", requester="owner", repository="/", message="")
    merge.stage = dice.choice(get_args(MergeStage))
    folder = FolderWork(
        uncommitted=maybe(True, False, 0.05),
        merge=maybe(merge, chance=0.1),
        script=maybe(RunningScript(id="x", purpose="check"), chance=0.05),
        removal=maybe(WorktreeRemoval(outcome="merged"), chance=0.03),
    )
    flags = ["expects_answers", "answer_in_flight", "blocked", "screen_wanted", "starts_on_screen"]
    return Facts(
        now=maybe(10**6, 1),
        config=Config(),
        thread=THREAD.model_copy(update={**child, "worktree": worktree}),
        work=WorkState(launch=launch, turn=turn, folder=folder),
        session=launch and maybe(session, chance=0.9),
        limit=maybe(Hold(WHY), chance=0.1),
        usage_limit=maybe(Hold(WHY, 100), chance=0.1),
        background=maybe(WHY),
        interrupted_for=maybe(60, 0),
        has_slot=maybe(False, True),
        delivery=DeliveryFacts(maybe(7), maybe("file"), maybe(WHY), maybe(), maybe(), maybe()),
        **{name: maybe(True, False, 0.15) for name in flags},
    )


def actions_in_the_table(state):
    row = re.search(rf"^    {state.name} .*(\n {{10,}}.*)*", theory.__doc__, re.M)[0]
    return set(re.findall(r"\b[A-Z][a-z]\w+", row))


@settings(max_examples=1000)
@given(any_facts())
def test_for_any_facts(facts):
    action, state, launch = next_action(facts), state_of(facts), facts.work.launch
    assert type(action).__name__ in actions_in_the_table(state)
    if isinstance(action, do.StartProcess | do.AddInput):
        assert not (facts.delivery.rival or facts.delivery.obstacle), "one writer"
        assert not (facts.limit or facts.usage_limit or facts.work.running_turn)
        merge = facts.work.folder.merge
        assert not (facts.work.turn.held or facts.work.folder.script or (merge and merge.is_active))
    if isinstance(action, do.RemoveWorktree):
        assert launch is None
    if isinstance(action, do.StartProcess):
        assert launch is None and facts.has_slot
    if isinstance(action, do.Retire):
        assert not (launch or facts.work.turn or facts.screen_wanted), "nothing is left behind"
    if launch and launch.closing:
        assert not isinstance(action, STARTS_WORK)


def test_a_message_is_injected_or_else_resumes_or_else_spawns():
    assert next_action(QUEUED) == do.StartProcess("spawn", None)
    resumable = replace(QUEUED, delivery=DeliveryFacts(transcript="file"))
    assert next_action(resumable) == do.StartProcess("resume", "file")
    launch = Launch(id="l", at=0, url="", interactive=False, route=None)
    warm = replace(resumable, work=WorkState(launch=launch, turn=Turn(id="u")))
    assert state_of(warm) is State.STARTING
    assert next_action(replace(warm, session=SessionFacts())) == do.AddInput()
