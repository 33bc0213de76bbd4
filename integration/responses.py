"""OpenAI's Responses API in front of the scripted model, so the real `codex` runs with no account.

A request is put into the Messages form, so that directives and `requests` work the same. The
original is kept under "responses". `[[tool exec {"code": …}]]` runs a script, which is how Codex's
models reach most tools. `[[tool says {PHASE: TEXT, …}]]` answers in several messages.
"""

import json
import uuid

from integration.replies import Refusal, deltas, event_stream, normalised, whole

USAGE = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
USAGE["input_tokens_details"] = {"cached_tokens": 40}


def _text(content):
    return content if isinstance(content, str) else "".join(c.get("text", "") for c in content)


def _message(item):
    match item:
        case {"type": "message", "role": "user" | "assistant" as role}:
            return {"role": role, "content": _text(item["content"])}
        case {"type": "function_call" | "custom_tool_call"}:
            return {"role": "assistant", "content": [{"type": "tool_use"}]}
        case {"output": output}:
            return {"role": "user", "content": [{"type": "tool_result", "content": _text(output)}]}


def _tools(request):
    for holder in (request, *request["input"]):
        for tool in holder.get("tools") or []:
            name = tool.get("name", tool["type"])
            prefix = "" if name == "functions" else f"{name}__"
            yield from [prefix + one["name"] for one in tool.get("tools", [])] or [name]


def _said(text, **more):
    content = [{"type": "output_text", "text": text}]
    fields = {"id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "content": content}
    return {"type": "message", **fields, **more}


def _items(block):
    if block["type"] == "text":
        return [_said(block["text"])]
    if block["name"] == "says":
        return [_said(text, phase=phase) for phase, text in block["input"].items()]
    namespace, _, name = block["name"].rpartition("__")
    call = {"call_id": block["id"], "name": name, "namespace": namespace or None}
    if name == "exec":
        return [{"type": "custom_tool_call", **call, "input": block["input"]["code"]}]
    return [{"type": "function_call", **call, "arguments": json.dumps(block["input"])}]


def _events(item):
    if item["type"] == "message":
        [content] = item["content"]
        yield {"type": "response.output_item.added", "item": {**item, "content": []}}
        delta = {"type": "response.output_text.delta", "item_id": item["id"]}
        yield from deltas(content["text"], lambda text: {**delta, "delta": text})
        item = {**item, "content": [{**content, "text": whole(content["text"])}]}
    yield {"type": "response.output_item.done", "item": item}


def answer(request, model):
    """The status, the body, its type and any other headers."""
    session = json.dumps({"session_id": request["client_metadata"]["thread_id"]})
    body = {
        "model": request["model"],
        "messages": [*filter(None, map(_message, request["input"]))],
        "tools": [{"name": name} for name in _tools(request)],
        "metadata": {"user_id": session},
        "responses": request,
    }
    if isinstance(reply := normalised(model(body)), Refusal):
        return reply.status, json.dumps({"error": reply.error}), "application/json", reply.headers
    items = [item for block in reply.blocks for item in _items(block)]
    response = {"id": f"resp_{uuid.uuid4().hex}"}
    events = [
        {"type": "response.created", "response": response},
        *(event for item in items for event in _events(item)),
        {"type": "response.completed", "response": {**response, "usage": USAGE}},
    ]
    if reply.cut:
        del events[-1]
    elif reply.stop_reason == "max_tokens":
        events[-1]["type"] = "response.incomplete"
        events[-1]["response"]["incomplete_details"] = {"reason": "max_output_tokens"}
    return 200, event_stream(events), "text/event-stream"
