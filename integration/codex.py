"""The real `codex` in a sandbox, and the directives that work its tools."""

import json
import shutil
from pathlib import Path

from integration.sandbox import KEY, tool

PROGRAM = Path(__file__).with_name("node_modules") / "@openai/codex/bin/codex.js"
NODE = shutil.which("node")


def home(world):
    return world.user / ".codex"


def configure(world, toml="", retries=0):
    """The user's config.toml: this, with what keeps Codex on loopback and out of /tmp."""
    provider = "model_providers.scripted"
    (home(world) / "config.toml").write_text(f"""
        model_provider = "scripted"
        {provider}.name = "scripted"
        {provider}.base_url = "{world.model.url}/v1"
        {provider}.experimental_bearer_token = "{KEY}"
        {provider}.request_max_retries = 0
        {provider}.stream_max_retries = {retries}
        check_for_update_on_startup = false
        analytics.enabled = false
        features.plugins = false
        features.apps = false
        sandbox_workspace_write.exclude_slash_tmp = true
        {toml}
    """)


def install(world):
    if not (world.bin / "codex").exists():
        assert PROGRAM.exists(), "run: make integration/node_modules/installed"
        home(world).mkdir(exist_ok=True)
        (world.bin / "codex").symlink_to(PROGRAM)
        (world.bin / "node").symlink_to(NODE)
        configure(world)


def script(code):
    return tool("exec", code=f'// @exec: {{"yield_time_ms": 120000}}\n{code}')


def use(name, given):
    return script(f"text(await tools.{name}({json.dumps(given)}))")


def run(command, **options):
    return use("exec_command", {"cmd": command, "login": False, **options})


def patch(body):
    return use("apply_patch", f"*** Begin Patch\n{body}\n*** End Patch")


def write(path, text="x"):
    return patch(f"*** Add File: {path}\n" + "\n".join(f"+{line}" for line in text.split("\n")))
