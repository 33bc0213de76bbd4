"""The command agent of the soak. It logs what it is given and what it says, in the folder named.

Thousands are started, so it imports little. Its log has the format of `record.Log`.
"""

import json
import os
import sys
import time


def note(log, **entry):
    os.write(log, f"\n{json.dumps(entry)}\n".encode())


def say(given, **line):
    os.write(1, f"{json.dumps({'id': given['id'], **line})}\n".encode())


def serve(folder):
    log = None
    for given in map(json.loads, sys.stdin):
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        log = log or os.open(f"{folder}/{given['thread']}.jsonl", flags, 0o600)
        number, luck = int(given["text"].removeprefix("MK-")), os.urandom(4)
        answer = f"Done up to {given['thread']} {number} #{luck.hex()}"
        note(log, did=given["type"], number=number, answer=answer, notes=given["notes"])
        os.fsync(log)
        say(given, type="confirm")
        note(log, did="confirm", number=number)
        if luck[0] < 32:  # So that some kills land between the two lines.
            time.sleep(0.05)
        say(given, type="answer", text=answer)
        note(log, did="answer", number=number)


if __name__ == "__main__":
    serve(sys.argv[1])
