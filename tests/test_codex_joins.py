"""What Codex has written when a message joins is a whole answer, even if the run then fails."""

import json

from threadline.core.answer import Answer
from threadline.harness.codex import rollouts
from threadline.harness.codex.cursor import ServerCursor
from threadline.harness.codex.runs import Run

NEXT_RUN = Answer(latest="Second.")


def test_in_the_servers_output():
    cursor = ServerCursor(thread="t", run=(run := Run(id="r", input_id="a", confirmed=True)))
    for item in (
        {"id": "1", "type": "agentMessage", "text": "First."},
        {"id": "2", "type": "userMessage", "clientId": "b"},
    ):
        line = {"method": "item/completed", "params": {"threadId": "t", "item": item}}
        list(cursor.apply(line, "launch", None))
    assert run.written.then(NEXT_RUN).text == "First.\n\nSecond."


def test_in_the_rollout(tmp_path):
    said = {"type": "AgentMessage", "content": [{"text": "First."}]}
    items = [{"client_id": "a"}, said, {"client_id": "b"}]
    events = [
        *({"type": "item_completed", "item": one} for one in items),
        {"type": "task_complete"},
    ]
    rows = ({"type": "event_msg", "payload": {"turn_id": "r", **event}} for event in events)
    (path := tmp_path / "rollout").write_text("\n".join(map(json.dumps, rows)))
    run, _ = rollouts.ended_turn(str(path), "a")
    assert run.written.then(NEXT_RUN).text == "First.\n\nSecond."
