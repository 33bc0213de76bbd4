"""A command agent for tests. It asks the scripted model, and so obeys the same directives.

A message that is a JSON list is played instead: each item is a line to write, or one of
{"wait": PATH}, {"print": TEXT}, {"run": SHELL}, {"exit": CODE} and {"echo": true}, which answers
with its input.

Hundreds of tests start it, so it puts off the imports that are slow.
"""

import json
import os
import socket
import sys
import threading
import time

HISTORY = os.path.join(os.environ["THREADLINE_SESSION_DIR"], "history.json")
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
            import subprocess

            subprocess.run(["sh", "-ec", step["run"]], stdout=sys.stderr)
        elif "exit" in step:
            print("out of ideas", file=sys.stderr)
            os._exit(step["exit"])
        elif "echo" in step:
            say(given, type="answer", text=json.dumps(given))
        else:
            say(given, **step)


def remember(role, content):
    history = []
    if os.path.exists(HISTORY):
        with open(HISTORY) as file:
            history = json.load(file)
    history.append({"role": role, "content": content})
    write(f"{HISTORY}.new", json.dumps(history))
    os.replace(f"{HISTORY}.new", HISTORY)
    return history


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


def post(url, body):
    """Returns the status of the response, and its body."""
    if any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
        return post_as_programs_do(url, body)
    host, port = url.removeprefix("http://").encode().split(b":")
    with socket.socket() as connection, connection.makefile("rb") as response:
        connection.connect((host, int(port)))
        connection.sendall(b"POST / HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        head, _, answer = response.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), answer


def post_as_programs_do(url, body):
    """Obeys the variables about proxies."""
    import urllib.error
    import urllib.request

    try:
        with urllib.request.urlopen(url, body) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, b""


def converse(given):
    said = given["notes"] + (given["text"] if given["type"] == "message" else "Go on.")
    history = remember("user", said)
    say(given, type="confirm")
    while True:
        body = json.dumps({"model": "scripted", "messages": history, "tools": TOOLS}).encode()
        status, answer = post(os.environ["ANTHROPIC_BASE_URL"], body)
        if status != 200:
            return say(given, type="fail", text=f"HTTP Error {status}")
        [block] = json.loads(answer)["content"]
        if given["id"] not in running:
            return None
        remember("assistant", [block])
        if block["type"] == "text":
            return say(given, type="answer", text=block["text"])
        write(block["input"]["file_path"], block["input"]["content"])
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
