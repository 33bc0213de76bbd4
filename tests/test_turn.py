import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadline.core.config import Turns
from threadline.core.models import Cost, Message, Reason
from threadline.core.parts import Part
from threadline.core.session_events import Ended
from threadline.core.states import TransitionError, check_transition
from threadline.core.turn import MAX_BACKOFF, Turn, cancelled, next_batch


def running():
    turn = Turn(id="u", messages=["m"])
    turn.add_input("h")
    turn.confirm()
    return turn


@pytest.mark.parametrize(
    ("old", "new"), [("delivered", "queued"), ("sent", "answered"), ("delivered", "expired")]
)
def test_a_move_that_would_make_a_receipt_lie_is_refused(old, new):
    with pytest.raises(TransitionError):
        check_transition(old, new)


def test_back_off_doubles_up_to_a_ceiling():
    turn, delays = running(), []
    for _ in range(10):
        assert turn.ended(Ended("h", "transient", "429"), 0, Turns()) == {}
        delays.append(turn.not_before)
    assert delays == [2, 4, 8, 16, 32, 64, 128, 256, MAX_BACKOFF, MAX_BACKOFF]


def test_a_crashed_turn_gets_three_more_tries():
    turn, why = running(), Reason(code="agent_exited", message="Gone.")
    assert [turn.crashed(why, 0) for _ in range(3)] == [{}] * 3
    ending = turn.crashed(why, 0)["m"]
    assert (ending.state, ending.error.message) == ("failed", "Gone. The turn was tried 4 times.")


def test_a_delivered_message_is_never_called_unconfirmed():
    turn = running()
    turn.ended(Ended("h", "transient", "Overloaded"), 0, Turns())
    *_, last = (turn.crashed(Reason(code="agent_exited", message="Gone."), 0) for _ in range(4))
    assert last["m"].error.message == "Gone. The turn was tried 4 times."


def test_an_answer_that_beats_a_cancel_is_reported_as_an_answer():
    turn = running()
    turn.end(cancelled("cancelled", ""))
    assert turn.ended(Ended("h", "answered", "done"), 0, Turns())["m"].reply == "done"


@given(st.integers(0, 10**7), st.floats(0, 100), st.integers(1, 200))
def test_the_shares_of_a_cost_add_up_to_the_whole(tokens, usd, among):
    whole = Cost(usd=usd, input_tokens=tokens)
    total = sum((whole.share(index, among) for index in range(among)), Cost())
    assert (total.input_tokens, total.usd) == (tokens, pytest.approx(usd, abs=1e-7))


@pytest.mark.parametrize("with_parts", [0, 1])
def test_a_message_with_parts_shares_its_turn_with_no_other(with_parts):
    fields = {"thread": "t", "sender": "c-1", "text": "x", "created_at": 0, "updated_at": 0}
    queue = [Message(id=f"m-{n}", **fields) for n in range(2)]
    queue[with_parts].parts = [Part(text="x")]
    assert next_batch(queue, 10_000) == queue[:1]


def test_a_turn_waits_for_the_machine_however_long_that_takes():
    turn = Turn(id="u", messages=["m"])
    for _ in range(100):
        turn.postpone(Reason(code="no_claude", message="Missing."), 0)
    assert (turn.settle(), turn.paused.code, turn.not_before) == ({}, "no_claude", 30)


def test_time_spent_on_anything_but_backing_off_does_not_count_as_an_outage():
    turn = running()
    assert turn.ended(Ended("h", "transient", "529"), 0, Turns()) == {}
    assert turn.ended(Ended("h", "transient", "529"), 5 * 86400, Turns()) == {}
