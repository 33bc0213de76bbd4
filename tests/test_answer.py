"""How an answer is put together from its pieces, and how Claude's rows show a turn's ending."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadline.core.answer import Answer
from threadline.harness.claude import keybindings
from threadline.harness.claude.failures import failure_of
from threadline.harness.claude.run_record import RunReader

HANDOFF = "0123456789ab"


@given(st.lists(st.sampled_from(["text", "text", "tool", "end", "error"]), max_size=12))
def test_a_reply_has_each_piece_once_but_for_those_that_led_up_to_a_tool_call(steps):
    earlier, run, kept, undecided = Answer(), Answer(), [], []
    for number, step in enumerate(steps):
        if step == "text":
            run.add(piece := f"<{number}>")
            undecided.append(piece)
        elif step == "tool":
            run.drop_latest()
            undecided = []
        elif step == "error":
            earlier, run = earlier.then(run), Answer()
            kept, undecided = kept + undecided, []
        elif run.latest:
            run.finish()
            kept, undecided = kept + undecided, []
    assert earlier.then(run).text.replace("\n", "") == "".join(kept + undecided)


def said(text, stop_reason="end_turn", **more):
    content = [{"type": "text", "text": text}]
    return {
        "type": "assistant",
        "message": {"content": content, "stop_reason": stop_reason},
        **more,
    }


def told(text, **more):
    return {"type": "user", "message": {"content": [{"type": "text", "text": text}]}, **more}


CALL = {"type": "assistant", "message": {"content": [{"type": "tool_use", "id": "1"}]}}
RESULT = {"type": "user", "message": {"content": [{"type": "tool_result"}]}}
SUMMARY = {"type": "system", "subtype": "stop_hook_summary"}
FEEDBACK = told("Stop hook feedback", hookFeedback={})


@pytest.mark.parametrize(
    ("rows", "outcome", "text", "over"),
    [
        ([], None, "", False),
        ([said("A", "max_tokens")], None, "A", False),
        ([said("A"), SUMMARY], "answered", "A", True),
        ([said("A"), FEEDBACK, SUMMARY], None, "A", False),
        ([said("A"), FEEDBACK, SUMMARY, said("A"), SUMMARY], "answered", "A", True),
        ([said("A"), FEEDBACK, told("[Request interrupted by user]")], "interrupted", "A", False),
        ([CALL, said("Next"), RESULT, CALL, RESULT, said("B")], "answered", "B", False),
        ([said("A"), said("Theirs", isSidechain=True)], "answered", "A", False),
        ([said("A"), told("Mine", turnOrigin="human"), said("Private")], "answered", "A", True),
        ([said("A"), said("API Error", error="server_error")], "transient", "A", False),
    ],
)
def test_the_transcript_shows_how_a_turn_ended(tmp_path, rows, outcome, text, over):
    prompt = told(f"<threadline-{HANDOFF} >", turnOrigin="peer")
    (path := tmp_path / "transcript").write_text("\n".join(map(json.dumps, [prompt, *rows])))
    record = RunReader().read(str(path), HANDOFF)
    assert (record.outcome, record.answer.text, record.over) == (outcome, text, over)


@pytest.mark.parametrize(
    ("row", "outcome"),
    [
        ({"error": "cloud_credential_error"}, "login"),
        ({"error": "invalid_request", "api_error": "org_disabled_credential"}, "login"),
        ({"error": "unknown", "apiErrorStatus": 402}, "login"),
        ({"error": "rate_limit", "api_error": "usage_limit_reached"}, "login"),
        ({"error": "rate_limit"}, "transient"),
        ({"error": "unknown", "apiError": "tls_cert_invalid"}, "transient"),
        ({"error": "invalid_request", "api_error": "request_too_large"}, "refused"),
        ({"error": "invalid_request", "message": {"stop_reason": "refusal"}}, "api_error"),
        ({"error": "model_not_found"}, "api_error"),
    ],
)
def test_an_api_error_is_sorted_by_whose_trouble_it_is(row, outcome):
    assert failure_of(row) == (outcome, None)


@pytest.mark.parametrize(
    ("bindings", "keys"),
    [
        ({}, ["Enter"]),
        ({"Return": None}, None),
        ({"enter": "chat:newline", "Ctrl+J": "chat:submit"}, ["\x1b[106;5u"]),
        ({"enter": "chat:newline", "ctrl+x enter": "chat:submit"}, ["\x1b[120;5u", "Enter"]),
        ({"enter": "chat:newline", "f5": "chat:submit"}, None),
        ("nonsense", ["Enter"]),
    ],
)
def test_the_key_that_submits_is_the_users_own(tmp_path, bindings, keys):
    text = json.dumps({"bindings": [{"context": "Chat", "bindings": bindings}]}, indent=1)
    keybindings.path(tmp_path).write_text(text, "utf-8-sig", newline="\r\n")
    assert keybindings.keys_for(tmp_path, keybindings.SUBMIT) == keys
