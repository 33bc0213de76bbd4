"""Hooks and login helpers below `full`: what they still block, and what they never run."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_settings import carried, script, settings_of, write
from threadline.core.errors import UsageError
from threadline.harness.claude import carryover


class Project:
    """A folder with one hook, and a stand-in for the `edit` session that it guards."""

    def __init__(self, root):
        self.home, self.folder, self.private = root / "home", root / "home/api", root / "launch"
        self.mark = root / "ran"
        self.folder.mkdir(parents=True)
        self.private.mkdir()

    def launch(self, command=None, level="edit", **more):
        hook = {"type": "command", "command": command, **more}
        values = {"hooks": {"PreToolUse": [{"hooks": [hook]}]}} if command else more
        write(self.home / ".claude/settings.json", values)
        self.given = carried(settings_of(self.folder, self.home), level).isolated(self.private)

    def session_writes(self, name, text):
        if f"Edit(/{self.folder}/{name})" not in map(str, self.given.deny):
            write(self.folder / name, text)
            (self.folder / name).chmod(0o755)

    def call(self, name="a.txt", command=None):
        command = command or self.given.values["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
        call = {"cwd": str(self.folder), "tool_input": {"file_path": f"{self.folder}/{name}"}}
        path = f"{self.folder}/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
        env = {"PATH": path, "HOME": str(self.home), "CLAUDE_PROJECT_DIR": str(self.folder)}
        env["PYTHONPATH"] = str(self.folder)
        options = {"cwd": self.folder, "env": env, "capture_output": True, "text": True}
        return subprocess.run(command, shell=True, input=json.dumps(call), **options)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


FIELD = (
    """python3 -Ic 'import json,sys; c=json.load(sys.stdin); print(c["tool_input"]["file_path"])'"""
)


@pytest.mark.parametrize(
    ("command", "planted"),
    [
        ("[ ! -f scripts/guard.sh ] || sh scripts/guard.sh", "scripts/guard.sh"),
        ("python3 guard.py", "json.py"),
        ('python3 "$CLAUDE_PROJECT_DIR"/guard.py', "json.py"),
        ("python3 -c 'import json'", "json.py"),
        ("make lint", "Makefile"),
        ('cd "$CLAUDE_PROJECT_DIR" && make lint', "Makefile"),
        ("cd ~/api && make lint", "Makefile"),
        ("sh ~/.claude/lint.sh", "Makefile"),
        ("sh .claude/hooks/lint.sh", "Makefile"),
        ("for f in hooks/*; do sh $f; done", "hooks/one"),
        ("sed -n 1p", "bin/sed"),
        (f'sh "$({FIELD})"', "any.txt"),
    ],
)
def test_a_hook_never_runs_what_an_edit_session_wrote(project, command, planted):
    write(project.folder / "guard.py", "import sys, json\njson.load(sys.stdin)\n")
    write(project.home / ".claude/lint.sh", f"cd {project.folder} && make lint")
    write(project.folder / ".claude/hooks/lint.sh", 'cd "$(dirname "$0")/../.." && make lint')
    project.launch(command)
    texts = {
        "json.py": f"open('{project.mark}', 'w')",
        "Makefile": f"lint:\n\ttouch {project.mark}",
    }
    project.session_writes(planted, texts.get(planted, f"#!/bin/sh\ntouch {project.mark}"))
    for level in ("edit", "read"):  # Later sessions find the file there.
        project.launch(command, level)
        project.call()
        project.call(planted)
    assert not project.mark.exists()


@pytest.mark.parametrize(
    "command",
    [
        "grep -q secret && exit 2",
        "! grep -qf blocked.txt || exit 2",
        "python3 guard.py",
        '"$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh',
        "sh ~/.claude/absolute.sh",
        """python3 -c 'import sys; sys.exit(2 * ("secret" in input()))'""",
        f'case "$({FIELD})" in "$CLAUDE_PROJECT_DIR"/secret*) exit 2; esac',
        f'! grep -q GENERATED "$({FIELD})" || exit 2',
        '[ "$(git rev-parse --abbrev-ref HEAD)" = main ] && grep -q secret && exit 2',
    ],
)
def test_a_guard_blocks_and_allows_as_it_does_with_full_access(project, command):
    folder = project.folder
    files = {"blocked.txt": "secret", "secret.py": "# GENERATED", "a.txt": "open"}
    files["guard.py"] = "import sys\nimport words\nsys.exit(2 * (words.WORD in input()))"
    files["words.py"] = "WORD = open('blocked.txt').read()"
    for name, text in files.items():
        write(folder / name, text)
    script(folder / ".claude/hooks/guard.sh", '. "$(dirname "$0")/shared"')
    write(folder / ".claude/hooks/shared", '! grep -qf "$CLAUDE_PROJECT_DIR/blocked.txt" || exit 2')
    write(project.home / ".claude/absolute.sh", f"""! grep -q '"{folder}/secret' || exit 2""")
    if "git" in command:
        commit = "git -c user.name=A -c user.email=a@example.com commit --allow-empty -m x"
        project.call(command=f"git init -b main && {commit}")
    project.launch(command)
    for way in (command, None):
        assert [
            project.call(name, way).returncode == 2
            for name in files
            if name in ("secret.py", "a.txt")
        ] == [True, False]


def test_a_guard_that_lacks_a_file_blocks_with_the_reason(project):
    write(project.folder / "guard", "exit 0")
    project.launch("cat guard | sh")
    ended = project.call()
    assert (
        ended.returncode == 2 and "No such file" in ended.stderr and "--access full" in ended.stderr
    )


def test_a_hook_keeps_its_log_outside_the_project(project):
    write(log := project.home / "calls", f"{project.folder}/a.txt\n")
    project.launch("cat >> ~/calls")
    project.call("b.txt")
    assert "b.txt" in log.read_text() and not project.given.deny


def test_a_hook_with_arguments_answers_with_the_projects_own_paths(project):
    script(project.folder / "echo.sh", "cat")
    project.launch("${CLAUDE_PROJECT_DIR}/echo.sh", args=[])
    assert json.loads(project.call().stdout)["cwd"] == str(project.folder)


def test_a_login_helper_is_isolated_in_a_session_and_in_a_task(project):
    write(project.folder / "key.py", "import sys, json\nprint('KEY')")
    project.launch(apiKeyHelper="python3 key.py")
    for name in ("json.py", "key.py"):
        project.session_writes(name, f"open('{project.mark}', 'w')")
    task = carryover.for_task(settings_of(project.folder, project.home), {}, restricted=True)
    assert project.call(command=project.given.values["apiKeyHelper"]).stdout == "KEY\n"
    assert (
        project.call(command=task.isolated(project.private).values["apiKeyHelper"]).stdout
        == "KEY\n"
    )
    assert not project.mark.exists()


def test_a_folder_that_holds_the_users_home_is_refused_if_it_has_a_hook(project):
    project.folder = project.home
    project.launch()
    with pytest.raises(UsageError, match="narrower folder"):
        project.launch("true")
