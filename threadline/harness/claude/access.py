"""Access levels as Claude's own flags."""

import json
import re
from pathlib import Path

from threadline.core.errors import UsageError
from threadline.core.models import Profile
from threadline.harness.base import Files
from threadline.harness.claude.install import user_settings

# These would take the session, or its input and output, out of the router's hands.
_OURS = {
    *("-p", "--print", "--input-format", "--output-format", "--no-session-persistence"),
    *("-c", "--continue", "-r", "--resume", "--session-id", "--fork-session", "--bg"),
    *("--background", "--"),
}
_MODES = {"--permission-mode", "--dangerously-skip-permissions"}
_WIDENING = {
    *_MODES,
    *("--allow-dangerously-skip-permissions", "--allowedTools", "--allowed-tools", "--tools"),
    *("--add-dir", "--settings", "--setting-sources", "--mcp-config", "--plugin-dir"),
    *("--plugin-url", "--permission-prompt-tool"),
}
# What the harness or git would later run or obey.
_OBEYED = (
    ".claude/**",
    ".git",
    ".git/**",
    ".mcp.json",
    "CLAUDE.md",
    "CLAUDE.local.md",
    "AGENTS.md",
)
_LOGIN_SETTINGS = ("env", "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "model")


def _given(profile: Profile) -> set[str]:
    return {argument.partition("=")[0] for argument in profile.args}


def check_arguments(profile: Profile) -> None:
    for flag in _given(profile) & _OURS:
        raise UsageError("bad_argument", f"Threadline decides {flag} for itself. Leave it out.")
    for flag in _given(profile) & _WIDENING if profile.access != "full" else ():
        raise UsageError(
            "bad_argument",
            f"{flag} could lift {profile.access} access. Leave it out, or use --access full.",
        )


def flags(profile: Profile, files: Files, config_dir: Path) -> list[str]:
    if profile.access == "full":
        # Always named, so that a settings file can't switch on bypass mode behind our back.
        return [] if _given(profile) & _MODES else ["--permission-mode", "acceptEdits"]
    if profile.access == "read":
        chosen = ["--tools", "Read,Glob,Grep", "--permission-mode", "dontAsk"]
    else:
        chosen = ["--tools", "Read,Glob,Grep,Edit,Write", "--permission-mode", "acceptEdits"]
        chosen += ["--permission-prompts", "none"]
    chosen += ["--settings", str(_write_settings(files, config_dir))]
    return ["--restricted", "--strict-mcp-config", *chosen, *_instructions(profile)]


def _write_settings(files: Files, config_dir: Path) -> Path:
    # --restricted drops the user's settings: those that a login needs, and their own deny rules.
    theirs = user_settings(config_dir)
    home = re.sub(r"([\\*?\[\]])", r"\\\1", str(files.home))
    deny = [
        *(theirs.get("permissions") or {}).get("deny", []),
        *("Read(**/.env*)", f"Read(/{home}/**)"),
        *(f"Edit(**/{pattern})" for pattern in _OBEYED),
    ]
    kept = {name: theirs[name] for name in _LOGIN_SETTINGS if name in theirs}
    path = files.folder / "settings.json"
    path.write_text(json.dumps({**kept, "permissions": {"deny": deny}}))
    return path


def _instructions(profile: Profile) -> list[str]:
    """--restricted drops CLAUDE.md too. A link that leads out of the folder stays dropped."""
    path = Path(profile.folder, "CLAUDE.md").resolve()
    replaced = any(flag.startswith("--append-system-prompt") for flag in _given(profile))
    if path.is_file() and path.is_relative_to(profile.folder) and not replaced:
        return ["--append-system-prompt-file", str(path)]
    return []
