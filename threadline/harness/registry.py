"""The harnesses, by name."""

import os

from threadline.core.errors import UsageError
from threadline.core.models import Profile
from threadline.core.text import one_line
from threadline.harness.base import Harness
from threadline.harness.claude.harness import Claude
from threadline.harness.codex.harness import Codex
from threadline.harness.command.harness import Program
from threadline.system.environment import with_direct_loopback, without_shell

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
    return with_direct_loopback(_inherited())


def environment_for(profile: Profile) -> dict[str, str]:
    """A person's session gets none of the daemon's variables."""
    return with_direct_loopback(profile.env if profile.personal else _inherited() | profile.env)


def _inherited() -> dict[str, str]:
    return without_identity(without_shell(os.environ))
