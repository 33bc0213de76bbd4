"""What is kept of a turn's steps, and what a stream makes of them."""

import pytest

from integration.sandbox import tool
from threadline.core.text import cut_middle

READ = tool("Read", file_path="notes")
SECRET = "hunter2-hunter2"


def test_steps_expire_and_the_conversation_stays(world):
    world.configure('[steps]\nkeep = "1h"')
    world.ask(f"MK-a {READ}")
    world.advance(3000)
    recent = world.ask("MK-b")
    assert len(world.client.steps("demo")) == 3
    world.advance(1000)
    assert [step["turn"] for step in world.client.steps("demo")] == [recent["turn"]]
    world.advance(2 * 3600 + 1)
    assert not [
        *filter(
            lambda one: one.kind != "delivered", world.stored.journal.steps(recent["thread"], 0)
        )
    ]
    assert world.client.show("demo")["messages"][0]["reply"] == "seen: MK-a"


@pytest.mark.parametrize("length", [200, 201, 8000])
def test_a_cut_keeps_both_ends_and_counts_what_it_leaves_out(length):
    text = "".join(map(str, range(5000)))
    start, mark, end = cut_middle(text, length).split("\n")
    assert text.startswith(start) and text.endswith(end) and len(start + mark + end) + 2 <= length
    assert f"{len(text) - len(start) - len(end):,} characters" in mark


def drafted(world, drafts):
    """The deltas and withdrawals that a stream has for each draft in turn."""
    updates = world.client.stream(world.hold("MK-a"))
    [agent] = world.machine.living()
    for draft in drafts:
        agent.write(draft)
        while (update := next(updates))["type"] != "delta":
            if update["type"] == "withdraw":
                yield f"-{update['text']}"
        yield update["text"]


def test_a_stream_sends_only_what_is_new_and_withdraws_what_is_replaced(world):
    assert [*drafted(world, ["Use", "Use md5", "Take"])] == ["Use", " md5", "-Use md5", "Take"]


def test_a_secret_is_masked_even_if_it_is_written_in_pieces(world):
    world.agent(env={"DEPLOY": SECRET})
    assert [*drafted(world, [f"It is {SECRET[:9]}", f"It is {SECRET}."])] == ["It is ", "[secret]."]


def test_a_stream_of_a_finished_message_has_its_turn_alone(world):
    world.ask("MK-a")
    message = world.ask(f"MK-b {READ}")["id"]
    world.ask("MK-c")
    types = [update["type"] for update in world.client.stream(message)]
    assert types == ["tool", "tool_result", "delta", "text", "receipt"]
