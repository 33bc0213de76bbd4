"""The real ACP agents in a sandbox, and the directives that work their tools."""

import json
import os
import platform
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from integration.sandbox import KEY, tool

COMMON = Path(__file__).with_name("node_modules")
OTHERS = Path(__file__).with_name("agents") / "node_modules"
MACHINE = f"{sys.platform}-{'x64' if platform.machine() == 'x86_64' else 'arm64'}"

# Otherwise each test would compile or unpack the same programs again.
SHARED_CACHES = {
    "NODE_COMPILE_CACHE": str(OTHERS / ".cache/node"),
    "COPILOT_PKG_CACHE_HOME": str(OTHERS / ".cache/copilot"),
}

# Gemini and Qwen otherwise start themselves a second time, as a child.
NO_RELAUNCH = {"GEMINI_CLI_NO_RELAUNCH": "true", "QWEN_CODE_NO_RELAUNCH": "true"}


@dataclass
class Program:
    path: Path
    sessions: str  # Its folder of sessions, in the user's home.
    write_tool: tuple  # The name, and the names of the path and of the text.
    shell_tool: str
    our_tool: str | None  # How it names an MCP tool. None if it hides them behind `tool_call`.
    env: dict  # URL stands for the model's address.
    files: dict = field(default_factory=dict)

    def write(self, path, text):
        name, path_key, text_key = self.write_tool
        return tool(name, **{path_key: str(path), text_key: text})

    def run(self, command):
        return tool(self.shell_tool, command=command, description="A test")

    def call(self, name, /, server="threadline", **arguments):
        if self.our_tool is None:
            return tool("tool_call", name=f"mcp__{server}__{name}", arguments=arguments)
        return tool(self.our_tool.format(server, name), **arguments)


def _settings(login, **more):
    """Of Gemini and of Qwen, which began as a copy of it."""
    quiet = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    return {"security": {"auth": {"selectedType": login}}, **quiet, **more}


def _catalog(*names):
    """OpenCode's list of models. Reading its built-in thousands is a third of its start."""
    facts = {
        **dict.fromkeys(("attachment", "reasoning", "temperature", "tool_call"), True),
        "release_date": "2025-09-29",
        "modalities": {"input": ["text", "image", "pdf"], "output": ["text"]},
        "limit": {"context": 200_000, "output": 64_000},
        "cost": {"input": 3, "output": 15},
    }
    provider = {"id": "anthropic", "name": "Anthropic", "npm": "@ai-sdk/anthropic"}
    models = {name: {"id": name, "name": name, **facts} for name in names}
    return {"anthropic": {**provider, "env": ["ANTHROPIC_API_KEY"], "models": models}}


PROGRAMS = {
    "gemini": Program(
        OTHERS / ".bin/gemini",
        ".gemini/tmp",
        ("write_file", "file_path", "content"),
        "run_shell_command",
        "mcp_{}_{}",
        {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": "URL", "GEMINI_MODEL": "gemini-2.5-pro"},
        {".gemini/settings.json": _settings("gemini-api-key")},
    ),
    "opencode": Program(
        OTHERS / f"opencode-{MACHINE}/bin/opencode",
        ".local/share/opencode",
        ("write", "filePath", "content"),
        "bash",
        "{}_{}",
        {
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "npm_config_offline": "true",
        },
        {
            ".config/opencode/opencode.json": {
                "model": "anthropic/claude-sonnet-4-5",
                "autoupdate": False,
                "provider": {"anthropic": {"options": {"baseURL": "URL/v1", "apiKey": KEY}}},
            },
            ".cache/opencode/models.json": _catalog("claude-sonnet-4-5", "claude-haiku-4-5"),
            # As after its first start, at which it runs npm to install this library.
            ".config/opencode/node_modules/.package-lock.json": {},
            ".config/opencode/package-lock.json": {
                "packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}
            },
        },
    ),
    "copilot": Program(
        OTHERS / ".bin/copilot",
        ".copilot/session-state",
        ("create", "path", "file_text"),
        "bash",
        "{}-{}",
        {
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_PROVIDER_TYPE": "anthropic",
            "COPILOT_PROVIDER_BASE_URL": "URL",
            "COPILOT_PROVIDER_API_KEY": KEY,
            "COPILOT_MODEL": "claude-sonnet-4.5",
        },
    ),
    "goose": Program(
        COMMON / f"@aaif/goose-binary-{MACHINE}/bin/goose",
        ".local/share/goose",
        ("write", "path", "content"),
        "shell",
        "{}__{}",
        {
            "GOOSE_PROVIDER": "anthropic",
            "GOOSE_MODEL": "claude-sonnet-4-5",
            "ANTHROPIC_HOST": "URL",
            "GOOSE_DISABLE_KEYRING": "1",
            "GOOSE_TELEMETRY_OFF": "1",
            "GOOSE_PROVIDER_SKIP_BACKOFF": "true",
        },
    ),
    "qwen": Program(
        OTHERS / ".bin/qwen",
        ".qwen/projects",
        ("write_file", "file_path", "content"),
        "run_shell_command",
        None,
        {"ANTHROPIC_MODEL": "claude-sonnet-4-5"},
        # Each of these would ask the model once more after each turn.
        {
            ".qwen/settings.json": _settings(
                "anthropic",
                memory={"enableManagedAutoMemory": False},
                ui={"enableFollowupSuggestions": False},
            )
        },
    ),
    "kimi": Program(
        OTHERS / ".bin/kimi",
        ".kimi-code/sessions",
        ("Write", "path", "content"),
        "Bash",
        "mcp__{}__{}",
        {
            "KIMI_MODEL_NAME": "scripted",
            "KIMI_MODEL_PROVIDER_TYPE": "anthropic",
            "KIMI_MODEL_BASE_URL": "URL",
            "KIMI_MODEL_API_KEY": KEY,
            "KIMI_DISABLE_TELEMETRY": "1",
            "KIMI_CODE_NO_AUTO_UPDATE": "1",
        },
    ),
}


def install(world, name):
    """Call this before the daemon starts, since the agent gets the daemon's variables."""
    program = PROGRAMS[name]
    if (world.bin / name).exists():
        return
    assert program.path.exists(), "run: make test-agents"
    (world.bin / name).symlink_to(program.path)
    if program.path.is_relative_to(OTHERS):
        (world.bin / "node").unlink(missing_ok=True)
        (world.bin / "node").symlink_to(OTHERS / ".node/bin/node")
    env = {key: value.replace("URL", world.model.url) for key, value in program.env.items()}
    env |= SHARED_CACHES
    world.env |= env
    os.environ |= env
    for path, settings in program.files.items():
        text = json.dumps(settings).replace('"URL', f'"{world.model.url}')
        (world.user / path).parent.mkdir(parents=True, exist_ok=True)
        (world.user / path).write_text(text)


def lose_sessions(world, name):
    shutil.rmtree(world.user / PROGRAMS[name].sessions)
