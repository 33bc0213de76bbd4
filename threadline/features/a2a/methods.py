"""The server's operations, each with its JSON-RPC name and its HTTP+JSON route."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from threadline.features.a2a.service import Service, Stream
from threadline.features.a2a.wire import Json


class Method(NamedTuple):
    name: str
    rest: str
    run: Callable[[Service, Any], Awaitable[Json | Stream]]  # The type of `asked` reads the params.


_TASK = "/tasks/{taskId:[^/:]+}"
_PUSHES = f"{_TASK}/pushNotificationConfigs"

METHODS = [
    Method("SendMessage", "POST /message:send", Service.send),
    Method("SendStreamingMessage", "POST /message:stream", Service.stream),
    Method("GetTask", f"GET {_TASK}", Service.get),
    Method("ListTasks", "GET /tasks", Service.list_tasks),
    Method("CancelTask", f"POST {_TASK}:cancel", Service.cancel),
    # The specification's prose says POST, and its proto file says GET.
    Method("SubscribeToTask", f"GET,POST {_TASK}:subscribe", Service.subscribe),
    Method("CreateTaskPushNotificationConfig", f"POST {_PUSHES}", Service.create_push),
    Method("GetTaskPushNotificationConfig", f"GET {_PUSHES}/{{id}}", Service.get_push),
    Method("ListTaskPushNotificationConfigs", f"GET {_PUSHES}", Service.list_pushes),
    Method("DeleteTaskPushNotificationConfig", f"DELETE {_PUSHES}/{{id}}", Service.delete_push),
    Method("GetExtendedAgentCard", "GET /extendedAgentCard", Service.extended_card),
]
