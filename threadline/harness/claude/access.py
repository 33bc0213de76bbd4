"""Enforces access levels through Claude's own flags."""

import os
from pathlib import Path

from threadline.core.errors import UsageError
from threadline.core.models import Access, Profile, exceeds
from threadline.core.text import one_line
from threadline.core.work import ResumeEntry
from threadline.harness.base import Start
from threadline.harness.checkouts import in_our_worktree
from threadline.harness.claude import arguments, rules
from threadline.harness.claude.carryover import Carryover
from threadline.harness.claude.rules import Rule
from threadline.harness.claude.settings import Settings, permissions
from threadline.harness.claude.vocabulary import ASKING_TOOL
from threadline.harness.protected_paths import FILES, FOLDERS

# These options would take the session, or its input and output, out of the router's control.
_RESERVED = {
    *("-p", "--print", "--input-format", "--output-format", "--no-session-persistence"),
    *("-c", "--continue", "-r", "--resume", "--session-id", "--fork-session", "--bg"),
    *("--background", "--"),
}
_MODES = {"--permission-mode", "--dangerously-skip-permissions"}
_BYPASS = "bypassPermissions"
_PROMPTS = ["--permission-prompt-tool", "stdio"]  # Sends prompts and questions to `Headless`.
_NO_PLAN_MODE = ["--disallowedTools", "EnterPlanMode"]  # A yes or a no can't answer a plan.
_WIDENING = {
    *_MODES,
    *("--allow-dangerously-skip-permissions", "--allowedTools", "--allowed-tools", "--tools"),
    *("--add-dir", "--settings", "--setting-sources", "--mcp-config", "--plugin-dir"),
    *("--plugin-url", "--permission-prompt-tool"),
}
# A lowered profile keeps these for their restrictions and endpoint. Claude isn't given them.
_SETTINGS_OPTIONS = {"--settings", "--setting-sources"}
_PROTECTED = (*FILES, *FOLDERS, *(f"{name}/**" for name in FOLDERS))
_READING_TOOLS = ("Read", "Glob", "Grep")
_EDITING_TOOLS = ("Edit", "Write")


def _option_names(profile: Profile) -> set[str]:
    return {argument.partition("=")[0] for argument in profile.args}


def check_arguments(profile: Profile) -> None:
    for name, words in arguments.options(profile.args):
        if name is None and words:
            word = one_line(words[0], 40)
            why = f"{word!r} isn't an option, so claude would take it as a prompt."
            raise UsageError("bad_argument", f"{why} For an access level, write --access LEVEL.")
    for flag in _option_names(profile) & _RESERVED:
        raise UsageError("bad_argument", f"Threadline decides {flag} for itself. Leave it out.")
    for flag in _option_names(profile) & _WIDENING if profile.access != "full" else ():
        why = f"{flag} could lift {profile.access} access. Leave it out, or use --access full."
        raise UsageError("bad_argument", why)


def lowered(profile: Profile, access: Access) -> Profile:
    if not exceeds(profile.access, access):
        return profile.model_copy()
    args = arguments.without(profile.args, _WIDENING - _SETTINGS_OPTIONS)
    args += [Rule(tool).argument() for tool in _withheld_tools(profile.args)]
    return profile.model_copy(update={"access": access, "args": args})


def _withheld_tools(args: list[str]) -> list[str]:
    """The tools that the arguments take away. They stay away when the arguments are dropped."""
    withheld: set[str] = set()
    words = arguments.values(args, {"--tools"})
    named = {name for word in words for name in rules.split(word)}
    if words and "default" not in named:
        withheld |= {*_READING_TOOLS, *_EDITING_TOOLS} - named
    if arguments.last_value(args, "--permission-mode") in ("plan", "dontAsk", "manual", "default"):
        withheld |= {*_EDITING_TOOLS}
    return sorted(withheld)


def flags(start: Start, settings: Settings, carried: Carryover) -> list[str]:
    """The profile's own arguments, with those that its access calls for."""
    if start.profile.access == "full":
        args = [*(rule.argument() for rule in carried.deny), *_full(start, settings)]
    else:
        args = _restricted(start, settings, carried)
    if start.attachments and not start.launch.interactive:  # On screen, this would open a dialog.
        args.append(f"--add-dir={start.attachments}")
    elif start.attachments and start.profile.access == "full":
        args.append(rules.for_path("Read", start.attachments, "/**").argument("--allowedTools"))
    return args


