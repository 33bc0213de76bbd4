"""Each operation, by its name in each binding and version."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from threadline.features.a2a import legacy, wire
from threadline.features.a2a.service import Service, Stream
from threadline.features.a2a.wire import Json


@dataclass(frozen=True)
class Method:
    name: str
    rest: str
    takes: type[wire.Wire]
    run: Callable[[Service, Any], Awaitable[Json | Stream]]
    legacy_name: str | None = None
    to_legacy: Callable[[Json], object] = legacy.event


_TASK = "/tasks/{taskId:[^/:]+}"
_PUSHES, _LEGACY_PUSHES = f"{_TASK}/pushNotificationConfigs", "tasks/pushNotificationConfig"

METHODS = [
    Method("SendMessage", "POST /message:send", wire.SendMessage, Service.send, "message/send"),
    Method(
        "SendStreamingMessage",
        "POST /message:stream",
        wire.SendMessage,
        Service.stream,
        "message/stream",
    ),
    Method("GetTask", f"GET {_TASK}", wire.TaskQuery, Service.get, "tasks/get", legacy.task),
    Method("ListTasks", "GET /tasks", wire.ListTasks, Service.list_tasks),
    Method(
        "CancelTask",
        f"POST {_TASK}:cancel",
        wire.TaskQuery,
        Service.cancel,
        "tasks/cancel",
        legacy.task,
    ),
    # The specification's prose says POST, and its proto GET.
    Method(
        "SubscribeToTask",
        f"GET,POST {_TASK}:subscribe",
        wire.TaskQuery,
        Service.subscribe,
        "tasks/resubscribe",
    ),
    Method(
        "CreateTaskPushNotificationConfig",
        f"POST {_PUSHES}",
        wire.PushConfig,
        Service.create_push,
        f"{_LEGACY_PUSHES}/set",
        legacy.push,
    ),
    Method(
        "GetTaskPushNotificationConfig",
        f"GET {_PUSHES}/{{id}}",
        wire.PushQuery,
        Service.get_push,
        f"{_LEGACY_PUSHES}/get",
        legacy.push,
    ),
    Method(
        "ListTaskPushNotificationConfigs",
        f"GET {_PUSHES}",
        wire.TaskQuery,
        Service.list_pushes,
        f"{_LEGACY_PUSHES}/list",
        lambda page: list(map(legacy.push, page["configs"])),
    ),
    Method(
        "DeleteTaskPushNotificationConfig",
        f"DELETE {_PUSHES}/{{id}}",
        wire.PushQuery,
        Service.delete_push,
        f"{_LEGACY_PUSHES}/delete",
        lambda _: None,
    ),
    Method(
        "GetExtendedAgentCard",
        "GET /extendedAgentCard",
        wire.Wire,
        Service.extended_card,
        "agent/getAuthenticatedExtendedCard",
    ),
]
