"""Access levels as the settings of a Codex thread."""

import sys
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from threadline.core.errors import UsageError
from threadline.core.models import Profile
from threadline.core.text import one_line
from threadline.core.work import Launch
from threadline.harness.base import Start
from threadline.harness.codex.limits import Limits
from threadline.harness.codex.path_policy import PathPolicy
from threadline.harness.rows import Row

_OPTIONS = ("-c", "--config", "--enable", "--disable")
# On by default, and each a way to run a program or to reach beyond the folder.
_FEATURES = (
    *("shell_tool", "shell_snapshot", "hooks", "plugins", "apps", "multi_agent", "goals"),
    *("browser_use", "computer_use", "image_generation", "tool_suggest", "memories"),
    *("skill_mcp_dependency_install", "workspace_dependencies"),
)
_FOR_LOGIN = {"respect_system_proxy", "secret_auth_storage"}
_OUR_SERVER = {
    "required": True,  # Or a slow daemon would leave the session without its tools for good.
    "startup_timeout_sec": 60,
    "default_tools_approval_mode": "approve",
    # Called from a script, a tool's result reaches the model only if the script prints it.
    "omit_tools_from": ["deferred", "code_mode"],
}


class OwnerConfig(BaseModel):
    """What we need of the owner's settings, as Codex has put them together. No secrets."""

    servers: list[str]
    features: list[str]
    instruction_files: list[str]
    approval_policy: Any
    sandbox: dict[str, str]

    @classmethod
    def of(cls, result: Row) -> "OwnerConfig":
        config, origins = result["config"], result["origins"]
        typed = {key for key, one in origins.items() if one["name"]["type"] == "sessionFlags"}
        permissions = config.get("default_permissions") or ":"
        # A settings file may choose a profile of its own, but can't switch the sandbox off.
        if "sandbox_mode" in typed:
            sandbox = {"sandbox": config["sandbox_mode"]}
        elif "default_permissions" in typed or not permissions.startswith(":"):
            sandbox = {"permissions": permissions}
        elif config.get("sandbox_mode") == "read-only" or permissions == ":read-only":
            sandbox = {"sandbox": "read-only"}
        else:
            sandbox = {"sandbox": "workspace-write"}
        return cls(
            servers=list(config.get("mcp_servers") or {}),
            features=[name for name, on in (config.get("features") or {}).items() if on],
            instruction_files=config.get("project_doc_fallback_filenames") or [],
            approval_policy=config.get("approval_policy") or "on-request",
            sandbox=sandbox,
        )


def check_arguments(profile: Profile) -> None:
    if profile.args and profile.access != "full":
        why = f"Arguments could lift {profile.access} access. Leave them out, or use --access full."
        raise UsageError("bad_argument", why)
    words = iter(profile.args)
    for word in words:
        name, joined, _ = word.partition("=")
        if name not in _OPTIONS or not (joined or next(words, None)):
            why = f"Codex's app server can't take {one_line(word, 40)!r} like that."
            remedy = "Use -c KEY=VALUE, --enable FEATURE or --disable FEATURE."
            raise UsageError("bad_argument", f"{why} {remedy}")


def path_policy(start: Start, limits: Limits) -> PathPolicy:
    assert start.entry.config_dir
    folder, home = Path(start.profile.folder).resolve(), start.files.home.resolve()
    codex_home = Path(start.entry.config_dir)
    hidden = [] if folder.parent.is_relative_to(home / "worktrees") else [home]
    return PathPolicy(
        folder=folder,
        attachments=start.attachments and start.attachments.resolve(),
        hidden=[*hidden, codex_home] if codex_home.is_relative_to(folder) else hidden,
        writable=start.profile.access == "edit",
        limits=limits,
    )


def settings(
    profile: Profile, launch: Launch, owners: OwnerConfig, policy: PathPolicy | None
) -> Row:
    """For a start and for each resume. They go in by a private pipe, and so does the token."""
    tools = {
        **_OUR_SERVER,
        "url": f"{launch.url}/mcp",
        "http_headers": {"Authorization": f"Bearer {launch.token}"},
        "tool_timeout_sec": 24 * 3600,  # The daemon puts its own limit on a wait.
    }
    # Given a folder for a new thread, Codex would write into the owner's settings that it is
    # trusted, and run what its .codex/ says. Without one, it takes the one that it runs in.
    common = {"cwd": profile.folder if launch.resumes else None, "model": profile.model}
    if policy:
        return common | _restricted(launch, owners, policy, tools)
    config = {"mcp_servers.threadline": tools}
    return {**common, **owners.sandbox, "approvalPolicy": owners.approval_policy, "config": config}


def restrictions_applied(launch: str, opened: Row) -> bool:
    """An administrator's requirements could have overruled the restricted settings."""
    permissions = (opened.get("activePermissionProfile") or {}).get("id")
    asks = (opened.get("approvalPolicy"), opened.get("approvalsReviewer"))
    return permissions == launch and asks == ("untrusted", "user")


def _restricted(launch: Launch, owners: OwnerConfig, policy: PathPolicy, tools: Row) -> Row:
    folder = policy.folder
    narrowing = policy.limits.narrowing() if policy.limits else {}
    roots = {".": "write" if policy.writable else "read", "**/.env*": "deny"}
    roots |= {path: access for path, access in narrowing.items() if access == "deny"}
    paths = {
        ":minimal": "read",  # What Codex's own helper needs to run.
        ":workspace_roots": roots,
        **{str(one): "deny" for one in policy.hidden if one.is_relative_to(folder)},
        **({str(policy.attachments): "read"} if policy.attachments else {}),
    }
    reader = ["-P", "-m", "threadline.harness.codex.reader", policy.model_dump_json()]
    config = {
        # Tables of one name are merged, so this has a name that no file can know.
        "permissions": {launch.id: {"filesystem": paths}},
        "projects": {str(one): {"trust_level": "untrusted"} for one in (folder, *folder.parents)},
        "features": dict.fromkeys({*_FEATURES, *owners.features} - _FOR_LOGIN, False),
        "mcp_servers": {
            **{name: {"enabled": False} for name in owners.servers},
            "threadline": tools,
            "threadline_files": {**_OUR_SERVER, "command": sys.executable, "args": reader},
        },
        "agents": {"enabled": False},
        "skills": {"include_instructions": False},
        "web_search": "disabled",
        "notify": [],
    }
    return {
        "config": config,
        "permissions": launch.id,
        "runtimeWorkspaceRoots": [str(folder)],
        # The sandbox can't keep a new file from a name, so each patch comes to the policy first.
        "approvalPolicy": "untrusted",
        "approvalsReviewer": "user",
        "developerInstructions": _instructions(policy),
    }


def _instructions(policy: PathPolicy) -> str:
    """Codex drops the AGENTS.md of a folder that it doesn't trust."""
    told = "You have no shell. Read files with the threadline_files tools."
    if (path := policy.folder / "AGENTS.md").is_file() and policy.may_read(path):
        with path.open(errors="replace") as file:
            told += f"\n\n# AGENTS.md\n\n{file.read(32_768)}"
    return told