def _full(start: Start, settings: Settings) -> list[str]:
    profile, entry, interactive = start.profile, start.entry, start.launch.interactive
    args, given = profile.args, _option_names(profile)
    # With nobody attending, the mode is always named, so that no settings file can choose bypass.
    if not profile.personal:
        mode = None if given & _MODES else "acceptEdits"
    elif not interactive:
        mode = _unattended_mode(profile, entry, settings)
    else:  # A session that is reopened with no new arguments keeps the mode that it was left in.
        mode = None if start.invocation.lasting else entry.mode
    if mode:
        args = [*arguments.without(args, _MODES), "--permission-mode", mode]
    answered = given & {"--permission-prompt-tool", "--permission-prompts"}
    return args if interactive or answered else [*args, *_NO_PLAN_MODE, *_PROMPTS]


def _unattended_mode(profile: Profile, entry: ResumeEntry, settings: Settings) -> str:
    """The permission mode that the person left the session in, or else its first mode."""
    typed = arguments.last_value(profile.args, "--permission-mode")
    typed = _BYPASS if "--dangerously-skip-permissions" in _option_names(profile) else typed
    defaults = (permissions(layer.values).get("defaultMode") for layer in reversed(settings.layers))
    mode = str(entry.mode or typed or next(filter(None, defaults), "default"))
    if not entry.mode_sure and mode not in ("plan", "dontAsk"):
        return "default"
    return "acceptEdits" if mode in (_BYPASS, "auto") and mode != typed else mode


def _restricted(start: Start, settings: Settings, carried: Carryover) -> list[str]:
    profile = start.profile
    args = [*arguments.without(profile.args, _WIDENING | arguments.DISALLOWING), "--restricted"]
    edits = profile.access == "edit"
    tools = [*_READING_TOOLS, *(_EDITING_TOOLS if edits else ())]
    if start.launch.interactive:
        args += ["--permission-mode", "acceptEdits" if edits else "dontAsk"]
        args += ["--permission-prompts", "none"] if edits else []
    else:  # A question needs prompts to be on. `Headless` denies every other prompt.
        args += ["--permission-mode", "acceptEdits" if edits else "default", *_PROMPTS]
        tools.append(ASKING_TOOL)
    args += ["--tools", ",".join(tools)]
    # With a managed-mcp.json, Claude refuses the flag that leaves other servers out.
    managed = settings.installation.managed_mcp
    args.append(Rule("mcp__*").argument() if managed else "--strict-mcp-config")
    # As arguments, the rules hold even if Claude rejects the settings file, or if a policy has
    # allowManagedPermissionRulesOnly. Ours come last, where no exception reaches them.
    args += [rule.argument() for rule in (*carried.deny, *_own_rules(start))]
    return [*args, *_instructions(profile, settings)]


def _own_rules(start: Start) -> list[Rule]:
    deny = [Rule("Read", "**/.env*"), *(Rule("Edit", f"**/{pattern}") for pattern in _PROTECTED)]
    # Attachments and worktrees lie in Threadline's home. --restricted closes the rest of it.
    if start.attachments:
        deny.append(rules.for_path("Edit", start.attachments, "/**"))
    elif not in_our_worktree(Path(start.profile.folder), start.files.home):
        deny.append(rules.for_path("Read", start.files.home, "/**"))
    return deny


def _instructions(profile: Profile, settings: Settings) -> list[str]:
    """Passes on the CLAUDE.md that --restricted drops, if the session may read that file."""
    path = Path(profile.folder, "CLAUDE.md")
    target = Path(os.path.realpath(path))
    inside = os.path.isfile(target) and target.is_relative_to(profile.folder)
    replaced = any(flag.startswith("--append-system-prompt") for flag in _option_names(profile))
    if replaced or not inside or settings.excludes_instructions(path):
        return []
    secret = any(name.startswith(".env") for name in target.relative_to(profile.folder).parts)
    if secret or not settings.readable([path]):
        return []
    return ["--append-system-prompt-file", str(target)]
