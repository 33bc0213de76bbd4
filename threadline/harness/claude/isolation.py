"""Below `full`, keeps hooks and login helpers from running code that an `edit` session wrote.

Each command runs in a copy of the files that it names (see `hook_runner`), and no `edit` session
can write those files. A name that is overlooked here only leaves a file out of the copy.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import resources
from pathlib import Path

from pydantic import BaseModel

from threadline.core.errors import UsageError
from threadline.core.text import one_line
from threadline.harness.claude import hook_runner
from threadline.harness.claude.settings import HELPERS, Json, Settings

# Both are found once, because an upgrade replaces the package and its virtualenv under a daemon.
_RUNNER = resources.files(__package__).joinpath("hook_runner.py").read_bytes()
_PYTHON = os.path.realpath(sys.executable)

_SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
_MAX_SCRIPT_BYTES = 1_000_000
_MAX_NAMES = 2000  # Each name becomes an argument of Claude's.
_SHELL_TOOLS = re.compile(r"(Bash|PowerShell)(\|(Bash|PowerShell))*")


class Plan(BaseModel):
    """How `hook_runner` runs one command."""

    command: Json
    is_hook: bool
    home: str
    roots: list[str]  # The session's folder, and then a worktree's source.
    replaced: list[str]  # Paths that are replaced by the paths of their copies.
    copied: list[str]
    linked: list[str]  # Folders whose other entries the copy links to.
    uses_git: bool


def can_match(group: Json) -> bool:
    """Whether a group of hooks could run. No session below `full` has a shell tool."""
    return not _SHELL_TOOLS.fullmatch(group["matcher"])


def plans(settings: Settings, values: Json) -> list[Plan]:
    """Plans each command in the settings. Raises a `UsageError` if a command can't be isolated."""
    helpers = [{"command": values[name]} for name in HELPERS if values.get(name)]
    return [_plan(settings, command) for command in (*helpers, *_command_hooks(values))]


def protected(plan: Plan) -> Iterator[tuple[Path, str]]:
    """Yields each path that an `edit` session must not write or create, with its rule's suffix."""
    folder = Path(plan.roots[0])
    for path in map(Path, plan.copied):
        for file in (path, _real(path)):
            if file.is_relative_to(folder) and not file.is_relative_to(folder / ".claude"):
                yield file, ""
        # A link from outside runs the script in place, where it can import the files beside it.
        if not path.is_relative_to(folder) and _real(path).is_relative_to(folder):
            yield _real(path).parent, "/**"


def apply(values: Json, planned: list[Plan], folder: Path) -> Json:
    """The settings, with each command run by `hook_runner` from the private `folder`."""
    if not planned:
        return values
    # Programs look for their packages and settings in the home, and in the folders above them.
    root = planned[0].roots[0]
    if inside := [path for path in (planned[0].home, folder) if Path(path).is_relative_to(root)]:
        why = "Claude's hooks and login helpers can't be kept from what a session writes."
        remedy = "Choose a narrower folder, or use --access full."
        raise UsageError("unsafe_hook", f"The agent's folder holds {inside[0]}, so {why} {remedy}")
    (runner := folder / "hook_runner.py").write_bytes(_RUNNER)
    commands = []
    for number, plan in enumerate(planned):
        (path := folder / f"command-{number}.json").write_text(json.dumps(plan.model_dump()))
        commands.append(shlex.join([_PYTHON, "-I", "-S", str(runner), str(path)]))
    result: Json = json.loads(json.dumps(values))
    for name in filter(values.get, HELPERS):
        result[name] = commands.pop(0)
    for hook in _command_hooks(result):
        hook.pop("args", None)
        hook.pop("shell", None)
        hook["command"] = f"{commands.pop(0)} || exit {hook_runner.BLOCK}"
    return result


def _command_hooks(values: Json) -> list[Json]:
    groups = values.get("hooks", {}).get("PreToolUse", [])
    return [hook for group in groups for hook in group["hooks"] if hook["type"] == "command"]


