"""The official clients as judges: three turns with the real claude, across a restart."""

import asyncio
import json
import shutil
from pathlib import Path

import httpx
import pytest

from integration.a2a_kit import Holder, serve

NODE, SCRIPT = shutil.which("node"), Path(__file__).with_name("a2a_client.mjs")


def python_turn(world, holder, binding, how, text, context):
    from a2a import helpers, types
    from a2a.client import A2ACardResolver, ClientConfig, create_client

    async def turn():
        login = {"Authorization": holder.headers["Authorization"]}
        async with httpx.AsyncClient(headers=login, timeout=90) as http:
            card = await A2ACardResolver(http, holder.url).get_agent_card()
            if binding == "0.3":
                del card.supported_interfaces[:2]
            config = ClientConfig(streaming=how == "stream", httpx_client=http)
            config.supported_protocol_bindings = [binding.replace("0.3", "JSONRPC")]
            client = await create_client(card, config)
            sent = helpers.new_text_message(text, context_id=context, role=types.Role.ROLE_USER)
            events = [
                one async for one in client.send_message(types.SendMessageRequest(message=sent))
            ]
            task = await client.get_task(types.GetTaskRequest(id=events[0].task.id))
        assert task.status.state == types.TaskState.TASK_STATE_COMPLETED
        made = (
            events[-2].artifact_update.artifact if how == "stream" else events[0].task.artifacts[0]
        )
        return task.context_id, helpers.get_artifact_text(made)

    return asyncio.run(turn())


def javascript_turn(world, holder, binding, how, text, context):
    root = f"http://127.0.0.1:{world.port}"
    done = world.run(NODE, SCRIPT, root, holder.token, binding, how, text, context or "")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("turn", "binding"),
    [
        (python_turn, "JSONRPC"),
        (python_turn, "HTTP+JSON"),
        (python_turn, "0.3"),
        (javascript_turn, "JSONRPC"),
        (javascript_turn, "HTTP+JSON"),
    ],
)
def test_a_conversation_outlasts_a_restart(world, turn, binding):
    world.agent("headless")
    serve(world)
    holder = Holder(world, access="read")
    context, said = turn(world, holder, binding, "send", "MK-a", None)
    assert said == "seen: MK-a"
    assert turn(world, holder, binding, "stream", "MK-b", context)[1] == "seen: MK-a MK-b"
    [thread] = world.client.threads()
    world.client.stop(thread["id"])
    world.kill_daemon()
    world.client.start_daemon()
    assert [*turn(world, holder, binding, "send", "MK-c", context)] == [
        context,
        "seen: MK-a MK-b MK-c",
    ]
    routes = [one["route"] for one in world.client.show(thread["id"])["messages"]]
    assert routes == ["spawn", "inject", "resume"]
