"""What each released version stored still opens, whole.

`homes/0.1.0` has the released schema, but a commit before the release made it, and it lacks the
snapshots, worktrees, sessions and memory. The release itself made `homes/0.1.0-whole`.
"""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest

from integration.a2a_kit import Target
from integration.keep_home import HOMES, contents, example_root_absent, example_world
from integration.sandbox import MEMOIR, tool
from threadline.store.schema import migrations


def as_much_as(now, then):
    """Later versions may add keys."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_much_as(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [as_much_as(*pair) for pair in zip(now, then, strict=True)]
    return now


def check_contents(world, kept):
    database = world.home / "threadline.db"
    with Target() as nowhere, closing(sqlite3.connect(database)) as db:
        with db:  # Its relay is long gone, and the port may be another's.
            db.execute("UPDATE settings SET value = ? WHERE name = 'relay'", [nowhere.url])
            db.execute("UPDATE peers SET relay = ? WHERE via = 'relay'", [nowhere.url])
        then = json.loads((kept / "contents.json").read_text())
        assert as_much_as(contents(world), then) == then
        assert db.execute("PRAGMA user_version").fetchone() == (len(migrations()),)
        assert db.execute("PRAGMA foreign_key_check").fetchall() == []
    day = then["audit"]["audit"]["started_at"][:10]
    [trail] = world.json("audit", "report", day, env={"TZ": "UTC"})["data_integrity"]
    assert (trail["intact"], trail["damaged"]) == (True, [])


def test_a_released_database_opens_whole_in_another_place(world):
    shutil.copytree(HOMES / "0.1.0/home", world.home, dirs_exist_ok=True)
    (world.bin / "memoir-mcp").symlink_to(MEMOIR)
    with example_root_absent():
        check_contents(world, HOMES / "0.1.0")
    assert world.ask("MK-a", "new")["reply"] == "seen: MK-a"


@pytest.mark.parametrize(
    "archive", sorted(HOMES.glob("*/world.tar.xz")), ids=lambda path: path.parent.name
)
def test_a_released_home_opens_whole_and_its_threads_go_on(archive):
    with example_world() as world:
        with tarfile.open(archive) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # New in Python 3.11.4.
            tar.extractall(world.root)
        check_contents(world, archive.parent)
        assert [fact["content"] for fact in world.client.recall(thread="demo")] == ["Teal."]
        write = tool("Write", file_path="new.txt", content="x\n")
        for thread, marker in [("job", "MK-kept"), ("copy", "MK-copy")]:
            receipt = world.final(world.client.send(thread, f"MK-new {write}")["id"])
            assert (receipt["route"], receipt["reply"]) == ("resume", f"seen: {marker} MK-new")
            changes = receipt["changes"]
            assert ([one["path"] for one in changes["diffs"]], changes["estimated"]) == (
                ["new.txt"],
                False,
            )
        world.git("config", "user.name", "Ada")
        world.git("config", "user.email", "ada@example.com")
        (world.folder / "new.txt").unlink()
        assert world.client.merge("copy")["state"] == "merged"
        assert (world.folder / "new.txt").exists()
        assert " ERROR " not in (world.home / "daemon.log").read_text()
