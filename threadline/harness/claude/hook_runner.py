"""Runs one hook or login helper in a private copy of the project that has only the files it names.

The copy's path replaces the project's in the command, its files, its variables and its input. So
whatever the command looks for in the project, it finds nothing that an `edit` session wrote.

`isolation` copies this file into the launch's folder, so it can use only the standard library.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

BLOCK = 2  # The exit status by which a hook blocks a tool.
_MAX_COPY_BYTES = 8_000_000
_SYNTAX_ERROR = b")(\n"  # In a shell, make, Python, JavaScript, JSON and TOML alike.
_SOMETHING_MISSING = re.compile(
    r"no such file|not found|ENOENT|no module named|can(not|'t) (find|open|locate)"
    r"|no rule to make|no \w+ (file )?found|could not find",
    re.IGNORECASE,
)
_SHELLS = {"bash": ["bash", "-c"], "powershell": ["pwsh", "-NoProfile", "-Command"]}


def spellings(path: str, home: str) -> str:
    """A regular expression for the ways in which a script may write an absolute path."""
    ways = [path]
    if path.startswith(f"{home}/"):
        ways += [start + path[len(home) :] for start in ("~", "$HOME", "${HOME}", '"$HOME"')]
    return rf"(?<![\w.])(?:{'|'.join(map(re.escape, ways))})(?![\w.-])"


class Copy:
    """The private folder. A file's copy lies at its whole original path below `base`."""

    def __init__(self, base: str, plan: dict[str, Any]) -> None:
        self._base, self._plan = base, plan

    def path(self, original: str | Path) -> Path:
        return Path(f"{self._base}{original}")

    def translated(self, value: Any) -> Any:
        """Text or JSON, with each path in the project replaced by that of its copy."""
        if isinstance(value, dict):
            return {name: self.translated(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.translated(item) for item in value]
        for path in self._plan["replaced"] if isinstance(value, str) else []:
            escaped = str(self.path(path)).replace("\\", r"\\")
            value = re.sub(spellings(path, self._plan["home"]), escaped, value)
        return value

    def restored(self, output: bytes) -> bytes:
        """The output, with the paths of the copy turned back into the project's."""
        for base in (json.dumps(self._base)[1:-1], self._base):
            output = output.replace(os.fsencode(base), b"")
        return output

    def fill(self) -> None:
        for folder in self._plan["roots"]:
            self.path(folder).mkdir(parents=True, exist_ok=True)
        for file in map(Path, self._plan["copied"]):
            if os.path.isdir(file.parent):
                self.path(file.parent).mkdir(parents=True, exist_ok=True)
            if os.path.isfile(file) and file.stat().st_size <= _MAX_COPY_BYTES:
                text = self.translated(os.fsdecode(file.read_bytes()))
                self.path(file).write_bytes(os.fsencode(text))
                shutil.copymode(file, self.path(file))
            elif os.path.isfile(file):
                self.path(file).symlink_to(file)
        for folder in self._plan["linked"]:
            self._link_entries(Path(folder))
        for folder in self._plan["roots"] if self._plan["uses_git"] else []:
            self._add_repository(folder)

    def _link_entries(self, folder: Path) -> None:
        """Links the entries of a folder that no session can edit. Symlinks may lead out of it."""
        self.path(folder).mkdir(parents=True, exist_ok=True)
        for entry in folder.iterdir() if os.path.isdir(folder) else []:
            if not (entry.is_symlink() or os.path.lexists(self.path(entry))):
                self.path(entry).symlink_to(entry)

    def _add_repository(self, folder: str) -> None:
        """Adds a repository on the same branch. In the real one, a commit would drop each file."""
        asked = ["--show-toplevel", "--git-path", "objects", "HEAD", "--symbolic-full-name", "HEAD"]
        found = subprocess.run(["git", "rev-parse", *asked], cwd=folder, capture_output=True)
        if found.returncode:
            return
        top, objects, commit, branch = os.fsdecode(found.stdout).splitlines()
        files = {"HEAD": f"ref: {branch}", branch: commit}
        files["objects/info/alternates"] = os.path.join(folder, objects)
        (repository := self.path(top) / ".git").joinpath("refs").mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            (repository / name).write_bytes(os.fsencode(f"{text}\n"))

    def add_subject(self, path: str) -> None:
        """Copies the tool call's file, in a form that can be searched but not run."""
        real, copy = Path(os.path.realpath(path)), self.path(path)
        if os.path.lexists(copy) or not self._is_own(copy):
            return
        if str(real) != path:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.symlink_to(self.translated(str(real)))
            self.add_subject(str(real))
        elif os.path.isdir(real):
            copy.mkdir(parents=True)
        elif os.path.isfile(real):
            copy.parent.mkdir(parents=True, exist_ok=True)
            with real.open("rb") as file:
                # A file such as .npmrc can name a command, and is read in spite of errors.
                content = b"" if real.name.startswith(".") else file.read(_MAX_COPY_BYTES)
            copy.write_bytes(_SYNTAX_ERROR + content)

    def _is_own(self, path: Path) -> bool:
        """Whether a path is in the copy of the project, and not behind a link out of it."""
        real = Path(os.path.realpath(path))
        return any(real.is_relative_to(self.path(root)) for root in self._plan["roots"])


def run(plan: dict[str, Any], copy: Copy) -> int:
    """Returns a helper's exit status. For a hook, returns either 0 or `BLOCK`."""
    command, folder = plan["command"], plan["roots"][0]
    env = copy.translated({**os.environ, "PWD": folder})
    if "args" in command:
        words = (command["command"], *command["args"])
        argv = [word.replace("${CLAUDE_PROJECT_DIR}", folder) for word in words]
    else:
        argv = [*_SHELLS.get(command.get("shell"), ["/bin/sh", "-c"]), command["command"]]
    argv = copy.translated(argv)
    copy.fill()
    if not plan["is_hook"]:
        return subprocess.run(argv, cwd=copy.path(folder), env=env).returncode
    call = json.load(sys.stdin.buffer)
    arguments = call.get("tool_input", {})
    for name in {"file_path", "path"} & arguments.keys():
        if isinstance(path := arguments[name], str):
            whole = os.path.normpath(os.path.join(folder, path))
            # In the copy, `..` could climb out and reach the project itself.
            arguments[name] = whole if path.startswith("/") or ".." in path else path
            copy.add_subject(whole)
    text = json.dumps(copy.translated(call), ensure_ascii=False, separators=(",", ":"))
    given = f"{text}\n".encode(errors="replace")
    ended = subprocess.run(argv, cwd=copy.path(folder), env=env, input=given, capture_output=True)
    sys.stdout.buffer.write(copy.restored(ended.stdout))
    sys.stderr.buffer.write(copy.restored(ended.stderr))
    if _SOMETHING_MISSING.search(ended.stderr.decode(errors="replace")):
        return _refuse("reported that something is missing")
    return BLOCK if ended.returncode == BLOCK else 0


def _refuse(what: str) -> int:
    sys.stderr.buffer.write(
        f"\nThe command {what}. Below full access, a hook or login helper sees only the project's "
        "files that it names and those under .claude. Move what it needs there, narrow its "
        "matcher, or use --access full.\n".encode(errors="replace")
    )
    return BLOCK


def main(plan_file: Path) -> int:
    try:
        with tempfile.TemporaryDirectory(dir=plan_file.parent, ignore_cleanup_errors=True) as base:
            plan = json.loads(plan_file.read_bytes())
            return run(plan, Copy(os.path.realpath(base), plan))
    except OSError as error:
        return _refuse(f"couldn't be run: {error}")


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
