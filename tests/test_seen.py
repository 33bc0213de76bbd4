"""Which tool outputs prove that a model saw the answer that `threadline wait` printed."""

import json

import pytest

from threadline.router.policy.seen import shows

RECEIPT = "answered · spawn · m-1 in thread b"
ANSWER = "first é\n\n  second"


def claude(output, **more):
    block = {"type": "tool_result", "content": output}
    return {"type": "user", "message": {"content": [block]}, **more}


def codex(output):
    text = json.dumps({"exit_code": 0, "output": output})
    return {"type": "response_item", "payload": {"output": [{"text": text}]}}


def proves(tmp_path, rows, answer=ANSWER):
    earlier = json.dumps(claude(f"{answer}\n{RECEIPT}")) + "\n"
    path = tmp_path / "transcript"
    path.write_text(earlier + "".join(json.dumps(row) + "\n" for row in rows))
    return shows(str(path), len(earlier), "m-1", [answer])


@pytest.mark.parametrize("row", [claude, codex])
@pytest.mark.parametrize(
    ("outputs", "seen"),
    [
        ([f"{ANSWER}\n{RECEIPT}"], True),
        ([ANSWER], True),
        ([f"{ANSWER}\n{RECEIPT}".replace("\n", "\r\n")], True),
        ([json.dumps({"id": "m-1", "reply": ANSWER})], True),
        (["Running in the background", f"{ANSWER}\n{RECEIPT}"], True),
        ([], False),
        ([RECEIPT], False),
        ([f"first é\n{RECEIPT}"], False),
        ([f"first é\n…2 lines truncated…\nsecond\n{RECEIPT}"], False),
        ([f"{RECEIPT}\n{ANSWER}"], True),
        ([f"{RECEIPT}\nanother command's output\n{ANSWER}"], False),
        (["", ANSWER], False),
    ],
)
def test_only_the_whole_answer_in_the_waits_own_output_counts(tmp_path, row, outputs, seen):
    assert proves(tmp_path, map(row, outputs)) == seen


def test_a_short_answer_is_not_found_inside_another_line(tmp_path):
    assert not proves(tmp_path, [claude(f"Waiting: a reason\n{RECEIPT}")], "a")


def test_what_only_claude_or_a_subagent_saw_does_not_count(tmp_path):
    assert not proves(tmp_path, [claude("Output too large", toolUseResult={"stdout": ANSWER})])
    assert not proves(tmp_path, [claude(ANSWER, isSidechain=True)])
