"""The harnesses that come with Threadline, by name. Register a new harness here."""

from threadline.harness.claude.harness import Claude
from threadline.harness.codex.harness import Codex
from threadline.harness.command.harness import Program
from threadline.harness.registry import Harnesses

HARNESSES = Harnesses(claude=Claude(), codex=Codex(), command=Program())
