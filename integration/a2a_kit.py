"""A bare A2A client, a push target, and an agent on the official SDK. All are on loopback."""

import asyncio
import json
import os
import socket
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import httpx

from integration.sandbox import until

_tried = count(os.getpid() * 101)


def free_port():
    """Below those that the system hands out, so that it is still free after a restart."""
    while True:
        port = 20000 + next(_tried) % 10000
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def serve(world, more=""):
    """Configures the server, on the same port each time."""
    world.port = getattr(world, "port", None) or free_port()
    world.configure(f'[a2a]\nlisten = "127.0.0.1:{world.port}"\n{more}')
    return world.client.a2a()["server"]["url"]


def message(*parts, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts, **fields}


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def answer(task):
    return next(one for one in task["artifacts"] if one["name"] == "answer")["parts"][0]["text"]


def story(updates):
    """Each update in a word or two."""
    told = []
    for [(kind, body)] in (update.items() for update in updates):
        if kind == "artifactUpdate":
            told.append(f"{body['artifact']['name']}: {body['artifact']['parts'][0].get('text')}")
        else:
            told.append(state(body))
    return told


PLAIN = {"timeout": 90, "verify": False}  # Or each request would load all certificates.


class Refused(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code, self.message = error["code"], error["message"]
        self.reason = error["data"][0]["reason"]


class Holder:
    """Of a token. It speaks JSON-RPC."""

    def __init__(self, world, name="ci", agent="bot", access="full", **trust):
        made = world.client.a2a_token(name, [agent], access, **trust)
        self.url, self.token = made["server"]["agents"][agent], made["token"]
        self.headers = {"Authorization": f"Bearer {self.token}", "A2A-Version": "1.0"}

    def http(self, method, path="", headers=None, **options):
        headers = self.headers | (headers or {})
        return httpx.request(method, self.url + path, headers=headers, **PLAIN, **options)

    def call(self, method, **params):
        body = self.http("POST", json=self._request(method, params)).json()
        if "error" in body:
            raise Refused(body["error"])
        return body["result"]

    def refusal(self, method, **params):
        try:
            result = self.call(method, **params)
        except Refused as refused:
            return refused
        raise AssertionError(f"{method} gave {result}")

    def ask(self, *parts, configuration=None, **fields):
        sent = message(*parts, **fields)
        return self.call("SendMessage", message=sent, configuration=configuration)["task"]

    def start(self, *parts, push=None, **fields):
        options = {"returnImmediately": True, "taskPushNotificationConfig": push}
        return self.ask(*parts, configuration=options, **fields)

    def reaches(self, task, wanted):
        def there():
            now = self.call("GetTask", id=task["id"])
            return now if state(now) == wanted else None

        return until(there, f"the task to be {wanted}")

    @contextmanager
    def stream(self, method, **params):
        options = {"headers": self.headers, "json": self._request(method, params), **PLAIN}
        with httpx.stream("POST", self.url, **options) as response:
            assert response.headers["Content-Type"] == "text/event-stream"
            lines = (json.loads(one[5:]) for one in response.iter_lines() if one[:5] == "data:")
            yield (line.get("result", line) for line in lines)

    def _request(self, method, params):
        return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


class Target(ThreadingHTTPServer):
    """Keeps each request, and answers as `reply` says: a status, and perhaps headers and JSON."""

    daemon_threads = True

    def __init__(self, host="127.0.0.1"):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), Receive)
        self.port = self.server_address[1]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"
        self.requests, self.taken = [], []
        self.reply = lambda request: (200,)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # The daemon gets killed here.


class Receive(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        self.server.requests.append(self)
        status, headers, body = (*self.server.reply(self), None, None)[:3]
        if status is None:  # Hangs up.
            return
        if status == 200:
            self.server.taken.append(self.body)
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_PUT = do_POST

    def log_message(self, format, *args):
        pass


class SdkAgent:
    """It answers with all that it has been told in the context, unless the text is an order."""

    def __init__(self, binding="JSONRPC", version="1.0"):
        self.port, self.told, self.gate = free_port(), [], threading.Event()
        self.url, self.way = f"http://127.0.0.1:{self.port}", (binding, version)
        self.start()

    def start(self):
        import uvicorn  # These take seconds to import, which other tests needn't pay.
        from a2a import types
        from a2a.server import request_handlers, routes, tasks
        from starlette.applications import Starlette

        binding, version = self.way
        url = self.url + "/rpc" * (binding == "JSONRPC")
        way = types.AgentInterface(url=url, protocol_binding=binding, protocol_version=version)
        card = types.AgentCard(name="sdk", version="1", supported_interfaces=[way])
        handler = request_handlers.DefaultRequestHandler(self, tasks.InMemoryTaskStore(), card)
        app = Starlette(
            routes=[
                *routes.create_agent_card_routes(card),
                *routes.create_jsonrpc_routes(handler, "/rpc", None, version == "0.3"),
                *routes.create_rest_routes(handler),
            ]
        )
        config = uvicorn.Config(app, "127.0.0.1", self.port, log_level="critical")
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()
        until(lambda: self._server.started, "the SDK's server")

    def close(self):
        self.gate.set()
        self._server.should_exit = True
        self._thread.join()

    async def execute(self, context, queue):
        from a2a import helpers
        from a2a.server.tasks import TaskUpdater

        text, task = (
            context.get_user_input(),
            TaskUpdater(queue, context.task_id, context.context_id),
        )
        self.told.append((context.context_id, text))
        if text == "say":
            return await queue.enqueue_event(
                helpers.new_text_message("Said.", context_id=context.context_id)
            )
        if context.current_task is None:
            await queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        await task.start_work()
        if text == "hold":
            await self._held()
        if text in ("ask", "fail"):
            said = task.new_agent_message([helpers.new_text_part("Which one?")])
            return await (task.requires_input if text == "ask" else task.failed)(said)
        if text == "file":
            await task.add_artifact([helpers.new_raw_part(b"hi", filename="../a.txt")], name="out")
        heard = " ".join(text for where, text in self.told if where == context.context_id)
        await task.add_artifact([helpers.new_text_part(f"heard: {heard}")])
        return await task.complete()

    async def cancel(self, context, queue):
        from a2a.server.tasks import TaskUpdater

        await TaskUpdater(queue, context.task_id, context.context_id).cancel()

    async def _held(self):
        while not self.gate.is_set():
            await asyncio.sleep(0.01)
