"""Access levels as Claude's own flags."""

import json
from pathlib import Path

from threadline.core.entry import ResumeEntry
from threadline.core.errors import UsageError
from threadline.core.models import Access, Profile, exceeds
from threadline.core.text import one_line
from threadline.harness import obeyed
from threadline.harness.base import Start
from threadline.harness.claude import arguments
from threadline.harness.claude.install import user_settings
from threadline.harness.claude.vocabulary import path_rule

# These would take the session, or its input and output, out of the router's hands.
_OURS = {
    *("-p", "--print", "--input-format", "--output-format", "--no-session-persistence"),
    *("-c", "--continue", "-r", "--resume", "--session-id", "--fork-session", "--bg"),
    *("--background", "--"),
}
_MODES = {"--permission-mode", "--dangerously-skip-permissions"}
_BYPASS = "bypassPermissions"
# Claude offers these tools to whoever answers its prompts, but a yes or no can't serve them.
_ASK = ["--disallowedTools", "AskUserQuestion,EnterPlanMode", "--permission-prompt-tool", "stdio"]
_WIDENING = {
    *_MODES,
    *("--allow-dangerously-skip-permissions", "--allowedTools", "--allowed-tools", "--tools"),
    *("--add-dir", "--settings", "--setting-sources", "--mcp-config", "--plugin-dir"),
    *("--plugin-url", "--permission-prompt-tool"),
}
_OBEYED = (*obeyed.FILES, *obeyed.FOLDERS, *(f"{name}/**" for name in obeyed.FOLDERS))
_LOGIN_SETTINGS = ("env", "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "model")


def _given(profile: Profile) -> set[str]:
    return {argument.partition("=")[0] for argument in profile.args}


def check_arguments(profile: Profile) -> None:
    for name, words in arguments.options(profile.args):
        if name is None and words:
            why = (
                f"{one_line(words[0], 40)!r} isn't an option, so claude would take it as a prompt."
            )
            raise UsageError("bad_argument", f"{why} For an access level, write --access LEVEL.")
    for flag in _given(profile) & _OURS:
        raise UsageError("bad_argument", f"Threadline decides {flag} for itself. Leave it out.")
    for flag in _given(profile) & _WIDENING if profile.access != "full" else ():
        raise UsageError(
            "bad_argument",
            f"{flag} could lift {profile.access} access. Leave it out, or use --access full.",
        )


def lowered(profile: Profile, access: Access) -> Profile:
    if not exceeds(profile.access, access):
        return profile.model_copy()
    args = arguments.without(profile.args, _WIDENING)
    return profile.model_copy(update={"access": access, "args": args})


def flags(start: Start) -> list[str]:
    """The profile's own arguments, with those that its access calls for."""
    profile, entry = start.profile, start.entry
    assert entry.launch and entry.config_dir
    args, config_dir = profile.args, Path(entry.config_dir)
    args = [*args, f"--add-dir={start.attachments}"] if start.attachments else args
    if profile.access != "full":
        return [*args, *_restricted(start, config_dir)]
    # Unattended, the mode is always named, so that a settings file can't switch on bypass.
    if not profile.personal:
        args = args if _given(profile) & _MODES else [*args, "--permission-mode", "acceptEdits"]
    elif not entry.launch.interactive:
        mode = _unattended_mode(profile, entry, config_dir)
        args = [*arguments.without(args, _MODES), "--permission-mode", mode]
    elif entry.mode and not start.invocation.lasting:  # Reopened, as it was left.
        args = [*arguments.without(args, _MODES), "--permission-mode", entry.mode]
    answered = _given(profile) & {"--permission-prompt-tool", "--permission-prompts"}
    return args if entry.launch.interactive or answered else [*args, *_ASK]


def _unattended_mode(profile: Profile, entry: ResumeEntry, config_dir: Path) -> str:
    """The mode that the person left their session in, or else the one that it began in."""
    given = dict(arguments.options(profile.args))
    typed = arguments.value(given.get("--permission-mode", [""]))
    typed = _BYPASS if "--dangerously-skip-permissions" in given else typed
    project = Path(profile.folder, ".claude")
    settings = [user_settings(project, "settings.local.json"), user_settings(project)]
    defaults = (
        (found.get("permissions") or {}).get("defaultMode")
        for found in (*settings, user_settings(config_dir))
    )
    mode: str = entry.mode or typed or next(filter(None, defaults), "default")
    if not entry.mode_sure and mode not in ("plan", "dontAsk"):
        return "default"
    return "acceptEdits" if mode in (_BYPASS, "auto") and mode != typed else mode


def _restricted(start: Start, config_dir: Path) -> list[str]:
    profile = start.profile
    if profile.access == "read":
        chosen = ["--tools", "Read,Glob,Grep", "--permission-mode", "dontAsk"]
    else:
        chosen = ["--tools", "Read,Glob,Grep,Edit,Write", "--permission-mode", "acceptEdits"]
        chosen += ["--permission-prompts", "none"]
    chosen += ["--settings", str(_write_settings(start, config_dir))]
    return ["--restricted", "--strict-mcp-config", *chosen, *_instructions(profile)]


def _write_settings(start: Start, config_dir: Path) -> Path:
    profile, files = start.profile, start.files
    # --restricted drops the user's settings: those that a login needs, and their own deny rules.
    theirs = user_settings(config_dir)
    deny = [
        *(theirs.get("permissions") or {}).get("deny", []),
        "Read(**/.env*)",
        *(f"Edit(**/{pattern})" for pattern in _OBEYED),
    ]
    # Attachments and worktrees lie in the home. --restricted keeps the session out of the rest.
    if start.attachments:
        deny.append(path_rule("Edit", str(start.attachments)))
    elif not Path(profile.folder).parent.is_relative_to(files.home / "worktrees"):
        deny.append(path_rule("Read", str(files.home)))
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
