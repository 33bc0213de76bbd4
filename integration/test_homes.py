"""What each released version stored still opens, whole."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from integration.a2a_kit import Target
from integration.keep_home import HOMES, contents
from integration.sandbox import MEMOIR
from threadline.store.database import migrations


def as_much_as(now, then):
    """Later versions may add keys."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_much_as(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [as_much_as(*pair) for pair in zip(now, then, strict=True)]
    return now


@pytest.mark.parametrize("kept", sorted(HOMES.iterdir()), ids=lambda path: path.name)
def test_a_released_home_opens_whole(world, kept):
    shutil.copytree(kept / "home", world.home, dirs_exist_ok=True)
    (world.bin / "memoir-mcp").symlink_to(MEMOIR)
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
    assert world.ask("MK-a", "new")["reply"] == "seen: MK-a"
