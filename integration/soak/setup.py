"""Gives a world the agents, the repository and the settings of a soak. Safe to repeat."""

import os
import sys
from pathlib import Path

from integration import acp, codex
from integration.sandbox import KEY
from integration.soak.model import LoggingModel

PROGRAM = Path(__file__).with_name("program.py")

# The journal and the steps are kept so briefly that they are pruned all the time.
CONFIG = """
[turns]
retry_delay = 0.1
login_retry = 0.2
[sessions]
max_warm = {max_warm}
[limits]
day_usd = 1e6
tree_usd = 1e6
[steps]
keep = 60
[journal]
keep = 60
[changes]
enabled = {changes}
"""


def prepare(world, plan, record):
    changes = "false" if plan.on_programs else "true"
    world.configure(CONFIG.format(max_warm=plan.max_warm, changes=changes))
    if plan.on_programs:
        args = [sys.executable, "-I", "-S", str(PROGRAM), str(record.programs)]
        agents = {"program": {"harness": "command", "args": args}}
    else:
        agents = _real_agents(world, plan, record)
    known = {agent["name"] for agent in world.client.agents()}
    for name in agents.keys() - known:
        world.client.add_agent(name, world.folder, **agents[name])


def _real_agents(world, plan, record):
    """Returns each agent's options. The model has a new address in each piece."""
    world.use(LoggingModel(plan, record.requests))
    paths = {}

    def worktree_of(thread):
        if thread not in paths:
            paths[thread] = Path(world.client.show(thread)["worktree"]["path"])
        return paths[thread]

    world.model.worktree_of = worktree_of
    for env in (world.env, os.environ):  # Claude honours a usage limit only with a subscription.
        del env["ANTHROPIC_API_KEY"]
        env["CLAUDE_CODE_OAUTH_TOKEN"] = "dummy"
    world.claude_settings(permissions={"allow": ["Bash"]})
    _make_repository(world)
    options = {
        "headless": {},
        "inbox": {"interactive": True},
        "paste": {"interactive": True, "access": "edit"},  # A restricted session has no inbox.
        "codex": {"harness": "codex"},
        "goose": {"harness": "goose", "env": {"GOOSE_MODE": "auto", "ANTHROPIC_API_KEY": KEY}},
    }
    used = {plan.agent(thread) for thread in plan.names}
    if "codex" in used:
        codex.install(world)
    if "goose" in used:
        acp.install(world, "goose")
    return {name: options[name] for name in used}


def _make_repository(world):
    (world.user / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    if world.run("git", "rev-parse", "--verify", "main").returncode:
        (world.folder / "notes.txt").write_text("Notes")
        world.git("init", "-b", "main")
        world.git("add", ".")
        world.git("commit", "-m", "Start")
