"""Snapshots and diffs against real git."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from threadline.changes.diffs import render
from threadline.changes.snapshots import MAX_FILE_BYTES, Snapshots
from threadline.core.changes import follow
from threadline.core.config import Changes

ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *args, **options):
    who = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    run = subprocess.run(["git", *who, *args], cwd=folder, env=ENV, capture_output=True, **options)
    assert run.returncode == 0, run.stderr
    return run.stdout


def lay_out(folder, files):
    for path in folder.iterdir():
        if path.name != ".git":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def contents(folder):
    paths = (p for p in folder.rglob("*") if p.is_file() and ".git" not in p.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def measure(root, folder, *steps):
    """The net diff of the steps, with a snapshot after each."""

    async def run():
        snapshots, ends = Snapshots(root / "home", str(folder)), {}
        before = await snapshots.take(Changes())
        for step in steps:
            step()
            after = await snapshots.take(Changes())
            ends, before = follow(ends, await snapshots.between(before, after)), after
        return await render(snapshots, ends)

    return asyncio.run(run())


def rows(diff):
    return {file.path: (file.status, file.additions, file.deletions) for file in diff.files}


names = st.sampled_from(["a", "b.txt", "é.txt", "new\nline", "d/c", "-x", ":(top)*", "sp ace\t"])
lines = st.sampled_from(
    [b"one\n", b"two\r\n", b"diff --git a/a b/a\n", b"caf\xe9\n", b"end", b"\n"]
)
trees = st.dictionaries(names, st.lists(lines, max_size=12).map(b"".join), max_size=5)


@settings(max_examples=25)
@given(trees, st.lists(trees, min_size=1, max_size=3))
def test_counts_are_those_of_git_and_the_patch_applies(first, later):
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, "project").resolve()
        folder.mkdir()
        git(folder, "init")
        lay_out(folder, first)
        git(folder, "add", "-A")
        git(folder, "commit", "--allow-empty", "-m", "first")
        steps = [lambda files=files: lay_out(folder, files) for files in later]
        diff, patch = measure(Path(root), folder, *steps)

        git(folder, "add", "-A")
        expected = b"".join(
            f"{file.additions}\t{file.deletions}\t".encode()
            + (f"\0{file.old_path}\0" if file.old_path else "").encode()
            + f"{file.path}\0".encode()
            for file in diff.files
        )
        assert git(folder, "diff", "--cached", "--numstat", "-z") == expected
        git(folder, "reset", "--hard")
        git(folder, "apply", "--allow-empty", input=patch)
        assert contents(folder) == later[-1]
        assert sum(file.patch_size for file in diff.files) == len(patch)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


def writes(folder, *names):
    return lambda: [(folder / name).write_text("new\n") for name in names]


def test_what_their_git_ignores_is_left_out_unless_it_is_tracked(tmp_path, folder):
    git(folder, "init")
    (folder / "sub").mkdir()
    (folder / ".gitignore").write_text("*.log\n")
    (folder / ".git/info/exclude").write_text("*.tmp\n")
    (folder / "sub/kept.log").touch()
    git(folder, "add", "-f", "sub/kept.log")
    step = writes(folder, "sub/a", "sub/a.log", "sub/a.tmp", "sub/kept.log", "outside")
    diff, patch = measure(tmp_path, folder / "sub", step)
    assert rows(diff) == {"a": ("added", 1, 0), "kept.log": ("modified", 1, 0)}
    assert b"+++ b/sub/a\n" in patch


def test_a_folder_that_an_outer_repository_ignores_is_tracked(tmp_path, folder):
    git(tmp_path, "init")
    (tmp_path / ".gitignore").write_text("*\n")
    assert rows(measure(tmp_path, folder, writes(folder, "a"))[0]) == {"a": ("added", 1, 0)}


def test_our_own_home_inside_the_folder_is_left_out(folder):
    assert list(rows(measure(folder, folder, writes(folder, "a", "home/db"))[0])) == ["a"]


def test_a_file_may_become_a_link_a_folder_or_too_large(tmp_path, folder):
    lay_out(folder, {"link": b"x\n", "folder": b"y\n", "grown": b"z\n"})

    def change():
        lay_out(
            folder,
            {"folder/inside": b"other\n", "grown": b"z" * (MAX_FILE_BYTES + 1), "z": b"last\n"},
        )
        (folder / "link").symlink_to("nowhere")
        os.mkfifo(folder / "pipe")

    diff, patch = measure(tmp_path, folder, change)
    assert rows(diff) == {
        "folder": ("deleted", 0, 1),
        "folder/inside": ("added", 1, 0),
        "link": ("modified", 1, 1),
        "z": ("added", 1, 0),
        "grown": ("modified", 0, 0),
    }
    assert patch[-diff.files[3].patch_size :].startswith(b"diff --git a/z ")


def test_no_program_that_the_repository_names_is_run(tmp_path, folder):
    git(folder, "init")
    (folder / ".gitattributes").write_text("* filter=x diff=x\n")
    for key in ("core.fsmonitor", "filter.x.clean", "diff.x.textconv"):
        git(folder, "config", key, f"touch {tmp_path}/ran; cat")
    assert rows(measure(tmp_path, folder, writes(folder, "a"))[0]) == {"a": ("added", 1, 0)}
    assert not (tmp_path / "ran").exists()
