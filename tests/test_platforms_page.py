"""docs/reference/platforms.md states the versions that the code requires."""

import re

from tests.reference import REFERENCE
from threadline.changes import git
from threadline.harness.claude import install as claude
from threadline.harness.codex import install as codex
from threadline.store import schema
from threadline.tmux import server as tmux


def test_the_minimum_versions_are_those_that_are_checked():
    page = (REFERENCE / "platforms.md").read_text(encoding="utf-8")
    stated = dict(re.findall(r"^\| ([\w ]+) \| ([\d.]+) \|", page, re.M))
    checks = {"SQLite": schema, "tmux": tmux, "git": git, "Claude Code": claude, "Codex": codex}
    for name, module in checks.items():
        oldest = ".".join(re.findall(r"\d+", str(module.OLDEST)))
        assert stated[name] == oldest.removesuffix(".0"), name
