"""From a call to the model's request, in Claude sessions that sit idle on screen."""

import json
import socket
import sys
import time
from pathlib import Path

from integration.bench.kit import Row, in_turn, sandbox, to_the_model
from integration.sandbox import hooks, until

HCOM = Path(sys.executable).with_name("hcom")
PAUSE = 0.6  # Each session is idle again, and its inbox gets under one message in 2 seconds.


def bare(world):
    address = world.root / "inbox"
    tell = f'echo "$CLAUDE_CODE_MESSAGING_TOKEN $CLAUDE_CODE_MESSAGING_SOCKET" > {address}'
    screen = world.terminal("claude", "--settings", json.dumps({"hooks": hooks(SessionStart=tell)}))
    token, path = until(lambda: address.exists() and address.read_text().split())
    until(lambda: screen.box() == "")

    def send(text):
        lines = [
            {"type": "auth", "token": token},
            {"type": "user", "message": {"role": "user", "content": text}},
        ]
        with socket.socket(socket.AF_UNIX) as inbox:
            inbox.connect(path)
            inbox.sendall("".join(f"{json.dumps(line)}\n" for line in lines).encode())

    return send


def hcom(world):
    (world.bin / "hcom").symlink_to(HCOM)
    (checked := world.user / ".hcom/.tmp/flags/update_check").parent.mkdir(parents=True)
    checked.touch()  # Or it would ask GitHub for an update.
    world.terminal("hcom", "claude", server="hcom")

    def listening():
        found = json.loads(world.run("hcom", "list", "--json").stdout or "[]")
        return next((one["name"] for one in found if one["status"] == "listening"), None)

    name = until(listening, "hcom's session", pause=0.5)
    return lambda text: world.run("hcom", "send", "--from", "bench", f"@{name}", "--", text)


def idle_sessions():
    with sandbox() as world:
        world.claude_settings(disableAutoMode="disable")
        world.agent("inbox")
        for thread in ("client", "command"):
            world.ask("hello", thread)
        senders = {
            "client": lambda text: world.client.send("client", text),
            "command": lambda text: world.cli("send", "command", text),
            "bare": bare(world),
            "hcom": hcom(world),
        }

        def measure(name):
            def once(number):
                time.sleep(PAUSE)
                return to_the_model(world, text := f"MK-{name}{number}x", senders[name], text)

            return once

        client, command, inbox, peer = in_turn(40, *map(measure, senders))
    yield Row("Idle screen, client call to model", client, "a bare inbox write", inbox, times=1.3)
    yield Row(
        "Idle screen, client call to model (beside hcom)", client, "`hcom send`", peer, times=0.8
    )
    yield Row("Idle screen, `threadline send` to model", command, "`hcom send`", peer)
