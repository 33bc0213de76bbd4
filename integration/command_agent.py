"""A command agent for tests. It asks the scripted model, and so obeys the same directives.

A message that is a JSON list is played instead: each item is a line to write, or one of
{"wait": PATH}, {"print": TEXT}, {"run": SHELL}, {"exit": CODE} and {"echo": true}, which answers
with its input.
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

HISTORY = Path(os.environ["THREADLINE_SESSION_DIR"], "history.json")
TOOLS = [{"name": "Write"}]
running = set()


def say(given, **line):
    if given["id"] in running:
        sys.stdout.write(json.dumps({"id": given["id"], **line}) + "\n")


def play(given, script):
    for step in script:
        if "wait" in step:
            while not os.path.exists(step["wait"]):
                time.sleep(0.01)
        elif "print" in step:
            print(step["print"])
        elif "run" in step:
            subprocess.run(["sh", "-ec", step["run"]], stdout=sys.stderr)
        elif "exit" in step:
            print("out of ideas", file=sys.stderr)
            os._exit(step["exit"])
        elif "echo" in step:
            say(given, type="answer", text=json.dumps(given))
        else:
            say(given, **step)


def remember(role, content):
    history = json.loads(HISTORY.read_text()) if HISTORY.exists() else []
    history.append({"role": role, "content": content})
    HISTORY.with_suffix(".new").write_text(json.dumps(history))
    HISTORY.with_suffix(".new").replace(HISTORY)
    return history


def converse(given):
    import urllib.error
    import urllib.request  # Half of this program's start, and a played message doesn't need it.

    said = given["notes"] + (given["text"] if given["type"] == "message" else "Go on.")
    history = remember("user", said)
    say(given, type="confirm")
    while True:
        body = json.dumps({"model": "scripted", "messages": history, "tools": TOOLS}).encode()
        try:
            with urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"], body) as response:
                [block] = json.load(response)["content"]
        except urllib.error.HTTPError as error:
            return say(given, type="fail", text=str(error))
        if given["id"] not in running:
            return None
        remember("assistant", [block])
        if block["type"] == "text":
            return say(given, type="answer", text=block["text"])
        Path(block["input"]["file_path"]).write_text(block["input"]["content"])
        history = remember("user", [{"type": "tool_result", "content": "Written."}])


for line in sys.stdin:
    given = json.loads(line)
    if given["type"] == "cancel":
        say(given, type="fail")
        running.discard(given["id"])
        continue
    running.add(given["id"])
    first = given["parts"][0].get("text", "")
    job = (play, given, json.loads(first)) if first.startswith("[{") else (converse, given)
    threading.Thread(target=job[0], args=job[1:], daemon=True).start()
