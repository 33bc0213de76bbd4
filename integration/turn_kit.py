"""Helpers for tests of what happens inside a turn."""

import base64
import json

from integration import codex
from integration.model_server import blocks
from integration.sandbox import tool, until

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
QUESTION = tool(
    "AskUserQuestion",
    questions=[
        {
            "question": "Which hash?",
            "header": "Hash",
            "multiSelect": False,
            "options": [
                {"label": "bcrypt", "description": "Slow on purpose"},
                {"label": "md5", "description": "Broken"},
            ],
        }
    ],
)


class Shell:
    """An agent of that kind which may run any command."""

    def __init__(self, world, kind, **options):
        self.world, self.kind = world, kind
        world.claude_settings(permissions={"allow": ["Bash"]})
        world.agent(kind, **options)

    def run(self, command):
        if self.kind == "codex":
            return codex.run(command, yield_time_ms=120_000)
        return tool("Bash", command=command)

    def blocked(self, name):
        """A tool call that lasts until `release`."""
        return self.run(f"touch {name}.began; until [ -e {name} ]; do sleep 0.05; done")

    def began(self, name):
        self.world.until((self.world.folder / f"{name}.began").exists, f"tool {name} to begin")

    def release(self, name):
        (self.world.folder / name).touch()


def story(request, *markers):
    """The conversation as the model got it: each of its tool calls, and each marker in turn."""
    told = []
    for message in request.body["messages"]:
        for block in blocks(message):
            if block["type"] == "tool_use":
                told.append("tool")
            elif message["role"] != "assistant":
                text = json.dumps(block)
                told += [word for word in markers for _ in range(text.count(word))]
    return told


def images(request):
    """How many images the model was shown."""
    body = json.dumps(request.body.get("responses") or request.body["messages"])
    return body.count('"type": "image"') + body.count('"type": "input_image"')


def brief(steps):
    return [(step["kind"], step["tool"] or step["text"]) for step in steps]


def until_queued_by_claude(box, text, session="*"):
    """A message is `sent` a moment before Claude has it."""

    def queued():
        transcripts = box.claude_dir.glob(f"projects/*/{session}.jsonl")
        return any(text in path.read_text() for path in transcripts)

    until(queued, "Claude to queue the message")
