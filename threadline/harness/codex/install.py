"""The user's installation: its program, version and home."""

import re
import shutil
import subprocess
from contextlib import suppress

from threadline.harness.base import Check
from threadline.system.environment import find_program, settings_folder

OLDEST = "0.177.0"  # The app server's protocol moves fast, and no earlier one has been tried.
TOO_OLD = f"Threadline needs Codex {OLDEST} or later. Run: codex update"


def find(path: str | None) -> str:
    return find_program("codex", "Install it with: npm install -g @openai/codex.", path)


def config_dir(env: dict[str, str]) -> str:
    return settings_folder(env, "CODEX_HOME", ".codex")


def is_recent(said: str) -> bool:
    """By the first version in what Codex says of itself."""
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", said)
    return bool(found and [*map(int, found.groups())] >= [*map(int, OLDEST.split("."))])


def diagnose(env: dict[str, str]) -> list[Check]:
    """Never a failure: one who has Codex may have no agent that runs on it."""
    if (program := shutil.which("codex", path=env.get("PATH"))) is None:
        return []
    said = ""
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            [program, "--version"], env=env, input=b"", capture_output=True, timeout=60
        )
        said = done.stdout.decode(errors="replace").strip()
    if is_recent(said):
        return [Check(name="codex", status="ok", message=f"{said.split()[-1]} at {program}")]
    return [Check(name="codex", status="warning", message=f"{program} won't do. {TOO_OLD}")]