def _plan(settings: Settings, command: Json) -> Plan:
    roots, home = [*dict.fromkeys((settings.folder, settings.source))], settings.installation.home
    line = f"{command['command']} {shlex.join(command.get('args', []))}"
    texts = _named_files(line, roots, home)
    project = "|".join(hook_runner.spellings(str(root), str(home)) for root in roots)
    inside = {path for path in texts if any(map(path.is_relative_to, roots))}
    # A script elsewhere runs in place, unless it leads back to the project.
    outside = {
        path
        for path, text in texts.items()
        if re.search(project, text) or (text and any(map(_real(path).is_relative_to, roots)))
    } - inside
    parents = {folder for path in inside for folder in path.parents}
    linked = {root / ".claude" for root in roots} | {path.parent for path in outside}
    for root in roots:
        linked |= {folder for folder in parents if root / ".claude" in folder.parents}
    # A log under .claude is linked, so that it keeps what the hook appends.
    copied = {path for path in inside if texts[path] or path.suffix not in (".log", ".jsonl")}
    return Plan(
        command=command,
        is_hook="type" in command,
        home=str(home),
        roots=[*map(str, roots)],
        replaced=sorted(map(str, {*roots, *outside}), key=lambda path: (-len(path), path)),
        copied=sorted(map(str, copied | outside)),
        linked=sorted((str(path) for path in linked if _real(path) == path), reverse=True),
        uses_git=any(re.search(r"\bgit\b(?<!\.git)", text) for text in (line, *texts.values())),
    )


def _named_files(line: str, roots: list[Path], home: Path) -> dict[Path, str]:
    """The paths that a command line and its scripts name, each with its text if it is a script."""
    found: dict[Path, str] = {}
    unread = [(line, roots)]
    while unread:
        text, folders = unread.pop()
        for path in _paths(text, folders, roots, home):
            if path not in found and not os.path.isdir(path):
                found[path] = _script_text(path, in_project=any(map(path.is_relative_to, roots)))
                unread.append((found[path], [*roots, path.parent]))
        if len(found) > _MAX_NAMES:
            why = f"{one_line(line.strip(), 80)!r} names too many files to keep them all from edits"
            remedy = "Use a smaller script, or use --access full."
            raise UsageError("unsafe_hook", f"The hook or login helper {why}. {remedy}")
    return found


def _paths(text: str, folders: list[Path], roots: list[Path], home: Path) -> Iterator[Path]:
    """Each word with a dot or a slash, as a path from each of the folders."""
    for root in roots:
        text = re.sub(hook_runner.spellings(str(root), str(home)), ".", text)
    text = re.sub(r'\$\{?HOME\b\}?"?', "~", text)
    text = re.sub(r'\$\{\w+[^}]*\}"?|\$\w+"?', ".", text)  # A variable may hold any of the folders.
    words = re.findall(r"[\w.~/@+-]+", text)
    words += re.findall(r"""["']([\w.~/@+-]+(?: [\w.~/@+-]+)+\.\w+)["']""", text)
    words += [".gitignore"] if "check-ignore" in text else []
    for word in words:
        if word.endswith(("/", ".")) or len(word) > 255 or not re.search("[./]", word):
            continue
        word = f"{home}{word[1:]}" if word.startswith("~/") else word
        relative = word if os.path.isabs(word) and os.path.exists(word) else word.lstrip("/")
        yield from (Path(os.path.normpath(folder / relative)) for folder in folders)
    for module in re.findall(r"(?m)^\s*(?:import|from) ([\w.]+)", text):
        yield from (folder / f"{module.strip('.').replace('.', '/')}.py" for folder in folders[-1:])


def _script_text(path: Path, *, in_project: bool) -> str:
    """A script's text, or "". Outside the project, a file with no suffix or #! is likely a log."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.peek(2)
                plain = in_project and "." not in path.name and b"\0" not in start
                if plain or path.suffix in _SCRIPT_SUFFIXES or start.startswith(b"#!"):
                    return os.fsdecode(file.read(_MAX_SCRIPT_BYTES))
    return ""


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
