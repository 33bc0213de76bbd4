"""The harnesses, by name."""

import os

from threadline.core.errors import UsageError
from threadline.core.models import Profile
from threadline.core.text import one_line
from threadline.harness.base import Harness
from threadline.harness.claude.harness import Claude
from threadline.harness.codex.harness import Codex
from threadline.harness.command.harness import Program
from threadline.system.environment import without_shell

HARNESSES: dict[str, Harness] = {"claude": Claude(), "codex": Codex(), "command": Program()}


def harness_named(name: str) -> Harness:
    if name not in HARNESSES:
        known = ", ".join(HARNESSES)
        raise UsageError(
            "unknown_harness", f"There is no harness {one_line(name, 40)}. Use: {known}"
        )
    return HARNESSES[name]


def without_identity(env: dict[str, str]) -> dict[str, str]:
    for harness in HARNESSES.values():
        env = harness.without_identity(env)
    return env


def agent_environment() -> dict[str, str]:
    return without_identity(without_shell(os.environ))


def environment_for(profile: Profile) -> dict[str, str]:
    """A person's session never gets a variable that it didn't have."""
    return dict(profile.env) if profile.personal else agent_environment() | profile.env
