"""Converts the objects that we send from A2A 1.0 to 0.3."""

from collections.abc import Callable

from threadline.features.a2a import wire
from threadline.features.a2a.wire import Json


def event(wrapped: Json) -> Json:
    """Converts the result of a send, or one item of a stream."""
    [(kind, body)] = wrapped.items()
    if kind == "statusUpdate":
        final = body["status"]["state"] not in wire.RUNNING
        return {**body, "kind": "status-update", "status": _status(body["status"]), "final": final}
    if kind == "artifactUpdate":
        return {**body, "kind": "artifact-update", "artifact": _with_parts(body["artifact"])}
    return task(body) if kind == "task" else message(body)


def task(body: Json) -> Json:
    shown = {**body, "kind": "task", "status": _status(body["status"])}
    for name, each in (("artifacts", _with_parts), ("history", message)):
        shown |= {name: list(map(each, body[name]))} if name in body else {}
    return shown


def message(body: Json) -> Json:
    return {**_with_parts(body), "kind": "message", "role": wire.legacy_enum(body["role"], "ROLE_")}


def push(body: Json) -> Json:
    config = {name: value for name, value in body.items() if name != "taskId"}
    if login := body.get("authentication"):
        schemes = [login["scheme"]]
        config["authentication"] = {"schemes": schemes, "credentials": login["credentials"]}
    return {"taskId": body["taskId"], "pushNotificationConfig": config}


def _status(body: Json) -> Json:
    said = {"message": message(body["message"])} if "message" in body else {}
    return {**body, **said, "state": wire.legacy_enum(body["state"], "TASK_STATE_")}


def _with_parts(body: Json) -> Json:
    return {**body, "parts": [_part(part) for part in body["parts"]]}


def _part(body: Json) -> Json:
    shown = {"metadata": body["metadata"]} if "metadata" in body else {}
    if "text" in body:
        return {"kind": "text", "text": body["text"], **shown}
    if "data" in body:  # In 0.3, data must be an object.
        data = body["data"] if isinstance(body["data"], dict) else {"value": body["data"]}
        return {"kind": "data", "data": data, **shown}
    file = {old: body[new] for new, old in wire.LEGACY_FILE_KEYS.items() if new in body}
    return {"kind": "file", "file": file, **shown}


_PUSHES = "tasks/pushNotificationConfig"

# For each 0.3 method: its name in 1.0, and what converts its result.
METHODS: dict[str, tuple[str, Callable[[Json], object]]] = {
    "message/send": ("SendMessage", event),
    "message/stream": ("SendStreamingMessage", event),
    "tasks/get": ("GetTask", task),
    "tasks/cancel": ("CancelTask", task),
    "tasks/resubscribe": ("SubscribeToTask", event),
    f"{_PUSHES}/set": ("CreateTaskPushNotificationConfig", push),
    f"{_PUSHES}/get": ("GetTaskPushNotificationConfig", push),
    f"{_PUSHES}/list": ("ListTaskPushNotificationConfigs", lambda r: list(map(push, r["configs"]))),
    f"{_PUSHES}/delete": ("DeleteTaskPushNotificationConfig", lambda _: None),
    "agent/getAuthenticatedExtendedCard": ("GetExtendedAgentCard", event),
}
