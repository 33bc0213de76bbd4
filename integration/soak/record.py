"""All that a soak knows, in files that only grow. So it can go on after a kill at any moment."""

import json
import os
from contextlib import suppress


class Log:
    """A file of JSON lines. An entry is on disk before anything is done that depends on it."""

    def __init__(self, path):
        self.path = path

    def add(self, **entry):
        with open(self.path, "ab", buffering=0) as file:
            # The first newline ends whatever a power cut has left of the line before.
            file.write(f"\n{json.dumps(entry)}\n".encode())
            os.fsync(file.fileno())

    def __iter__(self):
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            for line in filter(bytes.strip, file):
                with suppress(ValueError):
                    yield json.loads(line)


class Record:
    def __init__(self, folder):
        self.programs = folder / "programs"  # Each thread's program has a log there.
        self.programs.mkdir(parents=True, exist_ok=True)
        self.requests = Log(folder / "requests.jsonl")  # What the model got, and what it answered.
        self.dependencies = Log(folder / "dependencies.jsonl")
        self.bursts = Log(folder / "bursts.jsonl")  # Those that have ended, with their receipts.
        self.merges = Log(folder / "merges.jsonl")
        self.troubles = Log(folder / "troubles.jsonl")
        self.failures = Log(folder / "failures.jsonl")  # Such as a stuck message.
        self.memory = Log(folder / "memory.jsonl")
        self.pieces = Log(folder / "pieces.jsonl")  # One entry for each start of the soak.

    def of_programs(self):
        return {path.stem: Log(path) for path in self.programs.iterdir()}
